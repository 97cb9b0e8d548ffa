from __future__ import annotations

from typing import Iterable

from mxop._cli.bench.cases import Case
from mxop._opinfo._record import (
    Arguments,
    Array,
    Forward,
    Shape,
    Standardization,
)


class GroupNorm(Standardization):
    stock = "GroupNorm"
    checked_axes = (1, 2, 3)
    detail = "{num_groups} groups"

    def parameter_length(self, shape: Shape, arguments: Arguments) -> int:
        return int(arguments.get("num_groups", 1))

    def table(self) -> Iterable[Case]:
        yield self.row((16, 256, 28, 28), num_groups=32)

    def sweep(self) -> Iterable[Case]:
        yield self.row((2, 128, 160, 160), num_groups=1)

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        return self.torch_in_groups(x, case.arguments["num_groups"])


RECORD = GroupNorm()
