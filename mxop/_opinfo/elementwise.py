"""GELU, sigmoid, tanh and the gradients of broadcasting, all in float32."""

from __future__ import annotations

import itertools
import math
from typing import Any, Iterable, Iterator, Mapping, Sequence

import numpy as np

from mxop._cli.bench.cases import Case
from mxop._opinfo._accuracy import (
    EPSILON,
    LARGEST,
    least_normal,
)
from mxop._opinfo._data import TOKENS
from mxop._opinfo._expected import Expected, exact, total
from mxop._opinfo._record import (
    Arguments,
    Array,
    Inputs,
    Record,
    Results,
    Rng,
    Shape,
    Spec,
    Table,
    both_passes,
)

# A result below the normal numbers may be flushed to zero.
FLUSHED = least_normal("float32") / EPSILON["float32"] / 3.5


def _whole_range(_: Rng) -> Array:
    sizes = np.concatenate([np.linspace(0, 16, 17_001), np.geomspace(1e-44, 3e38, 2000)])
    return np.concatenate([sizes, -sizes])


class Unary(Record):
    dtypes = ("float32",)
    epsilons = 3.5  # which makes 4 with the output's rounding
    samples: Table = (((3, 4, 21), {}),)
    threaded: Table = (((100_003,), {}),)
    family = "elementwise"
    ends: Sequence[float]  # y at minus and plus infinity

    def serves(
        self, shapes: Mapping[str, Shape], dtype: str, requests: Mapping[str, str]
    ) -> tuple[bool, bool]:
        return (0 not in shapes["x"],) * 2

    def cases(self) -> Iterator[Spec]:
        yield self.spec(_whole_range)
        known = {"y": [*self.ends, np.nan], "dx": [0, self.ends[1] == np.inf, np.nan]}
        yield self.spec([-np.inf, np.inf, np.nan], dy=[1, 1, 1], known=known)

    def table(self) -> Iterable[Case]:
        yield self.row(TOKENS, against_torch=False)


class Gelu(Unary):
    stock = "LeakyReLU"
    counted = both_passes("LeakyReLU")
    required: Table = (("act_type", "gelu"),)
    ends = (0, np.inf)

    def formula(self, x: Array, dy: Array, act_type: str) -> Results:
        near = np.clip(x, -40, 40).astype(float)  # beyond which the tails are zero in float64
        below = np.vectorize(math.erfc, [float])(-near / math.sqrt(2)) / 2
        y = np.maximum(x, -40) * below
        slope = below + near * np.exp(-(near**2) / 2) / math.sqrt(2 * math.pi)
        # In the left tail, one rounding of x changes the result x^2 times as much.
        scale = abs(y) * (1 + near.clip(-15, 0) ** 2 / 7) + FLUSHED
        return {"y": Expected(y, scale), "dx": Expected(dy * slope, abs(dy))}

    def sweep(self) -> Iterable[Case]:
        yield self.row((1001,), against_torch=False)


class Sigmoid(Unary):
    stock = "sigmoid"
    counted = ("sigmoid", "_backward_sigmoid")
    ends = (0, 1)

    def formula(self, x: Array, dy: Array) -> Results:
        y = np.exp(-np.logaddexp(0, -x))
        return {"y": Expected(y, y + FLUSHED), "dx": Expected(dy * y * (1 - y), abs(dy))}


class Tanh(Unary):
    stock = "tanh"
    counted = ("tanh", "_backward_tanh")
    ends = (-1, 1)

    def formula(self, x: Array, dy: Array) -> Results:
        y = np.tanh(x)
        return {"y": Expected(y, abs(y) + FLUSHED), "dx": Expected(dy * (1 - y**2), abs(dy))}


class Broadcast(Record):
    """The other operand has the shape of x, but for 1 on the axes that a spec calls `summed`."""

    dtypes = ("float32",)
    learned = ("x", "other")
    required: Table = (("summed", (0,)),)
    samples: Table = (((3, 4, 21), {}), ((3, 4, 21), {"summed": (0, 2)}))
    threaded: Table = (((33, 1031), {}), ((1031, 33), {"summed": (1,)}))
    requested: Table = ({},)
    family = "elementwise"

    def __init__(self, operation: str) -> None:
        super().__init__(f"broadcast_{operation}")
        self.stock, self.counted = self.name, (None, f"_backward_{self.name}")

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        summed = arguments.pop("summed")
        other = [1 if axis in summed else extent for axis, extent in enumerate(shape)]
        return {"other": (rng.uniform(-1, 1, other), dtype)}

    def formula(self, x: Array, dy: Array, other: Array) -> Results:
        y, dx, terms = {
            "broadcast_add": (x + other, dy, dy),
            "broadcast_sub": (x - other, dy, -dy),
            "broadcast_mul": (x * other, dy * other, dy * x),
        }[self.name]
        axes = tuple(np.flatnonzero(np.array(other.shape) == 1))
        # Each product is rounded to float32, where it may be denormal.
        dother = total(terms, abs(terms) + least_normal("float32"), axes)
        dother = Expected(*(part.reshape(other.shape) for part in dother))
        return {"y": exact(y), "dx": exact(dx), "dother": dother}

    def serves(
        self, shapes: Mapping[str, Shape], dtype: str, requests: Mapping[str, str]
    ) -> tuple[bool, bool]:
        return False, 0 < math.prod(shapes["x"]) != math.prod(shapes["other"])

    def choices(self, shape: Shape) -> dict[str, Any]:
        ends = itertools.combinations(range(len(shape) + 1), 2)
        return {"summed": [tuple(range(*pair)) for pair in ends]}

    def unpromised(self, spec: Spec, part: str) -> Iterator[str]:
        if self.name == "broadcast_mul" and spec.x.size * spec.dy.size > LARGEST["float32"] / 100:
            yield "other"  # a product may overflow

    def cases(self) -> Iterator[Spec]:
        for shape, summed in [
            ((33, 1031), (0,)),
            ((1031, 33), (1,)),
            ((3, 5, 7, 9), (0, 2, 3)),
            ((3, 5, 7, 9), (1,)),
            ((2, 3, 1, 4, 3), (0, 3)),
            ((7, 5), (0, 1)),
        ]:
            yield self.spec(shape, summed=summed)

    def table(self) -> Iterable[Case]:
        if self.name == "broadcast_add":
            yield self.row(TOKENS, against_torch=False)  # positions
        if self.name == "broadcast_mul":
            yield self.row((8, 128, 32, 32), against_torch=False, summed=(2, 3))  # channels' scales

    def sweep(self) -> Iterable[Case]:
        yield self.row((100_000, 1, 3), against_torch=False)
        yield self.row((64, 2048, 1, 2), against_torch=False, summed=(2, 3))


RECORDS = [Gelu("gelu"), Sigmoid("sigmoid"), Tanh("tanh"), *map(Broadcast, ["add", "sub", "mul"])]
