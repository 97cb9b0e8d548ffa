from __future__ import annotations

import math
from typing import Iterable

from mxop._cli.bench.cases import Case
from mxop._opinfo._record import (
    Arguments,
    Array,
    Forward,
    Shape,
    Standardization,
)


class BatchNorm(Standardization):
    stock = "BatchNorm"
    parameter_names = ("gamma", "beta", "moving_mean", "moving_var")
    checked_axes = (0, 2, 3)
    detail = "axis {axis}"
    timed_arguments = (("axis", 1), ("fix_gamma", False), ("eps", 1e-5))

    def parameter_length(self, shape: Shape, arguments: Arguments) -> int:
        return shape[int(arguments.get("axis", 1))]

    def parameter_dtype(self, dtype: str) -> str:
        return "float64" if dtype == "float64" else "float32"

    def table(self) -> Iterable[Case]:
        yield self.row((32, 64, 56, 56))
        yield from (self.row((32, 56, 56, 64), dtype, axis=-1) for dtype in ("float32", "float16"))
        yield self.row((16, 20, 128, 50), axis=2)
        yield self.row((4096, 1024))

    def sweep(self) -> Iterable[Case]:
        yield self.row((2, 4), against_torch=False)
        yield from map(self.row, [(32, 3, 224, 224), (32, 2048, 7, 7), (8, 2048, 7, 7)])
        yield from map(self.row, [(64, 256, 14, 14), (32, 128, 28, 28), (320, 64, 56, 56)])
        yield from map(self.row, [(32, 50_000), (20_011, 101, 2)])
        yield from (self.row(shape, axis=-1) for shape in [(32, 224, 224, 3), (320, 56, 56, 64)])
        yield from (self.row((32, 64, 56, 56), axis=axis) for axis in range(4))
        yield self.row((32, 64, 56, 56), "float64")
        yield self.row((32, 64, 56, 56), train=False)
        yield self.row((32, 56, 56, 64), axis=-1, train=False)
        yield self.row((32, 512, 7, 7), data="denormal gammas")
        for shape in (8, 64, 56, 56), (8, 128, 14, 14), (8, 512, 4, 4):
            yield self.row(shape, blocked=True)
        for data in "dead filters", "tiny gradients", "huge values":
            yield self.row((16, 64, 28, 28), blocked=True, data=data)
        yield self.row((16, 64, 28, 28), blocked=True, data="NaN variances", train=False)

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        import torch
        from torch.nn import functional

        # A view of the same memory, which is channels_last if the axis is the last of four.
        axis = case.arguments["axis"] % x.ndim
        if axis == x.ndim - 1:
            x = x.movedim(-1, 1)
        else:
            x = x.view(math.prod(x.shape[:axis]), x.shape[axis], -1)
        dtype = getattr(torch, self.parameter_dtype(case.dtype))
        mean, var, gamma, beta = (torch.ones(x.shape[1], dtype=dtype) for _ in range(4))
        leaves = [x, gamma, beta]
        return lambda: functional.batch_norm(x, mean, var, gamma, beta, case.train), leaves


RECORD = BatchNorm()
