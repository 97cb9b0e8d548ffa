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


class InstanceNorm(Standardization):
    stock = "InstanceNorm"
    checked_axes = (2, 3)

    def parameter_length(self, shape: Shape, arguments: Arguments) -> int:
        return shape[1]

    def table(self) -> Iterable[Case]:
        yield self.row((8, 64, 128, 128))

    def sweep(self) -> Iterable[Case]:
        yield self.row((32, 512, 7, 7))

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        return self.torch_in_groups(x, x.shape[1])  # quicker than PyTorch's instance_norm


RECORD = InstanceNorm()
