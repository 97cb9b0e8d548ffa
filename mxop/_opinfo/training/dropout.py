"""Dropout, where it drops nothing. Its random masks are compared with stock's in their own test."""

from __future__ import annotations

from typing import Iterable, Iterator

from mxop._opinfo._case import Case
from mxop._opinfo._expected import Expected
from mxop._opinfo._record import Array, Results, Spec
from mxop._opinfo._thin import Thin


class Dropout(Thin):
    def formula(self, x: Array, dy: Array, p: float) -> Results:
        return {"y": Expected(x, 0), "dx": Expected(dy, 0)}

    def cases(self) -> Iterator[Spec]:
        yield self.spec((3, 5, 7))
        yield self.spec((3, 5, 7), train=False, p=0.5)

    def table(self) -> Iterable[Case]:
        yield self.row(self.timed_shape, against_torch=False, p=0.1)


RECORDS = [Dropout("Dropout", "Dropout backward", lambda _: [{"p": 0}])]
