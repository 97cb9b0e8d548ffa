"""When BatchNorm's moving statistics change, and what its backward pass takes from the forward."""

import json

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd
from mxnet.gluon import nn

import mxop

from support import run_python

STATIC = {"static_alloc": True, "static_shape": True}
each_way_to_run = pytest.mark.parametrize("flags", [None, {}, STATIC], ids=str)


def network(flags=None, **arguments):
    """BatchNorm is neither first nor last, so that static_shape captures its kernels."""
    net = nn.HybridSequential()
    net.add(nn.HybridLambda(lambda _, x: x + 0), nn.BatchNorm(in_channels=1, **arguments))
    net.add(nn.Dense(2, in_units=1), nn.Dense(1, in_units=2))
    net.initialize()
    if flags is not None:
        net.hybridize(**flags)
    return net


def freeze(net, grad_req="null"):
    net[1].collect_params().setattr("grad_req", grad_req)
    return net


def statistics(net):
    mx.nd.waitall()  # executors do not tell the engine that they write auxiliary states
    return [state.data().asnumpy().item() for state in (net[1].running_mean, net[1].running_var)]


def batch():
    """It moves the statistics from [0, 1] to [1, 1.3]."""
    return mx.nd.array([[8], [12]])


def step(net, x=None, backward=True):
    with autograd.record():
        y = net(batch() if x is None else x)
    if backward:
        y.backward()
    return statistics(net)


MOVED = pytest.approx([1, 1.3])


@each_way_to_run
@pytest.mark.parametrize("arguments", [{}, {"scale": False}, {"center": False}], ids=str)
def test_a_frozen_layer_keeps_its_statistics(flags, arguments):
    net = freeze(network(flags, **arguments))
    assert step(net) == [0, 1]
    with autograd.train_mode():
        net(batch())
    assert statistics(net) == [0, 1]


@each_way_to_run
def test_a_gradient_that_passes_through_a_frozen_layer_updates_it_as_in_stock(flags):
    x = batch()
    x.attach_grad()
    assert step(freeze(network(flags)), x) == MOVED


def test_a_late_update_keeps_the_digits_of_a_tiny_variance():
    x = mx.nd.array([[-1e-10], [1e-10]])
    x.attach_grad()
    assert step(freeze(network(momentum=0)), x) == pytest.approx([0, 1e-20], 1e-6, 0)


@each_way_to_run
def test_freezing_and_thawing_a_network_that_has_run(flags):
    net = network(flags)
    assert step(net) == MOVED
    assert step(freeze(net)) == MOVED
    assert step(freeze(net, "write")) == pytest.approx([1.9, 1.57])


@each_way_to_run
def test_a_batch_that_is_skipped_before_backward_leaves_no_trace(flags):
    net = network(flags)
    assert step(net, batch() * np.nan, backward=False) == [0, 1]
    assert step(net) == MOVED


@each_way_to_run
def test_a_detached_teacher_keeps_its_statistics(flags):
    teacher, student = network(flags), network(flags)
    with autograd.record():
        loss = student(batch()) - teacher(batch()).detach()
    loss.backward()
    assert statistics(teacher) == [0, 1] and statistics(student) == MOVED


def test_batch_norm_with_relu_is_read_only_after_its_update():
    norm, x = nn.BatchNormReLU(), mx.nd.full((8, 16, 64, 64), 10)
    norm.initialize()
    for count in range(1, 20):
        with autograd.record():
            y = norm(x)
        y.backward()
        assert norm.running_mean.data().asnumpy()[0] == pytest.approx(10 - 10 * 0.9**count, 1e-5)


def test_a_frozen_checkpoint_keeps_its_statistics():
    symbol = mx.sym.BatchNorm(
        mx.sym.var("data", dtype="float32") + 0 + 0, name="norm"
    )  # gamma is fixed
    backbone, head = nn.SymbolBlock(symbol, symbol.get_internals()["data"]), nn.Dense(1)
    for block in backbone, head:
        block.initialize(mx.init.Zero())
    backbone.collect_params().setattr("grad_req", "null")
    with autograd.record():
        y = head(backbone(batch()))
    y.backward()
    assert backbone.collect_params()["norm_moving_mean"].data().asscalar() == 0


def symbolic_network():
    x = mx.sym.BatchNorm(mx.sym.var("data"), fix_gamma=False, name="norm")
    return mx.sym.make_loss(mx.sym.FullyConnected(x, num_hidden=1, name="head"))


@pytest.mark.parametrize(
    ("fixed", "mean"),
    [
        ([], 1),
        (["norm_gamma"], 1),
        (["norm_gamma", "norm_beta"], 0),
    ],
)
def test_a_modules_fixed_parameters(fixed, mean):
    module = mx.mod.Module(symbolic_network(), label_names=None, fixed_param_names=fixed)
    module.bind([("data", (2, 1))])
    module.init_params()
    module.forward_backward(mx.io.DataBatch([batch()]))
    (executor,) = module._exec_group.execs
    mx.nd.waitall()
    assert executor.aux_dict["norm_moving_mean"].asscalar() == pytest.approx(mean)


@pytest.mark.parametrize(("learns", "mean"), [("norm_beta", 1), ("head_bias", 0)])
def test_an_executors_null_requests(learns, mean):
    executor = symbolic_network().simple_bind(mx.cpu(), {learns: "write"}, data=(2, 1))
    executor.forward(is_train=True, data=batch())
    executor.backward()
    mx.nd.waitall()
    assert executor.aux_dict["norm_moving_mean"].asscalar() == pytest.approx(mean)


@each_way_to_run
@pytest.mark.parametrize("backward_mode", [True, False])
@pytest.mark.parametrize("forward_mode", [True, False])
@pytest.mark.parametrize("learns", [True, False])
@pytest.mark.stock_kernels
def test_backward_gives_the_gradient_of_the_recorded_pass(
    context, flags, forward_mode, backward_mode, learns
):
    net = nn.HybridSequential()
    net.add(nn.HybridLambda(lambda _, x: -x), nn.BatchNorm(epsilon=3, scale=learns, center=learns))
    net.add(nn.HybridLambda(lambda _, x: -x))
    net.initialize()
    net.hybridize(flags is not None, **(flags or {}))
    x = mx.nd.array([[1], [3]])
    x.attach_grad()
    with autograd.record(train_mode=forward_mode):
        y = net(x)
    with autograd.record():
        net(mx.nd.array([[-10], [10]]))
    y.backward(mx.nd.array([[1], [0]]), train_mode=backward_mode)
    # Both the batch's variance and the moving one were 1, so invstd was 1 / 2.
    assert x.grad.asnumpy().ravel() == pytest.approx(
        [3 / 16, -3 / 16] if forward_mode else [0.5, 0]
    )
    if learns:
        assert net[1].gamma.grad().asscalar() == pytest.approx(-0.5 if forward_mode else 0.5)


def scenarios():
    """The statistics after each thing that stock's timing makes a difference to."""
    results = {}
    for flags in None, {}, STATIC:
        unrecorded, shared = network(flags), network(flags)
        with autograd.train_mode():
            unrecorded(mx.nd.zeros((2, 1)))
        with autograd.record():
            total = shared(mx.nd.zeros((2, 1))) + shared(mx.nd.full((2, 1), 10))
        total.backward()
        results[str(flags)] = {
            "unrecorded": statistics(unrecorded),
            "shared": statistics(shared),
            "frozen": step(freeze(network(flags))),
            "no backward": step(network(flags), backward=False),
            "non-affine": step(network(flags, scale=False, center=False)),
        }
    return results


def run_scenarios(load, setting=""):
    code = f"""
        {load}
        import json
        from training import test_moving_statistics
        print(json.dumps(test_moving_statistics.scenarios()))
    """
    result = run_python(code, mxop.library_path(), MXOP_MOVING_STATISTICS=setting)
    return list(json.loads(result.stdout).values()), result.stderr


BARE_LOAD = "mx.library.load(sys.argv[1], verbose=False)"
IN_THE_FORWARD_PASS = {
    "unrecorded": [0, 0.9],
    "shared": [1, 0.81],
    "frozen": [1, 1.3],
    "no backward": [1, 1.3],
    "non-affine": [1, 1.3],
}


def assert_statistics(results, expected):
    for ours, wanted in zip(results, expected):
        for name in wanted:
            np.testing.assert_allclose(ours[name], wanted[name], atol=1e-6, err_msg=name)


def test_the_timing_and_the_order_are_stocks():
    expected, _ = run_scenarios("")
    assert expected[0]["unrecorded"] == [0, 1] and expected[0]["shared"][0] == pytest.approx(0.9)
    assert_statistics(run_scenarios(BARE_LOAD, " Stock ")[0], expected)
    results, messages = run_scenarios(BARE_LOAD)
    assert_statistics(results, [{**each, "non-affine": [1, 1.3]} for each in expected])
    assert "mxop" not in messages


def test_forward_updates_every_layer():
    assert_statistics(run_scenarios(BARE_LOAD, "forward")[0], [IN_THE_FORWARD_PASS] * 3)


def test_a_mirrored_forward_pass_does_not_count():
    code = """
        import mxop, operators
        mxop.load()
        operators.check(operators.make_case("batch_norm", (4, 3, 5), momentum=0.5), "bind")
    """
    run_python(code, MXOP_MOVING_STATISTICS="forward", MXNET_BACKWARD_DO_MIRROR="1")


@each_way_to_run
def test_loading_between_a_forward_pass_and_its_backward_pass(flags):
    run_python(f"""
        from training.test_moving_statistics import *
        net = network({flags})
        with autograd.record():
            y = net(batch())
        mxop.load()
        y.backward()
        assert statistics(net) == MOVED
        assert step(net) == pytest.approx([1.9, 1.57])
    """)
