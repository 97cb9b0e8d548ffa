"""Concat and the gradient of pick, which must equal numpy's exactly."""

import functools

import mxnet as mx
import numpy as np
import pytest

from passes import run_passes, served
from support import blocked, to_mx


@pytest.mark.kernels
@pytest.mark.parametrize("requests", [("write",) * 3, ("add", "null", "write")], ids=str)
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((20_011,), 0, "float32"),
        ((3, 5, 7), 0, "float32"),
        ((30, 7, 101), 1, "float32"),
        ((300, 50, 1), -1, "float32"),
        ((2, 1, 3, 2, 5), -2, "float32"),
        ((101, 203), 1, "float64"),
        ((2, 3, 4, 1), 3, "float16"),
        ((4, 5), 1, "float32"),
    ],
)
def test_concat(rng, shape, axis, dtype, requests):
    parts = [np.repeat(np.zeros(shape), times, axis) for times in (1, 3, 2)]
    parts = [rng.integers(-99, 99, part.shape).astype(dtype) for part in parts]
    expected = np.concatenate(parts, axis)
    with served() as counts:
        y, gradients = run_passes(lambda *x: mx.nd.concat(*x, dim=axis), parts, -expected, requests)
    np.testing.assert_array_equal(y, expected)
    for gradient, part in zip(gradients, parts):
        assert gradient is None or (gradient == -part).all()
    is_ours = shape != (4, 5)
    assert counts["Concat"] == is_ours
    assert counts["_backward_Concat"] == (is_ours and (dtype == "float32" or "add" not in requests))


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
def test_concat_of_integers_and_of_an_empty_array(dtype):
    with mx.np_shape():
        parts = [to_mx(np.arange(2 * width).reshape(2, width), dtype) for width in (1, 0, 2)]
        assert mx.nd.concat(*parts).asnumpy().tolist() == [[0, 0, 1], [1, 2, 3]]


def test_concat_of_an_array_in_mkldnns_layout(rng):
    values = rng.integers(9, size=(2, 32, 5))
    joined = mx.nd.concat(blocked(to_mx(values, "float32")), to_mx(values, "float32"), dim=2)
    np.testing.assert_array_equal(joined.asnumpy(), np.tile(values, 2))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("request_", ["write", "add"])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_gradient_of_pick(rng, axis, request_, dtype):
    x = np.ones((301, 299), dtype)
    indices = rng.integers(-5, 310, x.shape[1 - axis])
    dy, expected = rng.integers(1, 9, indices.shape).astype(dtype), np.zeros_like(x)
    places = np.expand_dims(indices.clip(0, x.shape[axis] - 1), axis)
    np.put_along_axis(expected, places, np.expand_dims(dy, axis), axis)
    with served() as counts:
        pick = functools.partial(mx.nd.pick, index=mx.nd.array(indices), axis=axis)
        _, (gradient,) = run_passes(pick, [x], dy, [request_])
    np.testing.assert_array_equal(gradient, expected)
    assert counts["_backward_pick"] == (request_ == "write")


def test_the_parameters_of_a_recurrent_layer(rng):
    """Against the cell, which joins nothing."""
    layer = mx.gluon.rnn.RNN(5, activation="tanh", input_size=3)
    layer.initialize(mx.init.Normal(0.5))
    cell = mx.gluon.rnn.RNNCell(5, input_size=3)
    cell.initialize()
    for name in "i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias":
        getattr(cell, name).set_data(getattr(layer, f"l0_{name}").data())
    x, gradients = to_mx(rng.normal(size=(4, 2, 3)), "float32"), []
    with served() as counts:
        for block in layer, cell:
            with mx.autograd.record():
                y = layer(x) if block is layer else cell.unroll(4, x, None, "TNC", True)[0]
            y.backward()
            gradients.append([each.grad().asnumpy() for each in block.params.values()])
    for ours, expected in zip(*gradients):
        np.testing.assert_allclose(ours, expected, atol=1e-5)
    assert counts["_rnn_param_concat"] == counts["_backward_Concat"] == 1
