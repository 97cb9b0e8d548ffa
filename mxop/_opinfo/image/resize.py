"""BilinearResize2D, and the bilinear kind of UpSampling."""

from __future__ import annotations

from typing import Any, Iterable, Mapping

import numpy as np

from mxop._opinfo._case import Case
from mxop._opinfo._expected import Expected
from mxop._opinfo._record import Arguments, Array, Inputs, Results, Rng, Shape, Table
from mxop._opinfo._thin import Thin


class OnImages(Thin):
    is_thin = False
    ranks = (4, 4)
    samples: Table = (((2, 3, 4, 21), {}),)
    threaded: Table = (((3, 5, 40, 51), {}),)
    shapes: Table = ((2, 19, 5, 7), (1, 16, 1, 1), (3, 32, 1, 9))
    blocked: Table = ()
    checked_shape = (2, 3, 8, 16)
    timed_shape = (2, 19, 48, 48)


def _blend(inputs: int, outputs: int, align_corners: bool) -> Array:
    """The weight of each input in each output. Stock works out the places in float32."""
    index = np.arange(outputs)
    ratio = (inputs - 1) / (outputs - 1 or 1) if align_corners else inputs / outputs
    scale = float(np.float32(ratio)) * (outputs > 1)
    places = (scale * index if align_corners else scale * (index + 0.5) - 0.5).astype(np.float32)
    return (1 - abs(places.astype(float).clip(0, inputs - 1)[:, None] - np.arange(inputs))).clip(0)


class Resize(OnImages):
    def __init__(self) -> None:
        name = "_contrib_BilinearResize2D"
        super().__init__(name, f"{name} backward", self._sizes)

    @staticmethod
    def _sizes(shape: Shape) -> list[Arguments]:
        sizes = [(2 * shape[2] + 1, 3 * shape[3]), (3, 2), (1, 5), shape[2:]]
        return [
            {"height": height, "width": width, "align_corners": aligns}
            for height, width in sizes
            for aligns in (True, False)
        ]

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        own = self.own_arguments(shape, arguments)
        return (*shape[:2], own["height"], own["width"]), dtype

    def formula(self, x: Array, dy: Array, height: int, width: int, align_corners: bool) -> Results:
        rows = _blend(x.shape[2], height, align_corners)
        columns = _blend(x.shape[3], width, align_corners)
        return {
            "y": Expected(*(rows @ each @ columns.T for each in (x, abs(x)))),
            "dx": Expected(*(rows.T @ each @ columns for each in (dy, abs(dy)))),
        }

    def serves(
        self, shapes: Mapping[str, Shape], dtype: str, requests: Mapping[str, str]
    ) -> tuple[bool, bool]:
        """Stock gets the forward pass that shrinks long rows much, or makes many tiny planes."""
        images, channels, _, width = shapes["x"]
        return width < 32 and images * channels < 256, True

    def table(self) -> Iterable[Case]:
        yield self.row(self.timed_shape, against_torch=False, height=384, width=384)


class BilinearUpSampling(OnImages):
    """Each input adds its channel's weights to the output, `scale` pixels from its neighbour's."""

    learned = ("x", "weight")

    def __init__(self) -> None:
        super().__init__("UpSampling", "UpSampling backward", self._scales)
        self.name = "bilinear_upsampling"

    @staticmethod
    def _scales(shape: Shape) -> list[Arguments]:
        common = {"sample_type": "bilinear", "num_filter": shape[1], "num_args": 2}
        return [{"scale": scale, **common} for scale in (2, 3)]

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        super().parameters(shape, dtype, arguments, rng)
        size = 2 * arguments["scale"] - arguments["scale"] % 2
        return {"weight": (rng.uniform(0, 1, (shape[1], 1, size, size)), dtype)}

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        scale = self.own_arguments(shape, arguments)["scale"]
        return (*shape[:2], scale * shape[2], scale * shape[3]), dtype

    def formula(self, x: Array, dy: Array, weight: Array, scale: int, **_: Any) -> Results:
        def passes(x: Array, dy: Array) -> tuple[Array, Array, Array]:
            pad, (height, width) = scale // 2, dy.shape[2:]
            padded = np.pad(dy, [(0, 0), (0, 0), (pad, scale), (pad, scale)])
            y, dx, dweight = map(np.zeros_like, (padded, x, weight))
            for i, j in np.ndindex(weight.shape[2:]):
                places = np.s_[..., i : i + height : scale, j : j + width : scale]
                y[places] += x * weight[:, :, i, j, None]
                dx += padded[places] * weight[:, :, i, j, None]
                dweight[:, 0, i, j] = (padded[places] * x).sum((0, 2, 3))
            return y[..., pad : pad + height, pad : pad + width], dx, dweight

        results = map(Expected, passes(x, dy), passes(abs(x), abs(dy)))
        return dict(zip(("y", "dx", "dweight"), results))


RECORDS = [Resize(), BilinearUpSampling()]
