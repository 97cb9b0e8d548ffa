"""The activations that are straight on either side of a bound."""

from __future__ import annotations

import itertools
from typing import Any, Iterable, Iterator

import numpy as np

from mxop._opinfo._accuracy import (
    FLOATS,
)
from mxop._opinfo._case import Case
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


class Activation(Record):
    samples: Table = (((3, 4, 21), {}),)
    threaded: Table = (((5, 3, 30_001), {}),)
    family = "elementwise"

    def cases(self) -> Iterator[Spec]:
        for shape, dtype in itertools.product([(3, 5, 37), (300, 3), (2, 2, 20_000)], FLOATS):
            yield self.spec(shape, dtype)

    def sweep(self) -> Iterable[Case]:
        yield self.row((32, 96, 28, 28), against_torch=False)


class Clip(Activation):
    stock = "clip"
    counted = both_passes("clip")
    joins_chains = True
    required: Table = (("a_min", -0.25), ("a_max", 1.5))

    def formula(self, x: Array, dy: Array, a_min: float, a_max: float) -> Results:
        dx = np.where((x > a_max) | (x < a_min), 0, dy)
        return {"y": Expected(np.clip(x, a_min, a_max), 0), "dx": Expected(dx, 0)}

    def choices(self, shape: Shape) -> dict[str, Any]:
        return {"a_min": [0, -0.25, -64], "a_max": [1.5, 6]}


class LeakyRelu(Activation):
    stock = "LeakyReLU"
    counted = both_passes("LeakyReLU")

    def formula(self, x: Array, dy: Array, y_dtype: str, slope: float = 0.25) -> Results:
        # MKLDNN, which serves these in stock, passes on the gradient of a NaN.
        passes = (x > 0) | (np.isnan(x) & (y_dtype in ("float32", "bfloat16")))
        return {
            "y": exact(np.where(x > 0, x, x * slope)),
            "dx": exact(np.where(passes, dy, dy * slope)),
        }

    def choices(self, shape: Shape) -> dict[str, Any]:
        return {"slope": [0.25, 0.125, 2]}

    def cases(self) -> Iterator[Spec]:
        yield from super().cases()
        yield from (self.spec((3, 37), dtype, slope=-0.5) for dtype in FLOATS)


class Prelu(Activation):
    """With `one_slope`, a spec has one gamma, and not one for each channel."""

    stock = "LeakyReLU"
    counted = both_passes("LeakyReLU")
    required: Table = (("act_type", "prelu"),)
    ranks = (2, 5)
    learned = ("x", "gamma")
    requested: Table = ({},)

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        count = 1 if arguments.pop("one_slope", False) else shape[1]
        return {"gamma": (rng.normal(size=count), dtype)}

    def formula(self, x: Array, dy: Array, gamma: Array, act_type: str) -> Results:
        others = (0, *range(2, x.ndim))
        slopes, terms = np.reshape(gamma, (-1, *[1] * (x.ndim - 2))), dy * np.where(x > 0, 0, x)
        dgamma = total(terms, abs(terms), None if len(gamma) == 1 else others)
        return {
            "y": exact(np.where(x > 0, x, x * slopes)),
            "dx": exact(np.where(x > 0, dy, dy * slopes)),
            "dgamma": Expected(*(np.reshape(part, gamma.shape) for part in dgamma)),
        }

    def choices(self, shape: Shape) -> dict[str, Any]:
        return {"one_slope": [False, True]}


RECORDS = [Clip("clip"), LeakyRelu("leaky_relu"), Prelu("prelu")]
