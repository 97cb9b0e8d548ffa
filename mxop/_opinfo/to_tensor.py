from __future__ import annotations

from typing import Iterable

from mxop._cli.bench.cases import Case
from mxop._opinfo._record import (
    Array,
    Forward,
    Record,
)


class ToTensor(Record):
    stock: str | None = "image.to_tensor"
    checked_shape = (2, 64, 64, 3)
    inference_passes = 5  # it reads a byte and writes four

    def checked_output(self, x: Array) -> Array:
        return x.transpose(0, 3, 1, 2) / 255

    def sweep(self) -> Iterable[Case]:
        yield self.row((224, 224, 3), "uint8", train=False, against_torch=False)
        yield self.row((64, 224, 224, 3), "uint8", train=False)

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        return lambda: x.movedim(-1, -3).contiguous().float().div_(255), []


RECORD = ToTensor()
