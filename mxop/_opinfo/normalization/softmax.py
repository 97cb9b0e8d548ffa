from __future__ import annotations

import itertools
from typing import Any, Callable, Iterable, Iterator

import numpy as np

from mxop._opinfo._accuracy import ARITHMETIC_EPSILONS, EPSILON, FLOATS, GPU_FLOATS, SMALLEST
from mxop._opinfo._case import Case
from mxop._opinfo._data import AXIS_SPELLINGS, HUGE_ROWS, TWO, named, normal, scaled_at
from mxop._opinfo._expected import Expected
from mxop._opinfo._record import (
    Arguments,
    Array,
    Forward,
    Inputs,
    Record,
    Results,
    Rng,
    Shape,
    Spec,
    Table,
    both_passes,
)

# Between them, these take every branch of the CPU's plan for rows.
SHAPES = [
    ((1,), 0),
    ((1100, 3), -1),
    ((37, 10), 1),
    ((5, 7, 33), -1),
    ((19, 300), -1),
    ((35, 5, 3), 1),
    ((2, 300, 5), 1),
    ((2, 21, 19, 23), 1),
    ((3, 2048), 0),
]
SHAPES_IN_SLABS = [((1, 140_001), -1), ((2100, 70), 0)]

FLOAT_CHOICES = [None, None, None, *GPU_FLOATS]


def _with_masked_logits(shape: Shape, logit: float) -> Callable[[Rng], Array]:
    def make(rng: Rng) -> Array:
        x = np.where(rng.random(shape) < 0.5, logit, rng.normal(size=shape))
        x[0], x[:, 0], x[..., 0] = 1, 2, 3  # so that no row is masked whole
        return x

    return named(f"half {logit} {shape}", make)


def _every_exponent(least: float) -> Callable[[Rng], Array]:
    """Rows of (0, d), for d all the way down to where exp(d) rounds to zero."""
    return named(f"0 and 0..{least}", lambda _: np.linspace([0, 0], [0, least], 20_001))


TEMPERATURE = 300  # the widest spread in the doctor's data


class Softmax(Record):
    """A spec gives the `dtype` argument as `out_dtype`. With use_length, lengths may be random."""

    stock = "softmax"
    counted = both_passes("softmax")
    has_explicit_name = on_gpus = True
    checked_arguments = (("temperature", TEMPERATURE),)
    family = "reductions"
    detail = "axis {axis}"
    samples: Table = (
        ((3, 70), {}),
        ((3, 5, 21), {"axis": 1, "temperature": 2}),
        ((9, 7), {"use_length": True}),
    )
    threaded: Table = (((2, 140_001), {}), ((2100, 70), {"axis": 0}), ((9001, 10), {}))
    blocked: Table = ({"axis": 1},)
    lean: Table = ({"axis": 1},)
    spellings: Table = (AXIS_SPELLINGS, ("temperature", 2, TWO), ("temperature", 1, [None, "None"]))
    unclear: Table = (("axis", "last", "expect int"), ("temperature", "warm", "expect double"))
    bad_calls: Table = (
        ({}, {"axis": 4}, "axis 4 is out of range"),
        ({"x": ((2, 3), "int32")}, {}, "data must have a floating.*int32"),
        ({}, {"dtype": "int32"}, "int32"),
        ({"length": ((2, 3), "int32")}, {"use_length": True}, r"length must have shape \[2,3,4\]"),
        ({"length": ((2, 3, 4), "float32")}, {"use_length": True}, "length must have dtype int32"),
    )

    def formula(
        self,
        x: Array,
        dy: Array,
        y_dtype: str,
        length: Any = None,
        axis: int = -1,
        temperature: float = 1,
        dtype: Any = None,
        use_length: bool = False,
    ) -> Results:
        of_dx = "float64" if x.dtype == np.longdouble else "float32"
        arithmetic = "float64" if y_dtype == "float64" else of_dx
        x = x.astype(np.longdouble if arithmetic == "float64" else float)
        x, dy = np.moveaxis(x, axis, -1), np.moveaxis(dy, axis, -1)
        counts = np.arange(x.shape[-1]) < (
            length.reshape(*x.shape[:-1], 1) if use_length else np.inf
        )
        keys, dy = np.where(counts, x * np.sign(temperature), -np.inf), np.where(counts, dy, 0)
        d = (keys - keys.max(-1, keepdims=True, initial=-np.inf)) / abs(temperature)
        y = self.forward(np.where(counts, d, -np.inf))

        # The backward pass starts from y as it was stored.
        y_error = EPSILON[y_dtype] / 2 * abs(y.value) + SMALLEST[y_dtype]
        y_error += ARITHMETIC_EPSILONS * EPSILON[arithmetic] * y.scale
        dx, error = self.backward(y.value, y_error, dy, SMALLEST[arithmetic])
        scale = dx.scale + error / (ARITHMETIC_EPSILONS * EPSILON[of_dx])
        dx = Expected(dx.value / temperature, scale / abs(temperature))
        return {
            name: Expected(*(np.moveaxis(np.where(counts, part, 0), -1, axis) for part in parts))
            for name, parts in [("y", y), ("dx", dx)]
        }

    def forward(self, d: Array) -> Expected:
        """Rounding d changes exp(d) by up to 2 |d| epsilons, in its own term and in the sum."""
        terms = np.exp(d)
        y = terms / terms.sum(-1, keepdims=True)
        weighted = np.where(y == 0, 0, y * abs(d) / 4)
        return Expected(y, y + weighted + y * weighted.sum(-1, keepdims=True))

    def backward(
        self, y: Array, y_error: Array, dy: Array, smallest: float
    ) -> tuple[Expected, Array]:
        """Returns dx, and what y's error and products that are denormal can add to its error."""
        along, size = ((y * part).sum(-1, keepdims=True) for part in (dy, abs(dy)))
        error = y_error * (abs(dy) + size) + y * (y_error * abs(dy)).sum(-1, keepdims=True)
        error += smallest * (1 + y * y.shape[-1])
        return Expected(y * (dy - along), y * (abs(dy) + size)), error

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        if out_dtype := arguments.pop("out_dtype", None):
            arguments["dtype"] = out_dtype
        if not arguments.get("use_length"):
            return {}
        rows = list(shape)
        most = rows.pop(arguments.get("axis", -1))
        lengths = arguments.pop("length", rng.integers(0, most + 1, rows or [1]))
        return {"length": (lengths, "int64" if dtype == "float64" else "int32")}

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        return shape, arguments.get("out_dtype") or dtype

    def choices(self, shape: Shape) -> dict[str, Any]:
        return {
            "axis": range(-len(shape), len(shape)),
            "temperature": [1, 1, 0.3, 7, -2, 1e-35, 1e30],
            "out_dtype": FLOAT_CHOICES,
            "use_length": [False, False, True],
        }

    def make_ordinary(self, spec: Spec) -> None:
        spec.arguments["axis"] %= spec.x.ndim  # or stock expects the wrong shape of lengths
        spec.arguments["temperature"] = np.clip(spec.arguments["temperature"], 1, 7)

    def huge(self, length: int) -> tuple[Shape, Arguments, Array]:
        return (3, -1), {"axis": 0}, self.forward(HUGE_ROWS - 6.0).value

    def cases(self) -> Iterator[Spec]:
        yield from self.unmasked_cases()
        yield self.spec(np.zeros((1, 4096)), "float16", known=np.full((1, 4096), 2**-12))
        yield self.spec([[0, -np.inf, 0, -1e30]], known=[[0.5, 0, 0.5, 0]])
        yield self.spec([[1, 1]], dy=[[3e38, -3e38]], known={"dx": [[1.5e38, -1.5e38]]})
        for shape, axis in SHAPES + SHAPES_IN_SLABS:
            yield self.spec(shape, axis=axis, use_length=True)
        yield self.spec((2, 3, 4), "float64", axis=-2, use_length=True)
        # What lies beyond a length is not read, and a length is cut to the row's.
        x, y = [[5, 5, np.nan], [np.inf, 1, 1], [1, 1, 1]], [[0.5, 0.5, 0], [0] * 3, [1 / 3] * 3]
        yield self.spec(x, dy=x, known=y, use_length=True, length=[2, -1, 9])

    def unmasked_cases(self) -> Iterator[Spec]:
        for (shape, axis), dtype in itertools.product(SHAPES, FLOATS):
            yield self.spec(shape, dtype, axis=axis)
        for (shape, axis), dtype in itertools.product(SHAPES_IN_SLABS, ["float16", "float32"]):
            yield self.spec(shape, dtype, axis=axis)
        for dtype, out_dtype in itertools.permutations(GPU_FLOATS, 2):
            yield self.spec((5, 37), dtype, out_dtype=out_dtype)
        for axis in range(3):
            for logit in -np.inf, -1e9, -3e38:
                yield self.spec(_with_masked_logits((3, 20, 35), logit), axis=axis)
            for poison in np.nan, np.inf:  # which stays in its row
                yield self.spec(scaled_at((3, 5, 40), (1, 2, 3), poison), axis=axis)
        yield self.spec(_every_exponent(-110))
        yield self.spec(_every_exponent(-750), "float64")
        yield self.spec(normal(1e4, 1, (3, 300)))
        # Equal terms all round the same way in a long sum.
        yield self.spec(
            named("one above", lambda _: np.eye(1, 100_000) * 0.1), dy=np.ones((1, 100_000))
        )
        for temperature in 0.01, -1, 3e38, 1e-60:
            yield self.spec([[3e38, -3e38, 0], [1, 1.01, 1]], temperature=temperature)

    def table(self) -> Iterable[Case]:
        yield self.row((8, 21, 128, 128), axis=1)

    def sweep(self) -> Iterable[Case]:
        for dtype in "float32", "float16":
            yield self.row((32, 8, 128, 128), dtype, axis=-1)  # attention
        yield self.row((512, 3, 49, 49), axis=-1)
        yield self.row((4096, 1024), axis=0)

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        function = getattr(x, self.name)
        return lambda: function(case.arguments["axis"]), [x]


RECORDS = [Softmax()]
