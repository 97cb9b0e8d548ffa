from __future__ import annotations

from mxop._cli.bench.cases import Case
from mxop._opinfo._record import (
    Array,
    Forward,
    Reduction,
)


class Norm(Reduction):
    stock = "norm"
    checked_arguments = (("axis", 1),)

    def checked_output(self, x: Array) -> Array:
        return (x * x).sum(1) ** 0.5

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        import torch

        return lambda: torch.linalg.vector_norm(x, dim=case.arguments["axis"]), [x]


RECORD = Norm()
