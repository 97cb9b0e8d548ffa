"""What the operators share that normalize parts of one sample."""

from __future__ import annotations

import math
from typing import Any, Callable, Iterator

import numpy as np

from mxop._opinfo._accuracy import LARGEST, compute_dtype
from mxop._opinfo._data import (
    EPS_SPELLINGS,
    SQUARES_OUT_OF_RANGE,
    UNCLEAR_EPS,
    named,
    normal,
    scaled_at,
)
from mxop._opinfo._expected import Expected, exact, parameter_gradients
from mxop._opinfo._record import (
    Arguments,
    Array,
    Forward,
    Inputs,
    Record,
    Results,
    Rng,
    Shape,
    Spec,
    Table,
)

# For those that normalize whole channels, with a number of groups.
GROUPED_SHAPES = [
    ((1, 1, 1), 1),
    ((700, 6, 1), 6),
    ((700, 6, 2), 3),
    ((3, 1100, 3), 1100),
    ((3, 8, 7, 7), 4),
    ((2, 6, 3, 4, 5), 2),
    ((1, 4, 150, 201), 1),
]


def normalized(
    x: Array, dy: Array, gamma: Array, beta: Array, eps: float, parameter_axis: int
) -> Results:
    """Normalizes along the last of three axes. gamma runs along one of them."""
    count, others = x.shape[-1], tuple({0, 1, 2} - {parameter_axis})
    gamma, beta = (
        np.reshape(values, (-1, *[1] * (2 - parameter_axis))) for values in (gamma, beta)
    )

    def mean_of(values: Array) -> Array:
        return np.ascontiguousarray(values).sum(-1, keepdims=True) / max(count, 1)

    mean = mean_of(x)
    centered = x - mean
    centered -= mean_of(centered)  # what rounding the mean left over
    spread = np.sqrt(mean_of(centered**2))
    std = np.sqrt(spread**2 + eps) if count else spread
    invstd = np.where(std == 0, 0, 1 / std)
    unit = centered * invstd
    unit_scale = abs(unit) + spread * invstd
    weighted = dy * gamma
    dx = weighted - mean_of(weighted) - unit * mean_of(weighted * unit)
    size = abs(weighted)
    dx_scale = size + mean_of(size) + unit_scale * mean_of(size * unit_scale)
    return {
        "y": Expected(unit * gamma + beta, unit_scale * abs(gamma) + abs(beta)),
        "mean": Expected(mean, abs(mean) + spread),
        "std": exact(std),
        "dx": Expected(dx * invstd, dx_scale * invstd),
        **dict(zip(["dgamma", "dbeta"], parameter_gradients(dy, unit, unit_scale, others))),
    }


def rearranged(results: Results, full_size: Any, moments: Any) -> Results:
    changes = {"y": full_size, "dx": full_size, "mean": moments, "std": moments}
    return {
        name: Expected(*map(changes[name], expected)) if name in changes else expected
        for name, expected in results.items()
    }


def normalized_in_groups(
    x: Array, dy: Array, gamma: Array, beta: Array, num_groups: int, eps: float
) -> Results:
    if len(gamma) != num_groups:
        return _with_parameters_by_channel(x, dy, gamma, beta, num_groups, eps)
    groups = (len(x), num_groups, math.prod(x.shape[1:]) // max(num_groups, 1))
    results = normalized(x.reshape(groups), dy.reshape(groups), gamma, beta, eps, 1)
    return rearranged(results, lambda full: full.reshape(x.shape), lambda part: part[..., 0])


def _with_parameters_by_channel(
    x: Array, dy: Array, gamma: Array, beta: Array, num_groups: int, eps: float
) -> Results:
    """Normalizes with no parameters, and applies them and the chain rule around that."""
    others, ones = (0, *range(2, x.ndim)), np.ones(num_groups, x.dtype)
    gamma, beta = (np.reshape(values, (-1, *[1] * (x.ndim - 2))) for values in (gamma, beta))
    results = normalized_in_groups(x, dy * gamma, ones, 0 * ones, num_groups, eps)
    unit, unit_scale = results["y"]
    return {
        **results,
        "y": Expected(unit * gamma + beta, unit_scale * abs(gamma) + abs(beta)),
        **dict(zip(["dgamma", "dbeta"], parameter_gradients(dy, unit, unit_scale, others))),
    }


def _alternating(low: float, high: float, length: int) -> Callable[[Rng], Array]:
    return named(f"{low}, {high} {length}", lambda _: np.resize([low, high], (1, 1, length)))


class SampleNorm(Record):
    has_explicit_name = on_gpus = True
    checked_arguments = (("eps", 1e-5),)
    ranks = (3, 5)
    learned = ("x", "gamma", "beta")
    outputs: Table = ("y", "mean", "std")
    spellings: Table = (EPS_SPELLINGS,)
    unclear: Table = UNCLEAR_EPS

    def spans_gammas(self, arguments: Arguments) -> bool:
        """Whether the elements of one normalized part have different gammas."""
        return False

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        length = self.parameter_length(shape, arguments)
        return {
            name: (arguments.pop(name, rng.uniform(-2, 2, length)), dtype)
            for name in ("gamma", "beta")
        }

    def extreme_parameters(
        self, shape: Shape, dtype: str, arguments: Arguments
    ) -> dict[str, tuple[int, str]]:
        length = self.parameter_length(shape, dict(arguments))
        return dict.fromkeys(["gamma", "beta"], (length, dtype))

    def unpromised(self, spec: Spec, part: str) -> Iterator[str]:
        x, dy = spec.x, spec.dy
        terms = dy.size, dy.size * min(x.size, 1)
        if spec.dtype == "float64" and not all(1e-295 < term < 1e300 for term in terms):
            yield from ("gamma", "beta")
        may_overflow = dy.size > LARGEST[compute_dtype(spec.dtype)] / 1e4
        if self.spans_gammas(spec.arguments) and dy.poison and (part != "ordinary" or may_overflow):
            yield "gamma"
        if x.poison and may_overflow:
            yield "beta"

    def hard_cases(self, **arguments: Any) -> Iterator[Spec]:
        yield self.spec(normal(1e4, 1, (3, 40, 300)), **arguments)
        yield self.spec(normal(0, 1, (3, 4, 5)), eps=0.5, **arguments)
        yield self.spec(normal(1234.567, 0, (3, 4, 5)), eps=0, **arguments)
        for dtype, size in SQUARES_OUT_OF_RANGE:
            yield self.spec(scaled_at((3, 20, 35), 1, size), dtype, eps=0, **arguments)
        # gamma / std underflows to zero, but neither y nor dx does.
        least = np.full(self.parameter_length((3, 4, 5), dict(arguments)), 1e-300)
        parameters = {"gamma": least, "beta": 0 * least, **arguments}
        yield self.spec(
            normal(0, 1e30, (3, 4, 5)), "float64", normal(0, 1e40, (3, 4, 5)), **parameters
        )
        for poison in np.nan, np.inf:  # which stays in its row
            yield self.spec(scaled_at((3, 4, 40), (1, 2, 3), poison), **arguments)

    def cases_that_stock_gets_wrong(self) -> Iterator[Spec]:
        for dtype, low, high, length in [
            ("float16", -300, 300, 2),
            ("float16", -5, 5, 8192),
            ("float32", 9999, 10_001, 100_000),
            ("float32", -3e38, 3e38, 2),
        ]:
            ones = np.ones(self.parameter_length((1, 1, length), {}))
            x, y = _alternating(low, high, length), np.resize([-1, 1], (1, 1, length))
            yield self.spec(x, dtype, known=y, eps=1e-5, gamma=ones, beta=0 * ones)

    @staticmethod
    def torch_in_groups(x: Array, groups: int) -> tuple[Forward, list[Array]]:
        from torch.nn import functional

        gamma, beta = (x.new_ones(x.shape[1]) for _ in range(2))
        return lambda: functional.group_norm(x, groups, gamma, beta), [x, gamma, beta]

    def parameter_length(self, shape: Shape, arguments: Arguments) -> int:
        raise NotImplementedError
