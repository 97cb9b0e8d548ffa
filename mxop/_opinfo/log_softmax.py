from __future__ import annotations

from typing import Iterable

from mxop._cli.bench.cases import Case
from mxop._opinfo._record import (
    LONG_ROWS,
    Array,
)
from mxop._opinfo.softmax import Softmax


class LogSoftmax(Softmax):
    stock = "log_softmax"
    checked_shape = LONG_ROWS

    def checked_output(self, x: Array) -> Array:
        import numpy as np

        return np.log(super().checked_output(x))

    def table(self) -> Iterable[Case]:
        yield self.row((1024, 8000), axis=1)

    def sweep(self) -> Iterable[Case]:
        yield self.row((100_000, 10), axis=1)  # ten classes
        yield self.row((32, 250_000), axis=1)  # a large vocabulary
        yield self.row((1024, 1001), "float64", axis=1)


RECORD = LogSoftmax()
