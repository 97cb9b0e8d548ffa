import mxnet as mx
import numpy as np
import pytest

from operators import check, make_case
from support import FLOATS, from_mx, to_mx

pytestmark = pytest.mark.kernels

INTEGERS = ["uint8", "int8", "int32", "int64"]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "shape",
    [(1, 1, 1), (3, 5, 7), (4, 1, 1), (3, 224, 224), (2, 13, 9, 3), (40, 3, 2, 2), (2, 1100, 1, 1)],
    ids=str,
)
def test_normalize(rng, shape, dtype):
    mean, std = (tuple(rng.uniform(low, 2, shape[-3])) for low in (-2, 0.1))
    for arguments in {"mean": mean, "std": std}, {"mean": -0.3, "std": std}, {"mean": mean}, {}:
        check(make_case("normalize", shape, dtype, **arguments))


def test_normalize_four_channels():
    y = mx.nd.image.normalize(mx.nd.full((4, 1, 1), 3), mean=(0, 1, 2, 3), std=(1, 2, 4, 8))
    assert y.asnumpy().ravel().tolist() == [3, 1, 0.25, 0]


def test_normalize_keeps_its_arguments_in_float64():
    y = mx.nd.image.normalize(mx.nd.ones((1, 1, 1), dtype="float64"), mean=0.1, std=0.3)
    assert y.asnumpy().item() == 3


@pytest.mark.parametrize(
    ("x", "mean", "std"), [(3e38, -3e38, 10), (1e-40, 0, 1e-42), (1e38, 0, 3e38), (1, 0.5, -2)]
)
def test_normalize_at_the_ends_of_float32(x, mean, std):
    check(make_case("normalize", np.full((1, 2, 9), x), mean=mean, std=std))


@pytest.mark.parametrize(
    "std",
    [
        [1, 2, 4],
        np.array([1.0, 2, 4]),
        np.array([1, 2, 4]),
        np.float32([[[1]], [[2]], [[4]]]),
        "(1,2,4,)",
    ],
    ids=repr,
)
def test_normalize_takes_std_in_any_spelling(std):
    y = mx.nd.image.normalize(mx.nd.full((3, 1, 1), 4), mean=np.array([0.0]), std=std)
    assert y.asnumpy().ravel().tolist() == [4, 2, 1]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_normalize_truncates_integers(rng, dtype):
    x = rng.integers(10, 127, (2, 4, 5, 6))
    y = mx.nd.image.normalize(to_mx(x, dtype), mean=(0, 1, 2, 3), std=3)
    assert y.dtype == np.dtype(dtype)
    np.testing.assert_array_equal(y.asnumpy(), (x - np.arange(4).reshape(4, 1, 1)) // 3)


IMAGE_SHAPES = [(1, 1, 1), (70, 71, 1), (5, 7, 2), (3, 99, 101, 3), (40, 41, 4), (2, 9, 8, 101)]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", IMAGE_SHAPES, ids=str)
def test_to_tensor(rng, shape, dtype):
    check(make_case("to_tensor", rng.uniform(0, 255, shape), dtype))


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("shape", IMAGE_SHAPES, ids=str)
def test_to_tensor_of_integers_is_rounded_correctly(rng, shape, dtype):
    x = rng.integers(0, 256, shape).astype(dtype)
    expected = (np.moveaxis(x, -1, -3) / 255).astype(np.float32)
    np.testing.assert_array_equal(mx.nd.image.to_tensor(to_mx(x, dtype)).asnumpy(), expected)


@pytest.mark.parametrize("std", [1, 2, 0.125, 1024])
def test_every_float16_value_converts_and_rounds_as_in_numpy(std):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(1, 1, -1)
    with np.errstate(all="ignore"):
        expected = (x.astype(np.float32) / std).astype(np.float16)
    y = mx.nd.image.normalize(to_mx(x, "float16"), std=std)
    np.testing.assert_array_equal(from_mx(y), expected)
