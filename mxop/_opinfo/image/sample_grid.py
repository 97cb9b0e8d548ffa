"""BilinearSampler and SpatialTransformer, with grids that reach beyond the images."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from mxop._opinfo._expected import Expected
from mxop._opinfo._record import Arguments, Array, Inputs, Results, Rng, Shape, both_passes
from mxop._opinfo.image.resize import OnImages


def _blend(places: Array, length: int) -> tuple[Array, Array]:
    """The weight of each pixel in each sample along one axis, and its slope."""
    distances = ((places + 1) * (length - 1) / 2)[..., None] - np.arange(length)
    signs = ((distances >= -1) & (distances < 0)) * 1.0 - ((distances >= 0) & (distances < 1))
    return (1 - abs(distances)).clip(0), signs * (length - 1) / 2


class BilinearSampler(OnImages):
    is_thin = True
    epsilons = 32  # as one pixel may add up a thousand samples, in float32
    learned: Sequence[str] = ("x", "grid")

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        """Odd multiples of 1/4096, so that the places are exact, and none is on a pixel."""
        super().parameters(shape, dtype, arguments, rng)
        return {"grid": ((2 * rng.integers(-2500, 2500, (shape[0], 2, 33, 35)) + 1) / 4096, dtype)}

    def usable(self, shape: Shape) -> Shape:
        return tuple(min(max(extent, 1), 70) for extent in shape)

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        return (*shape[:2], 33, 35), dtype

    def formula(self, x: Array, dy: Array, grid: Array) -> Results:
        (across, by_x), (down, by_y) = (_blend(grid[:, k], x.shape[3 - k]) for k in (0, 1))

        def passes(x: Array, dy: Array, by_x: Array, by_y: Array) -> tuple[Array, ...]:
            def sample(down: Array, across: Array) -> Array:
                return np.einsum("nchw,nijh,nijw->ncij", x, down, across, optimize=True)

            dx = np.einsum("ncij,nijh,nijw->nchw", dy, down, across, optimize=True)
            slopes = np.stack([sample(down, by_x), sample(by_y, across)], 1)
            return sample(down, across), dx, (slopes * dy[:, None]).sum(2)

        given = x, dy, by_x, by_y
        results = map(Expected, passes(*given), passes(*map(abs, given)))
        return dict(zip(("y", "dx", "dgrid"), results))


class SpatialTransformer(BilinearSampler):
    learned = ("x", "loc")

    def __init__(self) -> None:
        own = {"target_shape": (17, 33), "transform_type": "affine", "sampler_type": "bilinear"}
        super().__init__(*both_passes("SpatialTransformer"), lambda _: [own])

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        """The places are again odd multiples of 1/4096."""
        super().parameters(shape, dtype, arguments, rng)
        maps = rng.integers(-100, 100, (shape[0], 2, 3)) / 128 + [0, 0, 1 / 4096]
        return {"loc": (maps.reshape(-1, 6), dtype)}

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        return (*shape[:2], 17, 33), dtype

    def formula(self, x: Array, dy: Array, loc: Array, **_: Any) -> Results:  # type: ignore[override]
        across, down = np.meshgrid(np.linspace(-1, 1, 33), np.linspace(-1, 1, 17))
        pixels = np.stack([across, down, np.ones_like(down)])
        results = super().formula(x, dy, np.tensordot(loc.reshape(-1, 2, 3), pixels, 1))
        dgrid = results.pop("dgrid")
        sums = (
            np.einsum("nkij,mij->nkm", *pair).reshape(-1, 6)
            for pair in [(dgrid.value, pixels), (dgrid.scale, abs(pixels))]
        )
        return {**results, "dloc": Expected(*sums)}


RECORDS = [BilinearSampler(*both_passes("BilinearSampler")), SpatialTransformer()]
