"""Data that the records share. What is random is a named function of a generator."""

from __future__ import annotations

from typing import Any, Callable, Iterator

import numpy as np

from mxop._opinfo._record import (
    Array,
    Rng,
    Shape,
)

SQUARES_OUT_OF_RANGE = [
    ("float32", 1e25),
    ("float32", 1e37),
    ("float32", 1e-30),
    ("float64", 1e300),
    ("float64", 1e-300),
]

# The three rows of test_huge.py, and the same after a normalization with parameters of 1.
HUGE_ROWS = np.array([1, 2, 6])
HUGE_ROWS_NORMALIZED = 1 + (HUGE_ROWS - 3) / (14 / 3) ** 0.5

TOKENS = (8, 128, 1024)  # a batch of a small Transformer, for the benchmark

# Ways to write an argument.
TWO = [2, 2.0, "2", "2.", "2e0", np.float16(2), np.float32(2), np.int64(2), np.array(2.0)]
WHOLE_TWO = [2, "2", " 2", np.int8(2), np.int64(2), np.array(2)]
AXIS_SPELLINGS = ("axis", 2, [*WHOLE_TWO, -2, np.int32(-2)])
EPS_SPELLINGS = ("eps", 2, TWO)
UNCLEAR_EPS = [
    ("eps", "x", "expect (float|double)"),
    ("eps", (1, 2), "expect (float|double)"),
    ("eps", "", "value=''"),
    ("eps", "1,5", "trailing characters"),
]
EPS_CHOICES = [1e-5, 1e-10, 0.5, 0]


def flag_spellings(*names: Any) -> Iterator[Any]:
    for name in names:
        yield name, True, [True, 1, "1", "true", "True", "TRUE", np.True_]
        yield name, False, [False, 0, "0", "false", "False", np.False_]


def named(name: str, make: Callable[[Rng], Array]) -> Callable[[Rng], Array]:
    make.__name__ = name
    return make


def normal(mean: Array, spread: float, shape: Shape) -> Callable[[Rng], Array]:
    return named(f"{mean}+-{spread} {shape}", lambda rng: rng.normal(mean, spread, shape))


def uniform(low: float, high: float, shape: Shape) -> Callable[[Rng], Array]:
    return named(f"{low}..{high} {shape}", lambda rng: rng.uniform(low, high, shape))


def scaled_at(shape: Shape, index: Any, factor: float) -> Callable[[Rng], Array]:
    def make(rng: Rng) -> Array:
        x = rng.normal(size=shape)
        x[index] *= factor
        return x

    return named(f"part times {factor} {shape}", make)


def outlier_at_each_position(rng: Rng) -> Array:
    """One of these lands on each element that the first estimate of the mean is made from."""
    return rng.normal(size=(2000, 2000)) + 1e6 * np.eye(2000)


def extreme_gradients() -> Iterator[tuple[Array, str, Array]]:
    """Yields x, a dtype, and a dy at either end of its range, whose products with x leave it."""
    for dtype, x_size, dy_size in [
        ("float32", 1e-8, 1e-44),
        ("float32", 1e-8, 1e-38),
        ("float32", 1e3, 3e38),
        ("float32", 1, 1e25),
        ("float32", 1e-8, 1e20),
        ("float32", 1e6, 1e30),
        ("float32", 1e-9, 1e23),  # dx is in range, and the slope is not
        # dx is normal, but the slope along x, about dy / x^2, is denormal or less.
        ("float32", 1e3, 1e-34),
        ("float32", 1e15, 1e-20),
        ("float32", 1e18, 1e-19),
        ("float32", 1e30, 1),
        ("float64", 1e-60, 1e-290),
        ("float64", 1e3, 1.7e308),
    ]:
        # These sum to zero, or nearly leave the range when their mean is taken away.
        signs = [1, -1, 1, -1] if dy_size < 1 else [1, -1, -0.9, 0]
        yield x_size * np.array([[[1, -2, 3, 1]]]), dtype, dy_size * np.array([[signs]])


def launch_shapes_by_axis(width: int, lanes: int) -> Iterator[Shape]:
    """For a GPU. Here and below, the long ones are just long enough to be split."""
    yield from [(3, 2, width), (5, width, 1), (3, 2, width * (93 * lanes + 1)), (2101, width, 1)]
    yield from [(10_000, 3, 1)] * (width == 15)


def launch_rows(width: int, lanes: int) -> list[Shape]:
    return [(3, width), (2, width * (275 * lanes + 1))]


def launch_columns(width: int) -> list[Shape]:
    return [(3, 5, width), (2, 2101, width), *[(2, 4200, 3)] * (width == 15)]
