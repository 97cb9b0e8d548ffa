"""A BatchNorm with nothing to learn updates when the weight that reads it gets a gradient."""

import json

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd
from mxnet.gluon import contrib, nn
from test_moving_statistics import (
    MOVED,
    STATIC,
    batch,
    each_way_to_run,
    freeze,
    network,
    statistics,
    step,
)

import mxop

UNMOVED, MOVED_TWICE = [0, 1], pytest.approx([1.9, 1.57])


def non_affine(flags=None):
    return network(flags, scale=False, center=False)


@each_way_to_run
@pytest.mark.parametrize("numpy_mode", [False, True])
@pytest.mark.parametrize("reader", [nn.Dense, nn.Conv2D])
@pytest.mark.parametrize("norm", [nn.BatchNorm, contrib.nn.SyncBatchNorm])
def test_each_norm_and_reader(flags, numpy_mode, reader, norm):
    with mx.np_shape(numpy_mode), mx.util.np_array(numpy_mode):
        net = nn.HybridSequential()
        net.add(nn.HybridLambda(lambda _, x: x + 0), norm(scale=False, center=False))
        net.add(reader(2) if reader is nn.Dense else reader(2, 1))
        net.initialize()
        net.hybridize(flags is not None, **(flags or {}))
        x = batch().reshape((2, 1, 1, 1))
        assert step(net, x.as_np_ndarray() if numpy_mode else x) == MOVED


@each_way_to_run
def test_a_deconvolution_trains_as_in_stock(flags):
    net = nn.HybridSequential()
    net.add(*non_affine()[:2], nn.Conv2DTranspose(2, 1))
    net[2].initialize()
    net.hybridize(flags is not None, **(flags or {}))
    assert step(net, batch().reshape((2, 1, 1, 1))) == UNMOVED


@each_way_to_run
def test_only_the_weights_gradient_counts(flags):
    net = non_affine(flags)
    with autograd.train_mode():
        net(batch())
    assert step(net, backward=False) == UNMOVED
    with autograd.record(train_mode=False):
        y = net(batch())
    y.backward(train_mode=False)
    net[2].weight.grad_req = "null"  # its bias and the next layer still learn
    assert step(net) == UNMOVED
    net[2].weight.grad_req = "write"
    assert step(net) == MOVED


@each_way_to_run
@pytest.mark.parametrize("wants_dx", [False, True])
def test_one_update_for_each_backward_pass(flags, wants_dx):
    class TwoReaders(nn.HybridSequential):
        def hybrid_forward(self, F, x):
            y = self[1](self[0](x))
            return self[2](y) + self[3](y)

    net, x = TwoReaders(), batch()
    net.add(*non_affine()[:3], nn.Dense(2))
    net[3].initialize()
    net.hybridize(flags is not None, **(flags or {}))
    if wants_dx:
        x.attach_grad()
    with autograd.record():
        y = net(x)
    for expected in MOVED, MOVED_TWICE:
        y.backward(retain_graph=True)
        assert statistics(net) == expected


@each_way_to_run
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_weights_gradient_is_unchanged(flags, dtype):
    net = non_affine(flags)
    net.cast(dtype)
    net[3].weight.set_data(mx.nd.array([[1, 3]], dtype=dtype))
    net[2].weight.grad_req = "add"
    for _ in range(2):
        with autograd.record():
            y = net(batch().astype(dtype))
        y.backward(mx.nd.array([[0], [1]], dtype=dtype))
    np.testing.assert_allclose(net[2].weight.grad().asnumpy(), [[2], [6]], 1e-5)


@each_way_to_run
def test_resnet_v2(flags):
    net = mx.gluon.model_zoo.vision.resnet18_v2(classes=2, thumbnail=True)
    net.initialize()
    net.hybridize(flags is not None, **(flags or {}))

    def first_mean():
        with autograd.record():
            y = net(mx.nd.full((1, 3, 8, 8), 10))
        y.backward()
        mx.nd.waitall()  # as in stock, a static graph does not declare that it writes statistics
        return net.features[0].running_mean.data().asnumpy().tolist()

    assert first_mean() == pytest.approx([1] * 3)
    net.features.collect_params().setattr("grad_req", "null")
    assert first_mean() == pytest.approx([1] * 3)


@each_way_to_run
def test_a_layer_that_the_user_froze_is_not_one(flags):
    assert step(freeze(network(flags, scale=False))) == UNMOVED


def test_a_hook_sees_the_users_graph():
    net, seen = non_affine({"static_alloc": True}), []
    net.register_op_hook(lambda name, *_: seen.append(name.decode()), monitor_all=True)
    assert step(net) == MOVED
    assert seen and not any("mxop" in name for name in seen)


def test_autograd_gives_the_users_graph():
    with autograd.record():
        y = non_affine()(batch())
    operators = {node["op"] for node in json.loads(autograd.get_symbol(y).tojson())["nodes"]}
    assert operators == {"null", "FullyConnected"}


@pytest.mark.parametrize("is_monitored", [False, True])
@pytest.mark.parametrize(
    ("has_backbone", "fixed", "mean"), [(False, [], 1), (False, ["head_weight"], 0), (True, [], 0)]
)
def test_a_module(has_backbone, fixed, mean, is_monitored):
    """It cannot tell a frozen beta from none, so it spares a layer that ends a backbone."""
    x = mx.sym.var("data")
    if has_backbone:
        x = mx.sym.FullyConnected(x, num_hidden=1, no_bias=True, name="backbone")
    x = mx.sym.relu(mx.sym.BatchNorm(x, name="norm"))
    symbol = mx.sym.make_loss(mx.sym.FullyConnected(x, num_hidden=1, name="head"))
    fixed = [*fixed, "norm_gamma", "norm_beta", *["backbone_weight"] * has_backbone]
    module, seen = mx.mod.Module(symbol, label_names=None, fixed_param_names=fixed), []
    module.bind([("data", (2, 1))])
    module.init_params(mx.init.One())
    (executor,) = module._exec_group.execs
    if is_monitored:
        executor.set_monitor_callback(lambda name, _: seen.append(name.decode()))
    module.forward_backward(mx.io.DataBatch([batch()]))
    mx.nd.waitall()
    assert executor.aux_dict["norm_moving_mean"].asscalar() == pytest.approx(mean)
    assert bool(seen) == is_monitored and not any("mxop" in name for name in seen)


@pytest.mark.parametrize("flags", [{}, STATIC], ids=str)
def test_a_block_predicts_on_a_graph_without_trackers(flags):
    def tracker_calls(run):
        before = mxop.status()["ran"].get("BatchNorm's tracker", 0)
        run(batch())
        return mxop.status()["ran"].get("BatchNorm's tracker", 0) - before

    net = non_affine(flags)
    calls = [tracker_calls(run) for _ in range(2) for run in (net, lambda x: step(net, x))]
    assert calls == [0, 1, 0, 1] and statistics(net) == MOVED_TWICE
