import itertools
import math

import numpy as np

from mxop._opinfo import l2_normalization as shipped

from accuracy import FLOATS
from expected import Expected, exact
from gpu.launch import Pass, View
from records._data import (
    EPS_CHOICES,
    EPS_SPELLINGS,
    SQUARES_OUT_OF_RANGE,
    UNCLEAR_EPS,
    extreme_gradients,
    launch_columns,
    launch_rows,
    normal,
    scaled_at,
    uniform,
)
from specs import Record

SHAPES = [
    ("instance", (7,)),
    ("instance", (1, 1)),
    ("instance", (3000, 3)),
    ("instance", (37, 129)),
    ("instance", (2, 3, 4, 5)),
    ("instance", (1, 300_001)),
    ("channel", (2, 3, 4)),
    ("channel", (5, 40, 1)),
    ("channel", (2, 1, 9)),
    ("channel", (3, 700, 5)),
    ("channel", (2, 9, 4, 4)),
    ("channel", (1, 3, 70, 71)),
    ("channel", (2, 600, 19, 19)),
    ("spatial", (2, 3, 1)),
    ("spatial", (3, 5, 7, 11)),
    ("spatial", (1, 3, 200, 201)),
]

ROWS_THAT_STOCK_GETS_WRONG = [
    ("float16", [300, 400], [0.6, 0.8]),
    ("float16", [48000, 64000], [0.6, 0.8]),
    ("float16", [0, 0], [0, 0]),
    ("float16", [3e-5, 4e-5], [0.588, 0.784]),
    ("float16", [1] * 4096, [1 / 64] * 4096),
    ("bfloat16", [3 * 2.0**100, 4 * 2.0**100], [0.6, 0.8]),
    ("float32", [3e19, 4e19], [0.6, 0.8]),
    ("float32", [2.4e38, 3.2e38], [0.6, 0.8]),
    ("float64", [3e200, 4e200], [0.6, 0.8]),
]


class L2NormalizationPass(Pass):
    def prepare(self, mode="instance", eps=1e-10):
        first, *rest = self.shape
        if mode == "instance":
            self.view = View(1, first, math.prod(rest), 1)
        elif mode == "channel":
            self.view = View(1, first, rest[0], math.prod(rest[1:]))
        else:
            self.view = View(1, first * rest[0], math.prod(rest[1:]), 1)
        self.eps = eps
        self.norm = self.device.empty((self.view.planes, self.view.lanes), self.arrays["x"].dtype)

    def queue(self, backward):
        numbers = {**self.operands(self.view, backward), "eps": self.eps, "norm": self.norm}
        self.run("l2_normalization", backward, numbers)


class L2Normalization(Record, shipped.L2Normalization):
    gpu_pass = L2NormalizationPass
    samples = (((3, 70), {}), ((3, 5, 21), {"mode": "channel"}))
    threaded = (((1, 500_003), {}), ((3, 300, 333), {"mode": "channel"}))
    streamed = (
        ((6011, 1001), "float16", {}),
        ((3, 777, 1301), "float32", {"mode": "channel"}),
        ((1501, 251, 8), "float32", {"mode": "channel"}),
    )
    lean = ({"mode": "channel"},)
    spellings = (EPS_SPELLINGS,)
    unclear = (*UNCLEAR_EPS, ("mode", "Channel", "valid values are"))
    bad_calls = (
        ({"x": ((2, 3), "float32")}, {"mode": "channel"}, "at least 3 dimensions"),
        ({"x": ((2, 3), "float32")}, {"mode": "spatial"}, "at least 3 dimensions"),
        ({"x": ((2, 3), "int32")}, {}, "data must have a floating.*int32"),
        ({}, {"mode": "rows"}, "rows"),
        ({}, {"eps": -1}, "eps must not be negative"),
        ({}, {"eps": np.nan}, "eps"),
        ({}, {"axis": 1}, "axis"),
    )

    def formula(self, x, dy, mode="instance", eps=1e-10):
        first = {"instance": 1, "channel": 1, "spatial": 2}[mode]
        axes = (1,) if mode == "channel" else tuple(range(first, x.ndim))
        norm = np.sqrt((x * x).sum(axes, keepdims=True) + eps)
        y = x / norm
        dx = (dy - y * (dy * y).sum(axes, keepdims=True)) / norm
        dx_scale = (abs(dy) + abs(y) * abs(dy * y).sum(axes, keepdims=True)) / norm
        return {"y": exact(y), "dx": Expected(dx, dx_scale)}

    def choices(self, shape):
        modes = ["instance", "channel", "spatial"]
        return {"mode": modes[: 3 if len(shape) > 2 else 1], "eps": EPS_CHOICES}

    def huge(self, length):
        return (3, -1), {}, [length**-0.5] * 3

    def launch_cases(self, dtype, width, lanes):
        yield from (self.spec(shape, dtype) for shape in launch_rows(width, lanes))
        yield from (self.spec(shape, dtype, mode="channel") for shape in launch_columns(width))

    def cases(self):
        for (mode, shape), dtype in itertools.product(SHAPES, FLOATS):
            yield self.spec(shape, dtype, mode=mode)
        for eps in 0, 1e-30, 1e-5, 100:
            yield self.spec((4, 9), eps=eps)
        for dtype, x, y in ROWS_THAT_STOCK_GETS_WRONG:
            yield self.spec([x], dtype, known=[y])
        for mode in "instance", "channel", "spatial":
            for dtype, size in SQUARES_OUT_OF_RANGE:
                yield self.spec(scaled_at((3, 20, 35), 1, size), dtype, mode=mode, eps=0)
            for poison in np.nan, np.inf:  # which stays in its row
                yield self.spec(scaled_at((3, 5, 40), (1, 2, 3), poison), mode=mode)
        # The norm is above 65504, and the gradient still far from zero.
        yield self.spec(uniform(-6e4, 6e4, (3, 5000)), "float16", dy=normal(0, 1e4, (3, 5000)))
        # Every dx is denormal, and must be right to its last place.
        yield self.spec(normal(0, 1e30, (3000, 4)), dy=normal(0, 1e-12, (3000, 4)))
        for given in extreme_gradients():
            yield self.spec(*given, eps=0, mode="spatial")


RECORD = L2Normalization()
