"""Runs each operator on ordinary and on hard data, and measures its error against float64."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any, Iterator

import mxnet as mx
import numpy as np

from mxop._clip import clip_global_norm
from mxop._operators import EXPLICIT_NAMES, STOCK_NAMES
from mxop._opinfo import RECORDS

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
    def __init__(self, explicit_name: str) -> None:
        self.explicit_name, self.name = explicit_name, STOCK_NAMES.get(explicit_name, explicit_name)
        self.record = RECORDS[explicit_name.partition("_")[2]]
        self.formula = self.record.checked_output

    def error(self, ours: bool, data: Data) -> float:
        record, arguments = self.record, dict(self.record.checked_arguments)
        function = getattr(mx.nd, self.explicit_name) if ours else record.stock_function(mx.nd)
        x = data.draw(record.checked_shape, seed=0) * record.gain
        parameters = record.unit_parameters(x.shape, data.dtype, arguments, np.ones)
        given = _array(x)
        given.attach_grad()
        with mx.autograd.record():
            y = function(given, *map(_array, parameters.values()), **arguments)
        outputs = y if isinstance(y, list) else [y]
        y = np.stack([output.asnumpy() for output in outputs])
        dy = Data(y.dtype.name, 0, 1).draw(y.shape, seed=1)
        mx.autograd.backward(outputs, list(map(_array, dy)))
        x = x.astype(float)
        of_y = _relative_error(y, self.formula(x))
        return float(np.max([of_y, self._gradient_error(x, dy, given.grad.asnumpy(), data)]))

    def _gradient_error(self, x: Array, dy: Array, dx: Array, data: Data) -> float:
        """Compares slopes in a few directions with the formula's finite differences."""
        steps = [
            Data("float64", 0, data.spread * 1e-4).draw(x.shape, seed) for seed in range(2, 10)
        ]
        slopes = [np.sum((self.formula(x + s) - self.formula(x - s)) * dy) / 2 for s in steps]
        return _relative_error(np.array([np.sum(dx * step) for step in steps]), np.array(slopes))


class Clipping:
    name = "clip_global_norm"

    @staticmethod
    def error(ours: bool, data: Data) -> float:
        values = np.stack([data.draw((2, 3, 64, 64), seed) for seed in range(3)])
        arrays = list(map(_array, values))
        (clip_global_norm if ours else mx.gluon.utils.clip_global_norm)(arrays, 10)
        expected = values.astype(float) * 10 / np.linalg.norm(values.astype(float))
        return _relative_error(np.stack([array.asnumpy() for array in arrays]), expected)


def _array(values: Array) -> Any:
    return mx.nd.array(values, dtype=values.dtype)


def _relative_error(actual: Array, expected: Array) -> float:
    return float(abs(actual - expected).max() / abs(expected).max())


CHECKS: list[Operator | Clipping] = [*map(Operator, sorted(EXPLICIT_NAMES)), Clipping()]


@dataclass(frozen=True)
class Outcome:
    operator: str
    data: Data
    device: str
    error: float
    refusal: str = ""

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
                error, refusal = np.nan, ""
                try:
                    with device, np.errstate(all="ignore"):
                        error = check.error(ours, data)
                except mx.MXNetError as failure:
                    refusal = str(failure).strip().splitlines()[-1]
                with contextlib.suppress(mx.MXNetError):  # or a failure would surface again later
                    mx.nd.waitall()
                yield Outcome(check.name, data, str(device), error, refusal)
