from __future__ import annotations

import itertools
from typing import Any, Iterable, Iterator

from mxop._opinfo._accuracy import FLOATS
from mxop._opinfo._case import Case
from mxop._opinfo._data import EPS_CHOICES, extreme_gradients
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
from mxop._opinfo.normalization._sample_norm import GROUPED_SHAPES, SampleNorm, normalized_in_groups


class InstanceNorm(SampleNorm):
    stock = "InstanceNorm"
    counted = both_passes("InstanceNorm")
    hidden: Table = (("mean", 5), ("var", 25))
    samples: Table = (((3, 4, 21), {}),)
    threaded: Table = (((5, 3, 30_001), {}),)
    requested: Table = ({},)
    lean: Table = ({},)
    bad_calls: Table = (
        ({"x": ((2, 3), "float32")}, {}, "at least 3 dimensions"),
        ({"beta": ((2,), "float32")}, {}, r"beta must have shape \[3\]"),
    )

    def formula(self, x: Array, dy: Array, gamma: Array, beta: Array, eps: float = 1e-3) -> Results:
        return normalized_in_groups(x, dy, gamma, beta, x.shape[1], eps)

    def choices(self, shape: Shape) -> dict[str, Any]:
        return {"eps": EPS_CHOICES}

    def make_ordinary(self, spec: Spec) -> None:
        super().make_ordinary(spec)
        spec.dtype = "float32"  # stock takes no other

    def cases(self) -> Iterator[Spec]:
        for (shape, _), dtype in itertools.product(GROUPED_SHAPES, FLOATS):
            yield self.spec(shape, dtype)
        yield from self.hard_cases()
        yield from self.cases_that_stock_gets_wrong()
        yield from (self.spec(*given, eps=0) for given in extreme_gradients())

    def parameter_length(self, shape: Shape, arguments: Arguments) -> int:
        return shape[1]

    def table(self) -> Iterable[Case]:
        yield self.row((8, 64, 128, 128))

    def sweep(self) -> Iterable[Case]:
        yield self.row((32, 512, 7, 7))

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        return self.torch_in_groups(x, x.shape[1])  # quicker than PyTorch's instance_norm


RECORDS = [InstanceNorm()]
