"""Moving arrays in and out of MXNet, comparing them, and running fresh processes."""

import ctypes
import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest

from mxop._opinfo._accuracy import ARITHMETIC_EPSILONS, assert_values_close, widen

HELPERS = Path(__file__).parent
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
SETTINGS = [
    "MXOP_REPLACE",
    "MXOP_MOVING_STATISTICS",
    "MXOP_PRECISION",
]  # a fresh process does not inherit them

# The start of a program for a fresh process, in any folder.
QUICK_IMPORT = f"""
import sys
sys.path += [{str(HELPERS)!r}, {str(HELPERS.parent)!r}]
import quick_import, mxnet as mx, numpy as np
"""


def on_gpu():
    return mx.current_context().device_type == "gpu"


def dtype_name(array):
    return "bfloat16" if array.dtype == BFLOAT16 else np.dtype(array.dtype).name


def to_mx(values, dtype):
    if dtype != "bfloat16":
        return mx.nd.array(np.asarray(values).astype(dtype), dtype=dtype)
    if on_gpu():
        pytest.skip("bfloat16 is for the CPU only")
    bits = (np.asarray(values, np.float32).view(np.uint32) >> 16).astype(np.uint16)
    array = mx.nd.empty(bits.shape, dtype=BFLOAT16)
    array._sync_copyfrom(bits.view(BFLOAT16))
    return array


def from_mx(array):
    values = array.asnumpy()
    if array.dtype == BFLOAT16:
        values = (values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return widen(values)


def unaligned(array, offset):
    """The same values, `offset` elements into a larger array."""
    if not offset or not array.size:
        return array
    view = mx.nd.empty(array.size + offset, dtype=array.dtype)[offset:].reshape(array.shape)
    view._sync_copyfrom(array.asnumpy())
    return view


def assert_close(array, expected, label="result", epsilons=ARITHMETIC_EPSILONS, poisoned=False):
    values = from_mx(array)
    if poisoned:
        values = np.where(np.isfinite(values) | np.isfinite(expected.value), values, expected.value)
    assert_values_close(values, dtype_name(array), expected, label, epsilons)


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
    if array.shape[2:] == (1, 1):
        # mxop leaves one pixel plain, but hands back a prediction with so many weights.
        array, identity = (
            mx.nd.concat(each, mx.nd.zeros((len(each), 8192 - channels, 1, 1)))
            for each in (array, identity)
        )
    result = mx.nd.Convolution(array, identity, kernel=kernel, num_filter=channels, no_bias=True)
    assert is_blocked(result)
    return result


def allocated_bytes():
    """Those that malloc has handed out."""

    class Totals(ctypes.Structure):
        _fields_ = [("at", ctypes.c_int * 10)]

    mallinfo = ctypes.CDLL(None).mallinfo
    mallinfo.restype = Totals
    mx.nd.waitall()
    gc.collect()
    totals = mallinfo().at
    return totals[4] + totals[7]  # mapped, and in the heaps


def run_python(code, *arguments, **environment):
    """Runs code in a process that has imported MXNet, but has not loaded mxop."""
    script = QUICK_IMPORT + textwrap.dedent(code)
    inherited = {name: value for name, value in os.environ.items() if name not in SETTINGS}
    result = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)],
        env={**inherited, **environment},
        cwd=HELPERS,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result
