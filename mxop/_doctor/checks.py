"""Runs each operator on ordinary and on hard data, and measures its error against float64."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator

import mxnet as mx
import numpy as np

from mxop._clip import clip_global_norm
from mxop._operators import FUSED_NAME, STOCK_NAMES

SHAPE, IMAGE_SHAPE = (2, 3, 64, 64), (2, 64, 64, 3)
LONG_ROWS = (2, 12_288)
IMAGE_ARGUMENTS = {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.4)}
EPS = 1e-5
TEMPERATURE = 300  # the widest spread in DATA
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


@dataclass(frozen=True)
class Operator:
    explicit_name: str
    formula: Callable[[Array], Array]  # with a gamma and a beta of ones
    arguments: dict[str, Any] = field(default_factory=dict)
    parameters: tuple[int, ...] = ()  # the length of each
    shape: tuple[int, ...] = SHAPE
    gain: float = 1  # of the data, so that the result fits float16

    @property
    def name(self) -> str:
        return STOCK_NAMES.get(self.explicit_name, self.explicit_name)

    def function(self, ours: bool) -> Any:
        if ours:
            return getattr(mx.nd, self.explicit_name)
        if self.explicit_name == FUSED_NAME:
            return lambda x, **named: mx.nd.image.normalize(mx.nd.image.to_tensor(x), **named)
        in_image = self.name.partition("_image_")[2]
        return getattr(mx.nd.image, in_image) if in_image else getattr(mx.nd, self.name)

    def error(self, ours: bool, data: Data) -> float:
        x = data.draw(self.shape, seed=0) * self.gain
        dtype = "float32" if self.name == "BatchNorm" else data.dtype
        parameters = [_array(np.ones(length, dtype)) for length in self.parameters]
        given = _array(x)
        given.attach_grad()
        with mx.autograd.record():
            y = self.function(ours)(given, *parameters, **self.arguments)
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
        values = np.stack([data.draw(SHAPE, seed) for seed in range(3)])
        arrays = list(map(_array, values))
        (clip_global_norm if ours else mx.gluon.utils.clip_global_norm)(arrays, 10)
        expected = values.astype(float) * 10 / np.linalg.norm(values.astype(float))
        return _relative_error(np.stack([array.asnumpy() for array in arrays]), expected)


def _array(values: Array) -> Any:
    return mx.nd.array(values, dtype=values.dtype)


def _relative_error(actual: Array, expected: Array) -> float:
    return float(abs(actual - expected).max() / abs(expected).max())


def _unit_length(x: Array) -> Array:
    return x / np.sqrt((x * x).sum((1, 2, 3), keepdims=True))


def _standardized(x: Array, axes: tuple[int, ...]) -> Array:
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + EPS) + 1


def _log_softmax(x: Array) -> Array:
    shifted = (x - x.max(-1, keepdims=True)) / TEMPERATURE
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _moments(x: Array) -> Array:
    return np.stack([x.mean(1), x.var(1)])


def _normalized(x: Array) -> Array:
    mean, std = (np.reshape(values, (3, 1, 1)) for values in IMAGE_ARGUMENTS.values())
    return (x - mean) / std


def _as_tensor(x: Array) -> Array:
    return x.transpose(0, 3, 1, 2) / 255


def _norm(name: str, axes: tuple[int, ...], *parameters: int, **arguments: Any) -> Operator:
    formula = functools.partial(_standardized, axes=axes)
    return Operator(name, formula, {"eps": EPS, **arguments}, parameters)


CHECKS: list[Operator | Clipping] = [
    Operator("mxop_l2_normalization", _unit_length),
    _norm("mxop_batch_norm", (0, 2, 3), 3, 3, 3, 3),
    _norm("mxop_layer_norm", (3,), 64, 64),
    _norm("mxop_instance_norm", (2, 3), 3, 3),
    _norm("mxop_group_norm", (1, 2, 3), 1, 1),
    Operator("mxop_normalize", _normalized, IMAGE_ARGUMENTS),
    Operator("mxop_to_tensor", _as_tensor, shape=IMAGE_SHAPE),
    Operator(FUSED_NAME, lambda x: _normalized(_as_tensor(x)), IMAGE_ARGUMENTS, shape=IMAGE_SHAPE),
    Operator("mxop_softmax", lambda x: np.exp(_log_softmax(x)), {"temperature": TEMPERATURE}),
    Operator("mxop_log_softmax", _log_softmax, {"temperature": TEMPERATURE}, shape=LONG_ROWS),
    Operator("mxop_norm", lambda x: np.linalg.norm(x, axis=1), {"axis": 1}, shape=LONG_ROWS),
    Operator("mxop_moments", _moments, {"axes": 1}, shape=LONG_ROWS, gain=0.5),
    Clipping(),
]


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
