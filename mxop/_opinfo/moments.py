from __future__ import annotations

from mxop._cli.bench.cases import Case
from mxop._opinfo._record import (
    Array,
    Forward,
    Reduction,
)


class Moments(Reduction):
    stock = "moments"
    axes = "axes"
    checked_arguments = (("axes", 1),)
    gain = 0.5
    detail = "axis {axes}"

    def checked_output(self, x: Array) -> Array:
        import numpy as np

        return np.stack([x.mean(1), x.var(1)])

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        import torch

        return lambda: torch.var_mean(x, case.arguments["axes"], correction=0), [x]


RECORD = Moments()
