from __future__ import annotations

import itertools
from typing import Any, Iterable, Iterator

import numpy as np

from mxop._opinfo._accuracy import FLOATS
from mxop._opinfo._case import Case
from mxop._opinfo._data import (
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
from mxop._opinfo._expected import Expected, exact
from mxop._opinfo._record import (
    Arguments,
    Array,
    Forward,
    Record,
    Results,
    Shape,
    Spec,
    Table,
    both_passes,
)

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


class L2Normalization(Record):
    stock = "L2Normalization"
    counted = both_passes("L2Normalization")
    has_explicit_name = on_gpus = True
    short_name = "l2"
    detail = "{mode}"
    timed_arguments: Table = (("mode", "instance"),)
    samples: Table = (((3, 70), {}), ((3, 5, 21), {"mode": "channel"}))
    threaded: Table = (((1, 500_003), {}), ((3, 300, 333), {"mode": "channel"}))
    streamed: Table = (
        ((6011, 1001), "float16", {}),
        ((3, 777, 1301), "float32", {"mode": "channel"}),
        ((1501, 251, 8), "float32", {"mode": "channel"}),
    )
    lean: Table = ({"mode": "channel"},)
    spellings: Table = (EPS_SPELLINGS,)
    unclear: Table = (*UNCLEAR_EPS, ("mode", "Channel", "valid values are"))
    bad_calls: Table = (
        ({"x": ((2, 3), "float32")}, {"mode": "channel"}, "at least 3 dimensions"),
        ({"x": ((2, 3), "float32")}, {"mode": "spatial"}, "at least 3 dimensions"),
        ({"x": ((2, 3), "int32")}, {}, "data must have a floating.*int32"),
        ({}, {"mode": "rows"}, "rows"),
        ({}, {"eps": -1}, "eps must not be negative"),
        ({}, {"eps": np.nan}, "eps"),
        ({}, {"axis": 1}, "axis"),
    )

    def formula(self, x: Array, dy: Array, mode: str = "instance", eps: float = 1e-10) -> Results:
        first = {"instance": 1, "channel": 1, "spatial": 2}[mode]
        axes = (1,) if mode == "channel" else tuple(range(first, x.ndim))
        norm = np.sqrt((x * x).sum(axes, keepdims=True) + eps)
        y = x / norm
        dx = (dy - y * (dy * y).sum(axes, keepdims=True)) / norm
        dx_scale = (abs(dy) + abs(y) * abs(dy * y).sum(axes, keepdims=True)) / norm
        return {"y": exact(y), "dx": Expected(dx, dx_scale)}

    def choices(self, shape: Shape) -> dict[str, Any]:
        modes = ["instance", "channel", "spatial"]
        return {"mode": modes[: 3 if len(shape) > 2 else 1], "eps": EPS_CHOICES}

    def huge(self, length: int) -> tuple[Shape, Arguments, Array]:
        return (3, -1), {}, [length**-0.5] * 3

    def launch_cases(self, dtype: str, width: int, lanes: int) -> Iterator[Spec]:
        yield from (self.spec(shape, dtype) for shape in launch_rows(width, lanes))
        yield from (self.spec(shape, dtype, mode="channel") for shape in launch_columns(width))

    def cases(self) -> Iterator[Spec]:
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
        # Every dx is denormal, and must be right to its last place, on the fast and the slow path.
        for size in 1e15, 1e30:
            yield self.spec(normal(0, size, (3000, 4)), dy=normal(0, size * 1e-42, (3000, 4)))
        for given in extreme_gradients():
            yield self.spec(*given, eps=0, mode="spatial")

    def table(self) -> Iterable[Case]:
        yield self.row((512, 100_000), "float16")
        yield from map(self.row, [(512, 100_000), (4096, 512)])
        yield self.row((32, 512, 38, 38), mode="channel")

    def sweep(self) -> Iterable[Case]:
        yield self.row((2, 4), against_torch=False)
        yield from map(self.row, [(1, 10_000_019), (1_000_000, 3), (16_384, 512), (163_840, 512)])
        yield self.row((200_000, 17), "float16")
        yield self.row((4099, 1001), "float64")
        for shape in (16, 3, 224, 224), (8, 256, 64, 64), (20_000, 32, 5), (20_000, 3, 2):
            yield self.row(shape, mode="channel")
        yield self.row((64, 512, 7, 7), mode="spatial")
        for data in "zero rows", "tiny gradients":
            yield self.row((1024, 768), data=data, eps=1e-20)
        for data in "NaN", "huge values":
            yield self.row((20_000, 32), data=data, eps=1e-20)

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        from torch.nn import functional

        mode = case.arguments["mode"]
        x = x.flatten(1 if mode == "instance" else 2)
        return lambda: functional.normalize(x, dim=2 if mode == "spatial" else 1), [x]


RECORDS = [L2Normalization()]
