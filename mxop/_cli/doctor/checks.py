"""Runs each operator on ordinary and on hard data, and measures its error against float64."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any, Iterator

import mxnet as mx
import numpy as np

from mxop._clip import clip_global_norm
from mxop._library import is_replaced, rounds_products
from mxop._opinfo import RECORDS
from mxop._opinfo._accuracy import widen
from mxop._opinfo._expected import clipped
from mxop._opinfo._record import Record, both_passes
from mxop._status import status

# Relative to the size of the results. float32's leaves room for cuDNN.
TOLERANCES = {"float16": 2e-3, "float32": 1e-4}
OF_ROUNDED_PRODUCTS = 2e-2  # under MXOP_PRECISION=bfloat16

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
        return self.record.has_explicit_name or any(map(is_replaced, self.record.replaces))

    def error(self, ours: bool, data: Data) -> float:
        with mx.np_shape(self.record.needs_numpy_shapes):
            if not (ours and self.record.has_explicit_name):
                return self._error(ours, False, data)
            is_taken = any(map(is_replaced, self.record.replaces))
            return float(np.max([self._error(ours, name, data) for name in {True, not is_taken}]))

    def _error(self, ours: bool, explicit: bool, data: Data) -> float:
        record = self.record
        function = getattr(mx.nd, self.explicit_name) if explicit else record.stock_function(mx.nd)
        x = record.in_domain(data.draw(record.checked_shape, seed=0)) * record.gain
        given, dy, arguments = record.spec(x, data.dtype, **dict(record.checked_arguments)).values()
        values = {name: each.astype(dtype) for name, (each, dtype) in given.items()}
        heads = Data(dy[1], 0, 1).draw(dy[0].shape, seed=1)
        exact = {name: widen(each) for name, each in values.items()}
        expected = record.expected(exact, widen(heads), True, arguments, dy[1])

        inputs = {name: _array(each) for name, each in values.items()}
        learned = [name for name in record.learned if name in inputs]
        for name in learned:
            inputs[name].attach_grad()
        before = status()["ran"]
        with mx.autograd.record() if record.learned else contextlib.nullcontext():
            y = function(*inputs.values(), **arguments)
        results = dict(zip(record.visible_outputs, y if isinstance(y, list) else [y]))
        if record.learned:
            stack = heads if record.heads > 1 else [heads]
            mx.autograd.backward(list(results.values()), list(map(_array, stack)))
            results.update({f"d{name}": inputs[name].grad for name in learned})
        if ours:
            shapes, after = {name: each.shape for name, each in values.items()}, status()["ran"]
            serves = record.serves(shapes, data.dtype, dict.fromkeys(learned, "write"))
            names = both_passes(self.explicit_name) if explicit else record.counted
            for counted, is_served in zip(names[: 1 + bool(learned)], serves):
                is_ours = counted and is_served and (explicit or is_replaced(counted.split()[0]))
                if is_ours and after.get(str(counted)) == before.get(str(counted)):
                    raise mx.MXNetError(f"mxop did not serve {counted}")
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


class Graph:
    """A small hybridized network, which is fused differently for training and prediction."""

    def __init__(self, trains: bool) -> None:
        self.name, self.trains = f"a graph in {'training' if trains else 'prediction'}", trains

    def applies(self, data: Data, device: Any) -> bool:
        return data == DATA[0] and device == mx.cpu()

    def is_in_use(self) -> bool:
        return True

    def error(self, ours: bool, data: Data) -> float:
        """Against the same in float64 and call by call, where nothing is fused."""

        def network(F: Any, x: Any, weight: Any, *statistics: Any) -> Any:
            y = F.Convolution(x, weight, kernel=(3, 3), pad=(1, 1), num_filter=16, no_bias=True)
            y = F.relu(F.BatchNorm(y, *statistics, fix_gamma=False) + x)
            return y * F.sigmoid(y)

        shapes = [(2, 16, 9, 9), (16, 16, 3, 3), *[(16,)] * 4]
        values = [abs(data.draw(shape, seed)) + 0.5 for seed, shape in enumerate(shapes)]
        graph = mx.nd.CachedOp(network(mx.sym, *map(mx.sym.var, "xwabcd")))
        with mx.autograd.pause(train_mode=self.trains):
            expected = network(mx.nd, *(_array(widen(each)) for each in values))
            return _relative_error(graph(*map(_array, values)).asnumpy(), expected.asnumpy())


CHECKS: list[Operator | Clipping | Graph] = [*map(Operator, RECORDS.values()), Clipping()]
CHECKS += map(Graph, [True, False])


@dataclass(frozen=True)
class Outcome:
    operator: str
    data: Data
    device: str
    error: float
    tolerance: float
    refusal: str = ""

    @property
    def subject(self) -> tuple[str, Data, str]:
        return self.operator, self.data, self.device

    @property
    def right(self) -> bool:
        return not self.refusal and self.error <= self.tolerance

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
                multiplies = isinstance(check, Graph) or (
                    isinstance(check, Operator) and check.record.family == "layers"
                )
                rounds = ours and multiplies and rounds_products()
                tolerance = OF_ROUNDED_PRODUCTS if rounds else TOLERANCES[data.dtype]
                yield Outcome(check.name, data, str(device), error, tolerance, refusal)
