from __future__ import annotations

from typing import Iterable

from mxop._cli.bench.cases import Case
from mxop._opinfo._record import (
    Arguments,
    Array,
    Forward,
    Shape,
    Standardization,
)


class LayerNorm(Standardization):
    stock = "LayerNorm"
    checked_axes = (3,)
    detail = "axis {axis}"
    timed_arguments = (("axis", -1),)

    def parameter_length(self, shape: Shape, arguments: Arguments) -> int:
        return shape[int(arguments.get("axis", -1))]

    def table(self) -> Iterable[Case]:
        return (self.row((32, 128, 768), dtype) for dtype in ("float32", "float16"))

    def sweep(self) -> Iterable[Case]:
        yield self.row((2, 4), against_torch=False)
        yield from map(self.row, [(100_000, 17), (2048, 4096), (64, 100_000)])
        yield self.row((8, 96, 56, 56), axis=1)
        yield self.row((32, 128, 768), train=False)

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        from torch.nn import functional

        axis = case.arguments["axis"]
        gamma, beta = (x.new_ones(x.shape[axis]) for _ in range(2))

        def forward() -> Array:
            y = functional.layer_norm(x.movedim(axis, -1), gamma.shape, gamma, beta)
            return y.movedim(-1, axis)

        return forward, [x, gamma, beta]


RECORD = LayerNorm()
