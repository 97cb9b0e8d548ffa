import itertools

import numpy as np

from mxop._opinfo import norm as shipped

from accuracy import EPSILON, GPU_FLOATS, LARGEST, compute_dtype, least_normal
from expected import Expected
from records._data import HUGE_ROWS, flag_spellings, scaled_at
from records._reduction import Reduction, axes_of, reduced_shape


class Norm(Reduction, shipped.Norm):
    samples = (((3, 70), {"axis": 1}), ((3, 5, 4, 2), {"axis": (0, 2), "ord": 1}))
    threaded = (((500_003,), {}), ((9, 50, 7, 30), {"axis": (0, 2)}))
    blocked = ({"axis": 1},)
    spellings = (
        ("axis", 2, ["2", " 2", np.int64(2), -2, (2,), [2], "(2L,)"]),
        ("axis", (1, 3), [[1, 3], (3, 1), (-1, 1), "( 1,3, )"]),
        ("axis", None, [(), "None"]),
        ("ord", 1, ["1", np.int8(1)]),
        *flag_spellings("keepdims"),
    )
    unclear = (("axis", "last", "expect Shape"), ("ord", "fro", "expect int"))
    bad_calls = (
        ({}, {"axis": 4}, "axis 4 is out of range"),
        ({}, {"axis": (1, -3)}, "axis must not name an axis twice"),
        ({}, {"ord": 3}, "ord must be 1 or 2, but is 3"),
    )

    def formula(self, x, dy, y_dtype, axis=None, ord=2, keepdims=False, out_dtype=None):
        axes = axes_of(axis, x.ndim)
        y = (abs(x) ** ord).sum(axes, keepdims=True) ** (1 / ord)
        head = dy.reshape(y.shape)
        dx = np.where(y == 0, 0, head * (x / y)) if ord == 2 else head * (1.0 * (x > 0) - (x < 0))
        y = y.reshape(dy.shape)
        # out_dtype does not widen the arithmetic.
        arithmetic = "float64" if x.dtype == np.longdouble else "float32"
        coarser = max(1, EPSILON[arithmetic] / EPSILON[compute_dtype(y_dtype)])
        return {"y": Expected(y, y * coarser), "dx": Expected(dx, abs(dx))}

    def output(self, shape, dtype, arguments):
        shape = reduced_shape(shape, arguments.get("axis"), arguments.get("keepdims"))
        return shape, arguments.get("out_dtype") or dtype

    def choices(self, shape):
        choices = super().choices(shape)
        choices["axis"].append(None)
        return {**choices, "ord": [2, 1], "out_dtype": [None, None, None, *GPU_FLOATS]}

    def unpromised(self, spec, part):
        arithmetic = compute_dtype(spec.dtype)
        is_rounded = spec.dy.dtype == "float64" != arithmetic
        if (
            is_rounded
            and not least_normal(arithmetic) * 1e6 < spec.dy.size < LARGEST[arithmetic] / 10
        ):
            yield "x"

    def make_ordinary(self, spec):
        spec.arguments["out_dtype"] = None  # which needs MXNET_SAFE_ACCUMULATION in stock

    def huge(self, length):
        return (3, -1), {"axis": 1, "out_dtype": "float32"}, HUGE_ROWS * length**0.5

    def cases(self):
        for order in 1, 2:
            yield from self.shared_cases(ord=order)
            yield self.spec([0, 0], ord=order, known={"y": [0], "dx": [0, 0]})
            yield self.spec(scaled_at((9, 40), slice(0, 9, 2), 0), axis=1, ord=order)
        for dtype, out_dtype in itertools.permutations(GPU_FLOATS, 2):
            yield self.spec((600, 5), dtype, axis=1, out_dtype=out_dtype)
        yield self.spec(np.ones(4096), "float16", known=[64])
        yield self.spec(np.ones(4096), "float16", ord=1, known=[4096])
        yield self.spec([3e38, 3e38], ord=1, out_dtype="float64", known=[6e38])
        for dtype, size in (
            ("float32", 1e-40),
            ("float32", 6e37),
            ("float64", 1e-310),
            ("float64", 3e307),
        ):
            known = {"y": [5 * size], "dx": [0.6, 0.8]}
            yield self.spec([3 * size, 4 * size], dtype, dy=[1], known=known)
        # The gradient is right even where the norm does not fit.
        yield self.spec([48e3, 64e3], "float16", dy=[1], known={"y": [np.inf], "dx": [0.6, 0.8]})


RECORD = Norm()
