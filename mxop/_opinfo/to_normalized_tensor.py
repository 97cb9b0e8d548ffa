from __future__ import annotations

import dataclasses
from typing import Any, Iterable

from mxop._cli.bench.cases import Case
from mxop._opinfo._record import (
    Array,
    Forward,
)
from mxop._opinfo.normalize import MEAN_AND_STD, normalized, torch_mean_and_std
from mxop._opinfo.to_tensor import ToTensor


class ToNormalizedTensor(ToTensor):
    stock = None
    checked_arguments = timed_arguments = MEAN_AND_STD

    def stock_function(self, api: Any) -> Any:
        def both(x: Array, out: Array = None, **arguments: object) -> Array:
            return api.image.normalize(api.image.to_tensor(x, out=out), out=out, **arguments)

        return both

    def checked_output(self, x: Array) -> Array:
        return normalized(super().checked_output(x))

    def sweep(self) -> Iterable[Case]:
        for case in super().sweep():
            yield dataclasses.replace(case, operator="to_tensor_then_normalize")
            yield dataclasses.replace(case, explicit=True)

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        to_tensor, leaves = super().torch_forward(case, x)
        mean, std = torch_mean_and_std("float32")
        return lambda: to_tensor().sub_(mean).div_(std), leaves


RECORD = ToNormalizedTensor()
