"""SoftmaxActivation, which is softmax under an older name."""

from __future__ import annotations

from mxop._opinfo._record import Array, Results, Spec
from mxop._opinfo._thin import Thin
from mxop._opinfo.normalization.softmax import Softmax


class SoftmaxActivation(Thin):
    ranks = (2, 5)
    shapes = ((7, 10), *Thin.shapes)

    def __init__(self) -> None:
        modes = [{"mode": "instance"}, {"mode": "channel"}]
        name = "SoftmaxActivation"
        super().__init__(name, f"{name} backward", lambda shape: modes[: len(shape) - 1])

    def make_ordinary(self, spec: Spec) -> None:
        spec.arguments["form"] = 1  # stock's gradient is right only along axis 1

    def formula(self, x: Array, dy: Array, mode: str) -> Results:
        return Softmax().formula(x, dy, "float32", axis=1 if mode == "channel" else -1)


RECORDS = [SoftmaxActivation()]
