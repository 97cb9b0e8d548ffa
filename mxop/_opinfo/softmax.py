from __future__ import annotations

import math
from typing import Iterable

from mxop._cli.bench.cases import Case
from mxop._opinfo._record import (
    Array,
    Forward,
    Record,
)

TEMPERATURE = 300  # the widest spread in the doctor's data


class Softmax(Record):
    stock = "softmax"
    checked_arguments = (("temperature", TEMPERATURE),)
    family = "reductions"
    detail = "axis {axis}"

    def checked_output(self, x: Array) -> Array:
        terms = math.e ** ((x - x.max(-1, keepdims=True)) / TEMPERATURE)
        return terms / terms.sum(-1, keepdims=True)

    def table(self) -> Iterable[Case]:
        yield self.row((8, 21, 128, 128), axis=1)

    def sweep(self) -> Iterable[Case]:
        for dtype in "float32", "float16":
            yield self.row((32, 8, 128, 128), dtype, axis=-1)  # attention
        yield self.row((512, 3, 49, 49), axis=-1)
        yield self.row((4096, 1024), axis=0)

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        function = getattr(x, self.name)
        return lambda: function(case.arguments["axis"]), [x]


RECORD = Softmax()
