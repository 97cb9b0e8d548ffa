"""What stock's InstanceNorm and GroupNorm blocks gain from loading."""

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn

import reference
from support import assert_close, from_mx

BLOCKS = {
    "instance": (lambda: nn.InstanceNorm(scale=True), 4, 4),
    "group": (lambda: nn.GroupNorm(2), 2, 2),
    "group, per channel": (lambda: nn.GroupNorm(2, in_channels=4), 2, 4),
}


@pytest.fixture(params=["nd", "np"])
def api(request):
    if request.param == "np":
        mx.npx.set_np()
    yield getattr(mx, request.param)
    mx.npx.reset_np()


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize(("make", "groups", "length"), BLOCKS.values(), ids=BLOCKS)
def test_training_in_either_mode(rng, api, make, groups, length, hybridize):
    block = make()
    block.initialize()
    block.hybridize(hybridize)
    x, dy = (api.array(rng.normal(size=(3, 4, 5)), dtype="float32") for _ in "12")
    block(x)
    for parameter in block.gamma, block.beta:
        parameter.set_data(api.array(rng.normal(size=length), dtype="float32"))
    x.attach_grad()
    with mx.autograd.record():
        y = block(x)
    y.backward(dy)
    assert type(y) is type(x)
    inputs = map(from_mx, [x, dy, block.gamma.data(), block.beta.data()])
    expected = reference.group_norm(*inputs, groups)
    results = {"y": y, "dx": x.grad, "dgamma": block.gamma.grad(), "dbeta": block.beta.grad()}
    for name, array in results.items():
        assert_close(array, expected[name], name)


def test_instance_norm_on_another_axis(api):
    block = nn.InstanceNorm(axis=2, epsilon=0)
    block.initialize()
    y = block(api.array([[[0, 5], [2, 1]]]))
    np.testing.assert_allclose(y.asnumpy(), [[[-1, 1], [1, -1]]], 1e-6)


@pytest.mark.parametrize("channels", [3, -2])
def test_channels_that_the_groups_do_not_divide(channels):
    with pytest.raises(ValueError, match="GroupNorm: in_channels must be a multiple of num_groups"):
        nn.GroupNorm(2, in_channels=channels)
