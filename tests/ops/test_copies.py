"""Copies, beyond their records."""

import mxnet as mx
import numpy as np
import pytest

from operators import served
from support import to_mx


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
def test_concat_of_integers_and_of_an_empty_array(dtype):
    with mx.np_shape():
        parts = [to_mx(np.arange(2 * width).reshape(2, width), dtype) for width in (1, 0, 2)]
        assert mx.nd.concat(*parts).asnumpy().tolist() == [[0, 0, 1], [1, 2, 3]]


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


def test_copies_change_no_bit(rng):
    """Not even those of a signalling NaN, or the sign of a zero."""
    bits = rng.choice([0x7FA00001, 0x80000000, 1, 0xFFC12345], (34, 18)).astype(np.uint32)
    x = mx.nd.array(bits.view(np.float32))
    for y, expected in [
        (x.T, bits.T),
        (x.repeat(2, axis=1), bits.repeat(2, 1)),
        (mx.nd.stack(x, x, axis=2), np.stack([bits, bits], 2)),
        (x.slice_axis(1, 1, 4), bits[:, 1:4]),
    ]:
        np.testing.assert_array_equal(y.asnumpy().view(np.uint32), expected)
