"""Sizes around 2^31 elements, each in a process with a cap on its memory and time."""

import resource

import mxnet as mx
import numpy as np
import pytest

from gluon_utils import clip_global_norm

from operators import STOCK_NAMES, make_case
from support import run_python

pytestmark = pytest.mark.huge

VALUES = np.array([1, 2, 6])
STANDARDIZED = (VALUES - 3) / (14 / 3) ** 0.5


def imported(values):
    """MXNet allocates no more than 2^31 - 2 elements itself, but takes any size through DLPack."""
    return mx.nd.from_numpy(values.view())


def rows(length, values=VALUES, dtype="float16"):
    array = np.empty((len(values), length), dtype)
    array[:] = np.reshape(values, (-1, 1))
    return array


def assert_rows(array, values):
    mx.nd.waitall()
    for row, value in zip(array.reshape(len(values), -1), values):
        for part in row[:64], row[-64:], row[::1_000_003]:
            np.testing.assert_allclose(part, value, rtol=2**-10)


def in_place(operator, x, *parameters, **arguments):
    array = imported(x)
    with mx.autograd.train_mode():
        operator(array, *parameters, out=array, **arguments)
    return x


def l2_normalization(length):
    assert_rows(in_place(mx.nd.L2Normalization, rows(length)), [length**-0.5] * 3)


def l2_normalization_backward(length):
    x, dy, dx = rows(length, [1, 2, 6]), rows(length, [9, 9, 9]), rows(length)
    dy[:, 1::2] *= -1  # at a right angle to x
    array = imported(x)
    mx.autograd.mark_variables([array], [imported(dx)])
    with mx.autograd.record():
        y = mx.nd.L2Normalization(array)
    y.backward(imported(dy))
    mx.nd.waitall()
    assert_rows(np.abs(dx, out=dx), 9 / VALUES / length**0.5)


def batch_norm(length):
    parameters = [mx.nd.ones(8) for _ in range(4)]
    x = rows(length).reshape(-1, 8)
    assert_rows(in_place(mx.nd.BatchNorm, x, *parameters, eps=0), 1 + STANDARDIZED)


def layer_norm(length):
    x, one = rows(length).reshape(3, -1), mx.nd.ones(3, dtype="float16")
    assert_rows(in_place(mx.nd.LayerNorm, x, one, one, axis=0), 1 + STANDARDIZED)


def group_norm(length):
    x, one = rows(length).reshape(1, 3, -1), mx.nd.ones(1, dtype="float16")
    assert_rows(in_place(mx.nd.GroupNorm, x, one, one), 1 + STANDARDIZED)


def normalize(length):
    x = rows(length).reshape(3, -1, 1)
    assert_rows(in_place(mx.nd.image.normalize, x, mean=(0, 1, 3), std=(1, 2, 4)), [1, 0.5, 0.75])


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


def under_a_cap(name, length):
    resource.setrlimit(resource.RLIMIT_DATA, (20 << 30, 20 << 30))
    globals()[name](length)


BELOW, ABOVE = 715_827_872, 715_827_904  # three rows of these lie on either side of 2^31
OPERATORS = [
    l2_normalization,
    l2_normalization_backward,
    batch_norm,
    layer_norm,
    group_norm,
    normalize,
    to_tensor,
]


def run_capped(check, length):
    run_python(
        f"import mxop, test_huge; mxop.load(); test_huge.under_a_cap({check.__name__!r}, {length})"
    )


@pytest.mark.parametrize("check", OPERATORS)
def test_the_largest_arrays(check):
    run_capped(check, BELOW)


@pytest.mark.parametrize("operator", STOCK_NAMES)
def test_a_larger_array_is_refused_at_once(operator):
    case = make_case(operator, (3, 1, 1, 4))
    _, *parameters = case.inputs.values()
    x = imported(np.empty((3, 1, ABOVE // 4, 4), "float32"))  # whose pages are never touched
    with pytest.raises(mx.MXNetError, match=r"larger than 2\^31 elements"):
        case.function(mx.nd)(x, *parameters)


def test_clipping_takes_a_larger_array():
    run_capped(clip, ABOVE)
