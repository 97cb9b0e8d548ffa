"""ROIAlign, with two samples along each side of a bin, and ROIPooling."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mxop._opinfo._expected import Expected
from mxop._opinfo._record import Arguments, Array, Inputs, Results, Rng, Shape, Spec
from mxop._opinfo.image.resize import OnImages

REGIONS = 7


def _blend(first: float, last: float, bins: int, length: int) -> Array:
    """The weight of each pixel in each bin, along one axis."""
    places = first + max(last - first, 1) * (np.arange(2 * bins) + 0.5) / (2 * bins)
    weights = (1 - abs(places.clip(0, length - 1)[:, None] - np.arange(length))).clip(0)
    return (weights * (places <= length)[:, None]).reshape(bins, 2, length).mean(1)


class RoiAlign(OnImages):
    is_thin = True

    def __init__(self, name: str, **others: int) -> None:
        forms = [{"pooled_size": size, "spatial_scale": 0.5, **others} for size in ((2, 4), (1, 1))]
        super().__init__(name, f"{name} backward", lambda _: forms)

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        """Every third region is padding. Whole corners put the samples on exact places."""
        is_padding = (np.arange(REGIONS) % 3 == 1) & arguments.pop("has_padding", True)
        super().parameters(shape, dtype, arguments, rng)
        images = np.where(is_padding, -1, rng.integers(0, shape[0], REGIONS))
        corners = np.sort(rng.integers(0, 2 * np.array(shape[:1:-1]), (REGIONS, 2, 2)), 1)
        return {"rois": (np.column_stack([images, corners.reshape(REGIONS, 4)]), dtype)}

    def make_ordinary(self, spec: Spec) -> None:
        spec.arguments["has_padding"] = False

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        return (REGIONS, shape[1], *self.own_arguments(shape, arguments)["pooled_size"]), dtype

    def formula(self, x: Array, dy: Array, rois: Array, spatial_scale: float, **_: Any) -> Results:
        def passes(x: Array, dy: Array) -> tuple[Array, Array]:
            y, dx = np.zeros_like(dy), np.zeros_like(x)
            for region in np.flatnonzero(rois[:, 0] >= 0):
                left, top, right, bottom = rois[region, 1:] * spatial_scale
                rows = _blend(top, bottom, dy.shape[2], x.shape[2])
                columns = _blend(left, right, dy.shape[3], x.shape[3])
                y[region] = rows @ x[int(rois[region, 0])] @ columns.T
                dx[int(rois[region, 0])] += rows.T @ dy[region] @ columns
            return y, dx

        return dict(zip(("y", "dx"), map(Expected, passes(x, dy), passes(abs(x), abs(dy)))))


def _span(first: float, last: float, index: int, bins: int) -> slice:
    first, last = math.floor(first + 0.5), math.floor(last + 0.5)
    step = (last - first + 1) / bins
    return slice(first + math.floor(index * step), first + math.ceil((index + 1) * step))


class RoiPooling(RoiAlign):
    def formula(self, x: Array, dy: Array, rois: Array, spatial_scale: float, **_: Any) -> Results:
        y, dx, sizes = np.zeros_like(dy), np.zeros(x.size), np.zeros(x.size)
        numbers = np.arange(x.size).reshape(x.shape)
        for region, row, column in np.ndindex(len(rois), *dy.shape[2:]):
            image, (left, top, right, bottom) = (
                int(rois[region, 0]),
                rois[region, 1:] * spatial_scale,
            )
            down, across = (
                _span(top, bottom, row, dy.shape[2]),
                _span(left, right, column, dy.shape[3]),
            )
            places = numbers[image, :, down, across].reshape(x.shape[1], -1)
            if image >= 0 and places.size:
                best = places[range(len(places)), x.flat[places].argmax(1)]
                y[region, :, row, column] = x.flat[best]
                dx[best] += dy[region, :, row, column]
                sizes[best] += abs(dy[region, :, row, column])
        return {"y": Expected(y, 0), "dx": Expected(dx.reshape(x.shape), sizes.reshape(x.shape))}


RECORDS = [RoiAlign("_contrib_ROIAlign", sample_ratio=2), RoiPooling("ROIPooling")]
