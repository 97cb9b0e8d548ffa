import mxnet as mx
import numpy as np
import pytest

import reference
from operators import check, make_case
from support import assert_close, to_mx

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("context")]


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_data(shape):
    with mx.np_shape():
        assert check(make_case("l2_normalization", shape))["dx"].shape == shape


@pytest.mark.stock_kernels
def test_sum_of_2_to_the_26_ones():
    y = mx.nd.L2Normalization(mx.nd.ones((1, 2**26)))
    assert y.min().asscalar() == y.max().asscalar() == 2**-13


@pytest.mark.stock_kernels
def test_long_float16_rows_through_make_loss(rng):
    x = (rng.random((512, 100_000), np.float32) * 10 - 5).astype(np.float16)
    loss = mx.sym.make_loss(mx.sym.L2Normalization(mx.sym.var("x")))
    executor = loss.simple_bind(mx.current_context(), x=x.shape, type_dict={"x": np.float16})
    (y,) = executor.forward(is_train=True, x=to_mx(x, "float16"))
    executor.backward()
    imperative = mx.nd.L2Normalization(executor.arg_dict["x"])
    for start in range(0, 512, 73):
        rows = x[start : start + 1].astype(float)
        expected = reference.l2_normalization(rows, np.ones_like(rows))
        assert_close(y[start : start + 1], expected["y"])
        assert_close(imperative[start : start + 1], expected["y"])
        assert_close(executor.grad_dict["x"][start : start + 1], expected["dx"])
