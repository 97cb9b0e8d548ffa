"""Runs each operator on ordinary and on hard data, and measures its error against float64."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any, Iterator

import mxnet as mx
import numpy as np

from mxop._clip import clip_global_norm
from mxop._library import is_replaced
from mxop._opinfo import RECORDS
from mxop._opinfo._accuracy import widen
from mxop._opinfo._expected import clipped
from mxop._opinfo._record import Record

# Relative to the size of the results. float32's leaves room for cuDNN.
TOLERANCES = {"float16": 2e-3, "float32": 1e-4}

Array = Any


@dataclass(frozen=True)
class Data:
    dtype: str
    mean: float
    spread: float

    def __str__(self) -> str:
        return f"{self.dtype} {self.mean:g} +- {self.spread:g}"

    def draw(self, shape: tuple[int, ...], seed: int) -> Array:
        return np.random.default_rng(seed).normal(self.mean, self.spread, shape).astype(self.dtype)


DATA = [Data("float32", 0, 1), Data("float32", 10_000, 1), Data("float16", 0, 300)]


class Operator:
    def __init__(self, record: Record) -> None:
        self.record, self.explicit_name = record, f"mxop_{record.name}"
        # Several records may share one of stock's names, but none that has an explicit one.
        self.name = (
            (record.counted[0] or self.explicit_name) if record.has_explicit_name else record.name
        )

    def applies(self, data: Data, device: Any) -> bool:
        return data.dtype in self.record.dtypes and (self.record.on_gpus or device == mx.cpu())

    def is_in_use(self) -> bool:
        return self.record.has_explicit_name or all(map(is_replaced, self.record.replaces))

    def error(self, ours: bool, data: Data) -> float:
        with mx.np_shape(self.record.needs_numpy_shapes):
            return self._error(ours and self.record.has_explicit_name, data)

    def _error(self, explicit: bool, data: Data) -> float:
        record = self.record
        function = getattr(mx.nd, self.explicit_name) if explicit else record.stock_function(mx.nd)
        x = record.in_domain(data.draw(record.checked_shape, seed=0)) * record.gain
        given, dy, arguments = record.spec(x, data.dtype, **dict(record.checked_arguments)).values()
        values = {name: each.astype(dtype) for name, (each, dtype) in given.items()}
        heads = Data(dy[1], 0, 1).draw(dy[0].shape, seed=1)
        exact = {name: widen(each) for name, each in values.items()}
        expected = record.expected(exact, widen(heads), True, arguments, dy[1])

        inputs = list(map(_array, values.values()))
        inputs[0].attach_grad()
        with mx.autograd.record() if record.learned else contextlib.nullcontext():
            y = function(*inputs, **arguments)
        results = dict(zip(record.visible_outputs, y if isinstance(y, list) else [y]))
        if record.learned:
            stack = heads if record.heads > 1 else [heads]
            mx.autograd.backward(list(results.values()), list(map(_array, stack)))
            results["dx"] = inputs[0].grad
        errors = [_relative_error(a.asnumpy(), expected[name].value) for name, a in results.items()]
        return float(np.max(errors))


class Clipping:
    name = "clip_global_norm"

    def applies(self, data: Data, device: Any) -> bool:
        return True

    def is_in_use(self) -> bool:
        return True

    def error(self, ours: bool, data: Data) -> float:
        values = [data.draw((2, 3, 64, 64), seed) for seed in range(3)]
        arrays = list(map(_array, values))
        (clip_global_norm if ours else mx.gluon.utils.clip_global_norm)(arrays, 10)
        expected = np.stack([each.value for each in clipped(list(map(widen, values)), 10)[1]])
        return _relative_error(np.stack([array.asnumpy() for array in arrays]), expected)


def _array(values: Array) -> Any:
    return mx.nd.array(values, dtype=values.dtype)


def _relative_error(actual: Array, expected: Array) -> float:
    return float(abs(actual - expected).max() / (abs(expected).max() or 1))


CHECKS: list[Operator | Clipping] = [*map(Operator, RECORDS.values()), Clipping()]


@dataclass(frozen=True)
class Outcome:
    operator: str
    data: Data
    device: str
    error: float
    refusal: str = ""

    @property
    def subject(self) -> tuple[str, Data, str]:
        return self.operator, self.data, self.device

    @property
    def right(self) -> bool:
        return not self.refusal and self.error <= TOLERANCES[self.data.dtype]

    def __str__(self) -> str:
        return (
            "refused" if self.refusal else f"{'ok' if self.right else 'WRONG':5} {self.error:.0e}"
        )


def run_all(devices: list[Any], ours: bool) -> Iterator[Outcome]:
    """Stock's operators can be checked only before mxop is loaded."""
    for device in devices:
        for check in CHECKS:
            for data in DATA:
                if not check.applies(data, device) or (ours and not check.is_in_use()):
                    continue
                error, refusal = np.nan, ""
                try:
                    with device, np.errstate(all="ignore"):
                        error = check.error(ours, data)
                except mx.MXNetError as failure:
                    refusal = str(failure).strip().splitlines()[-1]
                with contextlib.suppress(mx.MXNetError):  # or a failure would surface again later
                    mx.nd.waitall()
                yield Outcome(check.name, data, str(device), error, refusal)
