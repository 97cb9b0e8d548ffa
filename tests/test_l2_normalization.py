import mxnet as mx
import numpy as np
import pytest

import reference
from operators import check, make_case
from support import FLOATS, assert_close, from_mx, to_mx

pytestmark = pytest.mark.kernels

SHAPES = [
    ("instance", (7,)),
    ("instance", (1, 1)),
    ("instance", (3000, 3)),
    ("instance", (37, 129)),
    ("instance", (2, 3, 4, 5)),
    ("instance", (1, 300_001)),
    ("channel", (2, 3, 4)),
    ("channel", (5, 40, 1)),
    ("channel", (2, 1, 9)),
    ("channel", (3, 700, 5)),
    ("channel", (2, 9, 4, 4)),
    ("channel", (1, 3, 70, 71)),
    ("channel", (2, 600, 19, 19)),
    ("spatial", (2, 3, 1)),
    ("spatial", (3, 5, 7, 11)),
    ("spatial", (1, 3, 200, 201)),
]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("mode", "shape"), SHAPES, ids=str)
def test_matches_reference(mode, shape, dtype):
    check(make_case("l2_normalization", shape, dtype, mode=mode))


@pytest.mark.parametrize("eps", [0, 1e-30, 1e-5, 100])
def test_eps(eps):
    check(make_case("l2_normalization", (4, 9), eps=eps))


@pytest.mark.parametrize(
    ("dtype", "x", "y"),
    [
        ("float16", [300, 400], [0.6, 0.8]),
        ("float16", [48000, 64000], [0.6, 0.8]),
        ("float16", [0, 0], [0, 0]),
        ("float16", [3e-5, 4e-5], [0.588, 0.784]),
        ("float16", [1] * 4096, [1 / 64] * 4096),
        ("bfloat16", [3 * 2.0**100, 4 * 2.0**100], [0.6, 0.8]),
        ("float32", [3e19, 4e19], [0.6, 0.8]),
        ("float32", [2.4e38, 3.2e38], [0.6, 0.8]),
        ("float64", [3e200, 4e200], [0.6, 0.8]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_rows_that_stock_gets_wrong(dtype, x, y):
    results = check(make_case("l2_normalization", [x], dtype))
    np.testing.assert_allclose(from_mx(results["y"]).astype(float), [y], rtol=4e-3)


@pytest.mark.parametrize("mode", ["instance", "channel", "spatial"])
@pytest.mark.parametrize(
    ("dtype", "size"),
    [("float32", 1e37), ("float32", 1e-30), ("float64", 1e300), ("float64", 1e-300)],
)
def test_squares_out_of_range_beside_ordinary_ones(rng, dtype, size, mode):
    x = rng.normal(size=(3, 20, 35))
    x[1] *= size
    check(make_case("l2_normalization", x, dtype, mode=mode, eps=0))


def test_float16_norm_above_65504(rng):
    x = rng.uniform(-6e4, 6e4, (3, 5000))
    results = check(make_case("l2_normalization", x, "float16", dy=rng.normal(0, 1e4, x.shape)))
    assert abs(from_mx(results["dx"])).mean() > 1e-3


@pytest.mark.parametrize("mode", ["instance", "channel"])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_nan_and_infinity_stay_in_their_row(rng, poison, mode):
    x = rng.normal(size=(3, 5, 40))
    x[1, 2, 3] = poison
    results = check(make_case("l2_normalization", x, mode=mode))
    assert np.isfinite(from_mx(results["y"])[[0, 2]]).all()


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_data(shape):
    with mx.np_shape():
        assert check(make_case("l2_normalization", shape))["dx"].shape == shape


def test_sum_of_2_to_the_26_ones():
    y = mx.nd.L2Normalization(mx.nd.ones((1, 2**26)))
    assert y.min().asscalar() == y.max().asscalar() == 2**-13


def test_long_float16_rows_through_make_loss(rng):
    x = (rng.random((512, 100_000), np.float32) * 10 - 5).astype(np.float16)
    loss = mx.sym.make_loss(mx.sym.L2Normalization(mx.sym.var("x")))
    executor = loss.simple_bind(mx.cpu(), x=x.shape, type_dict={"x": np.float16})
    (y,) = executor.forward(is_train=True, x=to_mx(x, "float16"))
    executor.backward()
    imperative = mx.nd.L2Normalization(executor.arg_dict["x"])
    for start in range(0, 512, 73):
        rows = x[start : start + 1].astype(float)
        expected = reference.l2_normalization(rows, np.ones_like(rows))
        assert_close(y[start : start + 1], expected["y"])
        assert_close(imperative[start : start + 1], expected["y"])
        assert_close(executor.grad_dict["x"][start : start + 1], expected["dx"])
