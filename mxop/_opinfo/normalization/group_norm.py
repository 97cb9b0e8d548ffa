from __future__ import annotations

import itertools
from typing import Any, Iterable, Iterator

import numpy as np

from mxop._opinfo._accuracy import FLOATS
from mxop._opinfo._case import Case
from mxop._opinfo._data import EPS_CHOICES, HUGE_ROWS_NORMALIZED, flag_spellings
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


def _per_channel(groups: int) -> Arguments:
    return {"num_groups": groups, "per_channel": True}


class GroupNorm(SampleNorm):
    """With `per_channel`, a spec has one gamma for each channel, and not for each group."""

    stock = "GroupNorm"
    counted = both_passes("GroupNorm")
    detail = "{num_groups} groups"
    hidden: Table = (("mean", 5), ("std", 5))
    samples: Table = (((3, 4, 21), {"num_groups": 2}), ((3, 4, 21), _per_channel(2)))
    requested: Table = (_per_channel(2),)
    threaded: Table = (((5, 6, 30_001), {"num_groups": 2}),)
    blocked: Table = ({"num_groups": 32}, _per_channel(2))
    spellings: Table = (
        *SampleNorm.spellings,
        ("num_groups", 3, ["3", np.int64(3)]),
        *flag_spellings("output_mean_var"),
    )
    unclear: Table = (*SampleNorm.unclear, ("num_groups", 1.5, "expect int"))
    bad_calls: Table = (
        ({"x": ((2, 3), "float32")}, {}, "at least 3 dimensions"),
        ({}, {"num_groups": 0}, "num_groups must be above zero.*but is 0"),
        ({}, {"num_groups": 2}, "num_groups must .*divide the channels.*but is 2"),
        ({}, {"num_groups": 3}, "gamma and beta must have .* 3 groups.*but have 1"),
        ({"gamma": ((3,), "float32")}, {}, r"beta must have shape \[3\]"),
    )

    def formula(
        self, x: Array, dy: Array, gamma: Array, beta: Array, num_groups: int = 1, eps: float = 1e-5
    ) -> Results:
        return normalized_in_groups(x, dy, gamma, beta, num_groups, eps)

    def parameter_length(self, shape: Shape, arguments: Arguments) -> int:
        per_channel = arguments.pop("per_channel", False)
        return shape[1] if per_channel else int(arguments.get("num_groups", 1))

    def spans_gammas(self, arguments: Arguments) -> bool:
        return bool(arguments["per_channel"])

    def choices(self, shape: Shape) -> dict[str, Any]:
        divisors = [n for n in range(1, max(shape[1], 1) + 1) if shape[1] % n == 0]
        return {"num_groups": divisors, "eps": EPS_CHOICES, "per_channel": [False, True]}

    def make_ordinary(self, spec: Spec) -> None:
        super().make_ordinary(spec)
        spec.arguments["per_channel"] = False

    def huge(self, length: int) -> tuple[Shape, Arguments, Array]:
        return (1, 3, -1), {}, HUGE_ROWS_NORMALIZED

    def launch_cases(self, dtype: str, width: int, lanes: int) -> Iterator[Spec]:
        for shape in (1, 2, width), (1, width, 1):
            yield self.spec(shape, dtype, per_channel=True)

    def cases(self) -> Iterator[Spec]:
        for (shape, groups), dtype in itertools.product(GROUPED_SHAPES, FLOATS):
            yield self.spec(shape, dtype, num_groups=groups, output_mean_var=True)
            yield self.spec(shape, dtype, output_mean_var=True, **_per_channel(groups))
        yield from self.hard_cases(num_groups=2)
        yield from self.hard_cases(**_per_channel(2))
        yield from self.cases_that_stock_gets_wrong()
        # What the channels of a group give each other is beyond float64.
        pattern, dy = np.array([[[-2.5], [2.5], [1], [-2]]]), np.array([[[1], [-3], [2], [4]]])
        for x_size, dy_size in (6e307, 1), (1, 4e307), (1, 1.5e-323), (1e-320, 1e-320):
            for eps in 0, 1e-5:
                arguments: Arguments = {"eps": eps, "requests": {"gamma": "null", "beta": "null"}}
                x = pattern * x_size
                yield self.spec(x, "float64", dy * dy_size, **arguments, **_per_channel(1))
        data, y = [[[0], [2], [10], [30]]], [[[-1], [3], [-1], [7]]]
        parameters: Arguments = {"gamma": [1, 2, 3, 4], "beta": [0, 1, 2, 3]}
        yield self.spec(data, known=y, num_groups=2, **parameters)

    def table(self) -> Iterable[Case]:
        yield self.row((16, 256, 28, 28), num_groups=32)

    def sweep(self) -> Iterable[Case]:
        yield self.row((2, 128, 160, 160), num_groups=1)

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        return self.torch_in_groups(x, case.arguments["num_groups"])


RECORDS = [GroupNorm()]
