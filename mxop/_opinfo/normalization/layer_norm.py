from __future__ import annotations

import itertools
import math
from typing import Any, Iterable, Iterator

import numpy as np

from mxop._opinfo._accuracy import FLOATS, SMALLEST, compute_dtype, least_normal
from mxop._opinfo._case import Case
from mxop._opinfo._data import (
    AXIS_SPELLINGS,
    EPS_CHOICES,
    HUGE_ROWS_NORMALIZED,
    extreme_gradients,
    flag_spellings,
    launch_columns,
    launch_rows,
    normal,
    outlier_at_each_position,
)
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
from mxop._opinfo.normalization._sample_norm import SampleNorm, normalized, rearranged

# Between them, these take every branch of the CPU's plan for weights.
SHAPES = [
    ((1,), -1),
    ((7,), 0),
    ((40, 1), -1),
    ((3000, 3), -1),
    ((5, 7, 33), -1),
    ((131, 768), -1),
    ((70, 2051), -1),
    ((3, 100_003), -1),
    ((11, 25_001), -1),
    ((3, 2, 2), 1),
    ((5, 7, 8), 1),
    ((5, 7, 16), -2),
    ((3000, 3), 0),
    ((2, 3, 70, 71), 1),
    ((2, 600, 9, 19), 1),
]


class LayerNorm(SampleNorm):
    stock = "LayerNorm"
    counted = both_passes("LayerNorm")
    detail = "axis {axis}"
    timed_arguments: Table = (("axis", -1),)
    ranks = (1, 5)
    hidden: Table = (("mean", 5), ("std", 5))
    samples: Table = (((9, 70), {}), ((3, 5, 21), {"axis": 1}))
    requested: Table = ({},)
    lean: Table = ({},)
    threaded: Table = (((3001, 70), {}), ((3, 200_003), {}), ((2, 300, 1333), {"axis": 1}))
    streamed: Table = (
        ((3001, 1001), "float32", {}),
        ((47_001, 64), "float32", {}),
        ((3, 777, 1301), "float32", {"axis": 1}),
    )
    blocked: Table = ({"axis": 1},)
    spellings: Table = (*SampleNorm.spellings, AXIS_SPELLINGS, *flag_spellings("output_mean_var"))
    unclear: Table = (*SampleNorm.unclear, ("axis", "last", "expect int"))
    bad_calls: Table = (
        ({}, {"axis": 4}, "axis 4 is out of range"),
        ({}, {"axis": 1}, r"gamma must have shape \[3\].*\[5\]"),
        ({}, {"eps": -1}, "eps must not be negative"),
        ({"beta": ((5,), "float16")}, {}, "beta must have dtype float32.*float16"),
        ({"x": ((2, 5), "int32")}, {}, "data must have a floating.*int32"),
    )

    def formula(
        self, x: Array, dy: Array, gamma: Array, beta: Array, axis: int = -1, eps: float = 1e-5
    ) -> Results:
        x, dy = np.moveaxis(x, axis, -1), np.moveaxis(dy, axis, -1)
        *rest, count = x.shape
        rows = (1, math.prod(rest), count)

        def restore(values: Array) -> Array:
            return np.moveaxis(values.reshape(*rest, values.shape[-1]), -1, axis)

        results = normalized(x.reshape(rows), dy.reshape(rows), gamma, beta, eps, 2)
        return rearranged(results, restore, restore)

    def spans_gammas(self, arguments: Arguments) -> bool:
        return True

    def choices(self, shape: Shape) -> dict[str, Any]:
        axes = range(-len(shape), len(shape))
        return {"axis": axes, "output_mean_var": [False, True], "eps": EPS_CHOICES}

    def unpromised(self, spec: Spec, part: str) -> Iterator[str]:
        yield from super().unpromised(spec, part)
        if spec.dy.size < 4 * SMALLEST[compute_dtype(spec.dtype)]:
            yield "x"  # dy * gamma may underflow to zero in a whole row
        is_denormal = spec.dy.size * min(spec.x.size, 1) < least_normal(compute_dtype(spec.dtype))
        if is_denormal and np.abs(spec.arguments.get("gamma", 0)).max(initial=0) > 2:
            yield "gamma"

    def huge(self, length: int) -> tuple[Shape, Arguments, Array]:
        return (3, -1), {"axis": 0}, HUGE_ROWS_NORMALIZED

    def launch_cases(self, dtype: str, width: int, lanes: int) -> Iterator[Spec]:
        yield from (self.spec(shape, dtype) for shape in launch_rows(width, lanes))
        yield from (self.spec(shape, dtype, axis=1) for shape in launch_columns(width))

    def cases(self) -> Iterator[Spec]:
        for (shape, axis), dtype in itertools.product(SHAPES, FLOATS):
            yield self.spec(shape, dtype, axis=axis, output_mean_var=True)
        yield from self.hard_cases()
        yield from self.hard_cases(axis=1)
        yield from self.cases_that_stock_gets_wrong()
        yield from (self.spec(outlier_at_each_position, axis=axis) for axis in (0, 1))
        yield from (self.spec(*given, eps=0) for given in extreme_gradients())
        # Denormals whose sum is zero, and a dy that magnifies their rounding.
        yield self.spec(np.array([[3, -3, 1, -1]]) * 2.0**-149, dy=np.array([[1, 2, 5, 3]]) * 1e18)
        # Equal terms all round the same way in a long sum.
        for spread, shape in (1, (400_000, 2)), (1e300, (20_000, 2)), (1, (20_000, 2, 2)):
            x, dy = normal(0, spread, shape), normal(0.1, 0, shape)
            yield self.spec(x, "float64", dy, axis=1)
        # Each term of gamma's gradient overflows, and their sum does not.
        yield self.spec([[0, 0, 9]] * 2, dy=[[0, 0, 3e38], [0, 0, -2.9e38]])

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


RECORDS = [LayerNorm()]
