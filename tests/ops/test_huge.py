"""Sizes around 2^31 elements, each in a process with a cap on its memory and time."""

import mxnet as mx
import numpy as np
import pytest

from gluon_utils import clip_global_norm
from mxop._opinfo import RECORDS
from mxop._opinfo._data import HUGE_ROWS

from operators import make_case
from support import run_python

pytestmark = pytest.mark.huge


def imported(values):
    """MXNet allocates no more than 2^31 - 2 elements itself, but takes any size through DLPack."""
    return mx.nd.from_numpy(values.view())


def rows(length, values=HUGE_ROWS, dtype="float16"):
    array = np.empty((len(values), length), dtype)
    array[:] = np.reshape(values, (-1, 1))
    return array


def assert_rows(array, values):
    mx.nd.waitall()
    for row, value in zip(array.reshape(len(values), -1), values):
        for part in row[:64], row[-64:], row[::1_000_003]:
            np.testing.assert_allclose(part, value, rtol=2**-10)


def forward(operator, length):
    """With parameters of 1, and in place unless the output is small."""
    shape, arguments, expected = RECORDS[operator].huge(length)
    case = make_case(operator, tuple(map(abs, shape)), "float16", **arguments)
    for array in case.inputs.values():
        array[:] = 1
    x = rows(length).reshape(shape)
    array = imported(x)
    in_place = case.dy.shape == case.inputs["x"].shape and case.dy.dtype == x.dtype
    y = case.call(array, out=array if in_place else None)[0]
    assert_rows(x if in_place else y.asnumpy(), expected)


def l2_normalization_backward(length):
    x, dy, dx = rows(length, [1, 2, 6]), rows(length, [9, 9, 9]), rows(length)
    dy[:, 1::2] *= -1  # at a right angle to x
    array = imported(x)
    mx.autograd.mark_variables([array], [imported(dx)])
    with mx.autograd.record():
        y = mx.nd.L2Normalization(array)
    y.backward(imported(dy))
    mx.nd.waitall()
    assert_rows(np.abs(dx, out=dx), 9 / HUGE_ROWS / length**0.5)


def to_tensor(length):
    x = rows(length, [51, 102, 255], "uint8").reshape(3, -1, 1, 4)
    y = np.empty((3, 4, length // 4, 1), "float32")
    mx.nd.image.to_tensor(imported(x), out=imported(y))
    assert_rows(y, [0.2, 0.4, 1])


def clip(length):
    x = rows(length, [2, 3, 6])
    for arrays, shrunk in ([imported(x)], 1), (list(map(imported, x)), 2):
        norm = 7 * length**0.5 / shrunk
        assert clip_global_norm(arrays, norm / 2) == pytest.approx(norm, rel=2**-22)
        assert_rows(x, np.array([1, 1.5, 3]) / shrunk)


BELOW, ABOVE = 715_827_872, 715_827_904  # three rows of these lie on either side of 2^31


def run_capped(check, *arguments):
    """Skips Python's shutdown, which aborts if MXNet's engine frees an imported array meanwhile."""
    run_python(f"""
        import mxop, os, resource
        from ops import test_huge
        mxop.load()
        resource.setrlimit(resource.RLIMIT_DATA, (20 << 30, 20 << 30))
        test_huge.{check.__name__}(*{arguments})
        os._exit(0)
    """)


@pytest.mark.parametrize("operator", [name for name in RECORDS if RECORDS[name].huge(BELOW)])
def test_the_largest_arrays(operator):
    run_capped(forward, operator, BELOW)


@pytest.mark.parametrize("check", [l2_normalization_backward, to_tensor])
def test_the_largest_arrays_not_in_place(check):
    run_capped(check, BELOW)


@pytest.mark.parametrize("operator", [name for name in RECORDS if RECORDS[name].has_explicit_name])
def test_a_larger_array_is_refused_at_once(operator):
    case = make_case(operator, (3, 1, 1, 4))
    _, *parameters = case.inputs.values()
    x = imported(np.empty((3, 1, ABOVE // 4, 4), "float32"))  # whose pages are never touched
    with pytest.raises(mx.MXNetError, match=r"larger than 2\^31 elements"):
        case.function(mx.nd)(x, *parameters)


def test_clipping_takes_a_larger_array():
    run_capped(clip, ABOVE)
