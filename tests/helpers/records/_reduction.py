"""What the operators share that reduce any set of axes."""

import itertools
import math

import numpy as np

from accuracy import FLOATS
from gpu.launch import dtype_number
from records._data import SQUARES_OUT_OF_RANGE, scaled_at
from specs import Record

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


def axes_of(given, rank):
    return tuple(range(rank)) if given is None else tuple(np.atleast_1d(given) % rank)


def reduced_shape(shape, axes, keepdims):
    axes = axes_of(axes, len(shape))
    kept = [
        1 if axis in axes else n for axis, n in enumerate(shape) if keepdims or axis not in axes
    ]
    return tuple(kept) or (1,)


class Reduction(Record):
    stock_serves_gpus = True

    def along(self, axes, *arguments, **named):
        return self.spec(*arguments, **{self.axes: axes}, **named)

    def choices(self, shape):
        each = range(len(shape))
        sets = [axes for count in each for axes in itertools.combinations(each, count + 1)]
        return {self.axes: [(-1,), *sets], "keepdims": [False, True]}

    def queue_on_gpu(self, device, given, arrays, results, arguments):
        x = arrays["x"]
        axes = axes_of(arguments.get(self.axes), len(x.shape))
        runs = itertools.groupby(range(len(x.shape)), axes.__contains__)
        extents = [math.prod(x.shape[axis] for axis in run) for _, run in runs]
        extents += [1] * (len(x.shape) - 1 in axes)
        shared = {f"extent{axis}": extent for axis, extent in enumerate(extents)}
        shared.update(rank=len(extents), x=x, dtype=dtype_number(x), order=arguments.get("ord", 2))
        shared.update(
            result_dtype=dtype_number(results["y"]), out_adds=given.requests.get("x") == "add"
        )
        dy = arrays["dy"]
        heads = [device.array(part, dy.dtype) for part in dy.read().reshape(self.heads, -1)]
        for out, statistics in (None, list(map(results.get, self.outputs))), (results["dx"], heads):
            device.run(
                given.operator,
                {**shared, "out": out, "first": statistics[0], "second": statistics[-1]},
            )
        results["dx"].read()  # before the heads are freed

    def shared_cases(self, **named):
        for (shape, axes), dtype in itertools.product(SHAPES, FLOATS):
            yield self.along(axes, shape, dtype, keepdims=dtype == "float64", **named)
        yield self.along((0, 2), (2, 3, 4, 5), requests={"x": "add"}, **named)
        for axis in 0, 2:
            for dtype, size in SQUARES_OUT_OF_RANGE:
                yield self.along(
                    (axis,), scaled_at((3, 20, 35), (..., 1, slice(None)), size), dtype, **named
                )
            yield self.along((axis,), scaled_at((3, 5, 40), (1, 2, 3), np.nan), **named)
