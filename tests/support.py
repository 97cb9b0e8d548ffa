"""Moving arrays in and out of MXNet, comparing them, and running fresh processes."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import mxnet as mx
import numpy as np

BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
FLOATS = ["float16", "bfloat16", "float32", "float64"]
EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}
SMALLEST = {"float16": 2.0**-24, "bfloat16": 2.0**-133, "float32": 2.0**-149, "float64": 5e-324}
LARGEST = {"float16": 65504, "bfloat16": 3.3895e38, "float32": 3.40282e38, "float64": 1.79769e308}

# The stated accuracy: one rounding to the output's dtype, plus this many epsilons of the
# arithmetic (float32, or float64 for float64 data) relative to the terms of the result.
ARITHMETIC_EPSILONS = 8


def compute_dtype(dtype):
    return "float64" if dtype == "float64" else "float32"


def dtype_name(array):
    return "bfloat16" if array.dtype == BFLOAT16 else np.dtype(array.dtype).name


def to_mx(values, dtype):
    if dtype != "bfloat16":
        return mx.nd.array(np.asarray(values).astype(dtype), dtype=dtype)
    bits = (np.asarray(values, np.float32).view(np.uint32) >> 16).astype(np.uint16)
    array = mx.nd.empty(bits.shape, dtype=BFLOAT16)
    array._sync_copyfrom(bits.view(BFLOAT16))
    return array


def from_mx(array):
    """The exact values, in the type that the reference computes in."""
    values = array.asnumpy()
    if array.dtype == BFLOAT16:
        values = (values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.longdouble if array.dtype == np.float64 else np.float64)


def assert_close(array, expected, label="result"):
    dtype, actual = dtype_name(array), from_mx(array)
    assert actual.shape == expected.value.shape, label
    bound = EPSILON[dtype] / 2 * abs(expected.value) + SMALLEST[dtype]
    bound = bound + ARITHMETIC_EPSILONS * EPSILON[compute_dtype(dtype)] * expected.scale
    with np.errstate(invalid="ignore"):
        overflows = (abs(expected.value) > LARGEST[dtype]) & (actual * expected.value == np.inf)
        both_nan = np.isnan(actual) & np.isnan(expected.value)
        within = np.isfinite(expected.value) & (abs(actual - expected.value) <= bound)
    wrong = ~(within | overflows | both_nan)
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0])
        raise AssertionError(
            f"{label}: {wrong.sum()} of {wrong.size} {dtype} values are wrong; at {at}, "
            f"{actual[at]} is not within {bound[at]} of {expected.value[at]}"
        )


def is_blocked(array):
    """MXNet refuses to export memory that is in an MKLDNN layout."""
    try:
        array.to_dlpack_for_read()
    except mx.MXNetError as error:
        assert "MKLDNN data" in str(error)
        return True
    return False


def blocked(array):
    """The same float32 values in MKLDNN's layout, as a convolution leaves them."""
    channels, kernel = array.shape[1], (1,) * (array.ndim - 2)
    identity = mx.nd.eye(channels).reshape((channels, channels, *kernel))
    result = mx.nd.Convolution(array, identity, kernel=kernel, num_filter=channels, no_bias=True)
    assert is_blocked(result)
    return result


def run_python(code, *arguments, **environment):
    """Runs code in a process that has imported MXNet, but has not loaded mxop."""
    script = "import sys, mxnet as mx, numpy as np\n" + textwrap.dedent(code)
    inherited = {name: value for name, value in os.environ.items() if name != "MXOP_REPLACE"}
    result = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)],
        env={**inherited, **environment},
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result
