"""ROIAlign, with two samples along each side of a bin."""

from __future__ import annotations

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

    def __init__(self) -> None:
        common = {"spatial_scale": 0.5, "sample_ratio": 2}
        forms = [{"pooled_size": size, **common} for size in ((2, 4), (1, 1))]
        super().__init__("_contrib_ROIAlign", "_contrib_ROIAlign backward", lambda _: forms)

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


RECORDS = [RoiAlign()]
