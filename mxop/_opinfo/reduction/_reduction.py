"""What the operators share that reduce any set of axes."""

from __future__ import annotations

import itertools
from typing import Any, Iterable, Iterator

import numpy as np

from mxop._opinfo._accuracy import FLOATS
from mxop._opinfo._case import Case
from mxop._opinfo._data import SQUARES_OUT_OF_RANGE, scaled_at
from mxop._opinfo._record import (
    LONG_ROWS,
    Arguments,
    Record,
    Shape,
    Spec,
)

# Each way in which kept and reduced axes alternate. The last three have to be reordered.
SHAPES = [
    ((1,), (0,)),
    ((5, 1), (1,)),
    ((700, 3), (1,)),
    ((7, 300), (-1,)),
    ((300, 7), (0,)),
    ((3, 5, 21), (1,)),
    ((3, 5, 21), (2, 0)),
    ((3, 5, 21), (0, 1, 2)),
    ((2, 3, 4, 5), (0, 2)),
    ((2, 3, 4, 5), (1, 3)),
    ((2, 3, 2, 3, 2, 3, 2), (0, 2, 4, 6)),
]


def axes_of(given: Any, rank: int) -> Shape:
    return tuple(range(rank)) if given is None else tuple(np.atleast_1d(given) % rank)


def reduced_shape(shape: Shape, axes: Any, keepdims: bool | None) -> Shape:
    axes = axes_of(axes, len(shape))
    kept = [
        1 if axis in axes else n for axis, n in enumerate(shape) if keepdims or axis not in axes
    ]
    return tuple(kept) or (1,)


class Reduction(Record):
    family = "reductions"
    passes = 3
    checked_shape = LONG_ROWS
    detail = "axis {axis}"
    axes = "axis"  # the name of that argument
    has_explicit_name = on_gpus = True

    def along(self, axes: Any, *arguments: Any, **named: Any) -> Spec:
        named = {self.axes: axes, **named}
        return self.spec(*arguments, **named)

    def choices(self, shape: Shape) -> dict[str, Any]:
        each = range(len(shape))
        sets = [axes for count in each for axes in itertools.combinations(each, count + 1)]
        return {self.axes: [(-1,), *sets], "keepdims": [False, True]}

    def shared_cases(self, **named: Any) -> Iterator[Spec]:
        for (shape, axes), dtype in itertools.product(SHAPES, FLOATS):
            yield self.along(axes, shape, dtype, keepdims=dtype == "float64", **named)
        yield self.along((0, 2), (2, 3, 4, 5), requests={"x": "add"}, **named)
        for axis in 0, 2:
            for dtype, size in SQUARES_OUT_OF_RANGE:
                yield self.along(
                    (axis,), scaled_at((3, 20, 35), (..., 1, slice(None)), size), dtype, **named
                )
            yield self.along((axis,), scaled_at((3, 5, 40), (1, 2, 3), np.nan), **named)

    def table(self) -> Iterable[Case]:
        yield self._along((4096, 1024), 1)

    def sweep(self) -> Iterable[Case]:
        """Short rows, columns, a middle axis, and one long row."""
        yield self._along((400_000, 10), 1)
        yield self._along((4096, 1024), 0)
        yield self._along((8, 64, 96, 96), 1)
        yield self._along((4_000_037,), 0)

    def _along(self, shape: Shape, axis: int) -> Case:
        arguments: Arguments = {self.axes: axis}
        return self.row(shape, **arguments)
