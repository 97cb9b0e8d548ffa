from __future__ import annotations

import math
from typing import Any, Iterator

import numpy as np

from mxop._opinfo._case import Case
from mxop._opinfo._data import HUGE_ROWS, normal
from mxop._opinfo._expected import Expected, exact
from mxop._opinfo._record import (
    Arguments,
    Array,
    Forward,
    Results,
    Shape,
    Spec,
    Table,
    both_passes,
)
from mxop._opinfo.reduction._reduction import Reduction, axes_of, reduced_shape


class Moments(Reduction):
    """y is the mean."""

    stock = "moments"
    counted = both_passes("moments")
    axes = "axes"
    checked_arguments = (("axes", 1),)
    gain = 0.5
    detail = "axis {axes}"
    outputs: Table = ("y", "var")
    heads = 2
    required: Table = (("axes", (1,)),)
    samples: Table = (((3, 70), {"axes": (1,)}), ((3, 4, 21), {"axes": (0, 2), "keepdims": True}))
    threaded: Table = (((100_001, 3), {"axes": (0,)}),)
    spellings: Table = (("axes", (2,), [2, "2", [2], (-2,)]),)
    unclear: Table = (("axes", "last", "expect Shape"),)
    bad_calls: Table = (
        ({}, {"axes": 4}, "axis 4 is out of range"),
        ({}, {"axes": (1, 1)}, "axes must not name an axis twice"),
        ({}, {}, "axes must name at least one axis"),
    )

    def formula(self, x: Array, dy: Array, axes: Any, keepdims: bool = False) -> Results:
        axes = axes_of(axes, x.ndim)
        count = np.float64(math.prod(x.shape[axis] for axis in axes))
        mean = x.sum(axes, keepdims=True) / count
        centered = x - mean
        centered -= centered.sum(axes, keepdims=True) / count  # what rounding the mean left over
        var = (centered**2).sum(axes, keepdims=True) / count
        dmean, dvar = dy.reshape(2, *mean.shape) / count
        dx_scale = abs(dmean) + 2 * abs(dvar) * (abs(centered) + np.sqrt(var))
        mean, var = mean.reshape(dy.shape[1:]), var.reshape(dy.shape[1:])
        return {
            "y": Expected(mean, abs(mean) + np.sqrt(var)),
            "var": exact(var),
            "dx": Expected(dmean + 2 * dvar * centered, dx_scale),
        }

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        return (2, *reduced_shape(shape, arguments["axes"], arguments.get("keepdims"))), dtype

    def huge(self, length: int) -> tuple[Shape, Arguments, Array]:
        return (3, -1), {"axes": (1,)}, HUGE_ROWS

    def cases(self) -> Iterator[Spec]:
        yield from self.shared_cases()
        yield self.spec([[-200, 200]], "float16", known={"y": [0], "var": [40_000]})
        yield self.spec([[9999, 10_001] * 50_000], known={"y": [10_000], "var": [1]})
        yield self.spec([[3e38, 3e38]], known={"y": [3e38], "var": [0]})
        for axes in (0,), (1,):
            yield self.spec(normal(1e4, 1, (300, 70)), axes=axes)
            yield self.spec(normal(1234.567, 0, (50, 20)), axes=axes)
        yield self.spec(np.eye(200) * 1e6 + 1)  # an outlier at each position

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        import torch

        return lambda: torch.var_mean(x, case.arguments["axes"], correction=0), [x]


RECORDS = [Moments()]
