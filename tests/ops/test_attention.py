"""The interleaved attention operators, on calls that end stock's process."""

import mxnet as mx
import pytest
from beside_stock import settle


@pytest.mark.parametrize("kind", ["selfatt_qk", "selfatt_valatt", "encdec_qk", "encdec_valatt"])
@pytest.mark.parametrize("heads", [0, -1])
def test_there_must_be_a_head(kind, heads):
    inputs = [mx.nd.ones((2, 2, 6))] * (1 if kind == "selfatt_qk" else 2)
    with pytest.raises(mx.MXNetError, match=f"{kind}: heads must be at least 1, but is {heads}"):
        getattr(mx.nd.contrib, f"interleaved_matmul_{kind}")(*inputs, heads=heads)


def test_too_few_matrices_of_attention():
    inputs = mx.nd.ones((2, 2, 6)), mx.nd.ones((1, 2, 2))
    with pytest.raises(mx.MXNetError, match="attention must have 4 matrices"):
        mx.nd.contrib.interleaved_matmul_selfatt_valatt(*inputs, heads=2).wait_to_read()
    settle()
