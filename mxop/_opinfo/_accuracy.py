"""The stated accuracy, for any device."""

from __future__ import annotations

from typing import Any, Iterable

import numpy as np

from mxop._opinfo._expected import Array

FLOATS = ["float16", "bfloat16", "float32", "float64"]
GPU_FLOATS = ["float16", "float32", "float64"]
INTEGERS = ["uint8", "int8", "int32", "int64"]
EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}
SMALLEST = {"float16": 2.0**-24, "bfloat16": 2.0**-133, "float32": 2.0**-149, "float64": 5e-324}
LARGEST = {"float16": 65504, "bfloat16": 3.3895e38, "float32": 3.40282e38, "float64": 1.79769e308}

# One rounding to the output's dtype, plus this many epsilons of the arithmetic (float32, or float64
# for float64 data) relative to the terms of the result.
ARITHMETIC_EPSILONS = 8

# cuDNN keeps a channel on which it may magnify a rounding error 256 times: kMostCancellation.
CUDNN_EPSILONS = 2 * 256


def compute_dtype(dtype: str) -> str:
    return "float64" if dtype == "float64" else "float32"


def least_normal(dtype: str) -> float:
    return SMALLEST[dtype] / EPSILON[dtype]


def widen(values: Array) -> Array:
    """The exact values, in the type that the reference computes in."""
    return values.astype(np.longdouble if values.dtype == np.float64 else np.float64)


def assert_values_close(
    actual: Array,
    dtype: str,
    expected: Any,
    label: str = "result",
    epsilons: float = ARITHMETIC_EPSILONS,
) -> None:
    assert actual.shape == expected.value.shape, label
    if dtype not in FLOATS:
        return np.testing.assert_array_equal(actual, expected.value, label)
    bound = EPSILON[dtype] / 2 * abs(expected.value) + SMALLEST[dtype]
    bound = bound + epsilons * EPSILON[compute_dtype(dtype)] * expected.scale
    with np.errstate(invalid="ignore"):
        overflows = np.isinf(actual) & (np.sign(actual) * expected.value + bound > LARGEST[dtype])
        both_nan = np.isnan(actual) & np.isnan(expected.value)
        within = np.isfinite(expected.value) & (abs(actual - expected.value) <= bound)
    wrong = ~(within | overflows | both_nan | (actual == expected.value))
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0])
        raise AssertionError(
            f"{label}: {wrong.sum()} of {wrong.size} {dtype} values are wrong; at {at}, "
            f"{actual[at]} is not within {bound[at]} of {expected.value[at]}"
        )


def assert_clipped(
    norm: float, after: Iterable[Array], dtypes: list[str], expected_norm: float, expected: Any
) -> None:
    # The norm is only as exact as the narrowest arithmetic that went into it.
    epsilon = EPSILON["float64" if set(dtypes) == {"float64"} else "float32"]
    bound = 4 * epsilon * expected_norm + SMALLEST["float64"]
    overflows = norm == np.inf and expected_norm > LARGEST["float64"]
    assert overflows or abs(norm - expected_norm) <= bound, (norm, expected_norm)
    for values, dtype, wanted in zip(after, dtypes, expected):
        epsilons = ARITHMETIC_EPSILONS * epsilon / EPSILON[compute_dtype(dtype)]
        assert_values_close(values, dtype, wanted, epsilons=epsilons)
