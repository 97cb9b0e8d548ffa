from __future__ import annotations

from typing import Any, Iterable, Iterator

import numpy as np

from mxop._opinfo._accuracy import LARGEST, compute_dtype
from mxop._opinfo._case import Case
from mxop._opinfo._expected import Expected
from mxop._opinfo._record import (
    LONG_ROWS,
    Array,
    Shape,
    Spec,
    Table,
    both_passes,
)
from mxop._opinfo.normalization.softmax import Softmax


class LogSoftmax(Softmax):
    stock = "log_softmax"
    counted = both_passes("log_softmax")
    checked_shape = LONG_ROWS
    samples: Table = Softmax.samples[:2]
    threaded: Table = Softmax.threaded[:1]
    streamed: Table = (((3001, 1008), "float32", {}),)
    lean: Table = ()
    bad_calls: Table = (
        *Softmax.bad_calls[:3],
        ({}, {"use_length": True}, "only softmax takes lengths"),
    )

    def forward(self, d: Array) -> Expected:
        log_sum = np.log(np.exp(d).sum(-1, keepdims=True))
        return Expected(d - log_sum, 1 + abs(d) + log_sum)

    def backward(
        self, y: Array, y_error: Array, dy: Array, smallest: float
    ) -> tuple[Expected, Array]:
        total, size = (part.sum(-1, keepdims=True) for part in (dy, abs(dy)))
        share = np.exp(y)
        share_error = np.where(share == 0, 0, np.exp(y + y_error) - share) + smallest
        dx = Expected(dy - share * total, abs(dy) + share * size)
        return dx, share_error * abs(total) + smallest

    def choices(self, shape: Shape) -> dict[str, Any]:
        return {**super().choices(shape), "use_length": [False]}

    def unpromised(self, spec: Spec, part: str) -> Iterator[str]:
        count = spec.x.shape[spec.arguments["axis"]]
        if float(spec.dy.size) * count > LARGEST[compute_dtype(spec.dy.dtype)] / 8:
            yield "x"  # the sum of dy may overflow

    def cases(self) -> Iterator[Spec]:
        yield from self.unmasked_cases()
        yield self.spec(np.zeros((1, 4096)), "float16", known=np.full((1, 4096), -8.318))
        yield self.spec([[0, -np.inf, 0, -1e30]], known=[[-0.693, -np.inf, -0.693, -1e30]])

    def table(self) -> Iterable[Case]:
        yield self.row((1024, 8000), axis=1)

    def sweep(self) -> Iterable[Case]:
        yield self.row((100_000, 10), axis=1)  # ten classes
        yield self.row((32, 250_000), axis=1)  # a large vocabulary
        yield self.row((1024, 1001), "float64", axis=1)


RECORDS = [LogSoftmax()]
