import mxnet as mx
import numpy as np
import pytest

from support import from_mx, to_mx

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("context")]


def test_normalize_four_channels():
    y = mx.nd.image.normalize(mx.nd.array([[[3]]] * 4), mean=(0, 1, 2, 3), std=(1, 2, 4, 8))
    assert y.asnumpy().ravel().tolist() == [3, 1, 0.25, 0]


def test_normalize_keeps_its_arguments_in_float64():
    y = mx.nd.image.normalize(to_mx([[[1]]], "float64"), mean=0.1, std=0.3)
    assert y.asnumpy().item() == 3


@pytest.mark.parametrize("std", [1, 2, 0.125, 1024])
def test_every_float16_value_converts_and_rounds_as_in_numpy(std):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(1, 1, -1)
    with np.errstate(all="ignore"):
        expected = (x.astype(np.float32) / std).astype(np.float16)
    y = mx.nd.image.normalize(to_mx(x, "float16"), std=std)
    np.testing.assert_array_equal(from_mx(y), expected)
