"""The programs of test_drop_in.py. Each yields its results, by name."""

import itertools
import json
import pickle
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet import autograd
from mxnet.gluon import nn

import mxop

from layers import Formula
from update_steps import UPDATES, run_operator

CORNERS = {}


def corner(function):
    CORNERS[function.__name__] = function
    return function


def random(*shape):
    return mx.nd.array(np.random.default_rng(0).normal(size=shape))


def hybridized(function, *blocks, **flags):
    net = Formula(function, *blocks)
    mx.random.seed(0)
    net.initialize(mx.init.Xavier())
    net.hybridize(**flags)
    return net


def train(net, x):
    with autograd.record():
        y = net(x)
    y.backward(random(*y.shape))
    yield "y", y
    for number, parameter in enumerate(net.collect_params().values()):
        yield number, parameter.data() if parameter.grad_req == "null" else parameter.grad()


def convolutions(*channels):
    return [nn.Conv2D(each, 1) for each in channels]


@corner
def a_residual_with_broadcast_add():
    def function(F, x, first, second, last):
        return last(F.broadcast_add(first(x), second(x)))

    yield from train(hybridized(function, *convolutions(16, 16, 16)), random(2, 16, 3, 3))
    yield "served", mx.nd.tanh(random(1))


@corner
def a_channel_slice_after_a_fused_chain():
    for cut in (0, 3), (2, 10), (8, 16):

        def function(F, x, norm, first, last, cut=cut):
            return last(F.slice(norm(first(x)).clip(0, 6), *((None, end) for end in cut)))

        net = hybridized(function, nn.BatchNorm(), *convolutions(16, 16))
        yield from (((cut, key), array) for key, array in train(net, random(2, 16, 3, 3)))


@corner
def views_and_dlpack_of_an_output():
    for active, layer in itertools.product([True, False], [nn.Conv1D, nn.Conv3D]):
        blocks = layer(32, 1), nn.BatchNorm(), nn.Activation("relu")
        net = hybridized(lambda _, x, a, b, c: c(b(a(x))), *blocks, active=active)
        x, key = random(2, 16, *[3] * (1 if layer is nn.Conv1D else 3)), (active, layer.__name__)
        yield (key, "row"), net(x)[0].copy()
        yield (key, "exported"), mx.nd.from_dlpack(net(x).to_dlpack_for_read())
        y = net(x)
        y[:] = np.ones(y.shape)
        yield (key, "assigned"), y


@corner
def an_output_that_the_loss_ignores():
    net = hybridized(lambda F, x, a, b: [F.relu(a(x)), b(x)], nn.BatchNorm(), nn.Dense(2))
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd")
    for used in 1, 0:
        with autograd.record():
            y = net(random(4, 3))[used]
        y.backward()
        trainer.step(1)
    yield from enumerate(each.grad() for each in net.collect_params(".*weight").values())


def register_multiplication(factor):
    class Multiply(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], factor * in_data[0])

    @mx.operator.register("multiply")
    class Properties(mx.operator.CustomOpProp):
        def create_operator(self, *_):
            return Multiply()


@corner
def a_custom_operator_that_is_registered_again():
    def function(F, x, norm):
        for factor in 2, 3:
            register_multiplication(factor)
            x = F.Custom(x, op_type="multiply")
        return F.relu(norm(x))

    yield "y", hybridized(function, nn.BatchNorm(in_channels=3))(random(2, 3))


@corner
def nan_through_a_fused_chain():
    for shape in (2, 2), (2, 2, 1, 1):
        net = hybridized(lambda _, x, a, b: b(a(x)), nn.BatchNorm(), nn.Activation("relu"))
        yield shape, net(mx.nd.array([np.nan, 1, -1, 2]).reshape(shape))


@corner
def one_layer_in_both_terms_of_a_residual():
    def function(F, x, norm, dense):
        return F.relu(norm(x) + dense(norm(3 * x + 5)))

    yield from train(hybridized(function, nn.BatchNorm(), nn.Dense(3)), random(4, 3))


@corner
def the_graph_that_autograd_recorded():
    for count in 2, 3:
        blocks = [nn.Dense(2), nn.BatchNorm(), nn.Activation("relu")][-count:]
        net = nn.HybridSequential()
        net.add(*blocks)
        net.initialize()
        net.hybridize(inline_limit=count)
        with autograd.record():
            y = net(random(4, 3))
        yield count, [node["op"] for node in json.loads(autograd.get_symbol(y).tojson())["nodes"]]


@corner
def a_second_order_gradient_after_a_norm_with_nothing_to_learn():
    norm, dense = nn.BatchNorm(scale=False, center=False), nn.Dense(2, in_units=3)
    net = hybridized(lambda _, x, a, b: b(a(x)), norm, dense, active=False)
    weight = dense.weight.data()
    with autograd.record():
        (first,) = autograd.grad(net(random(4, 3)).square(), [weight], create_graph=True)
        penalty = first * weight
    penalty.backward()
    yield from enumerate([first, weight.grad])


@corner
def an_input_that_is_overwritten_between_the_passes():
    functions = mx.nd.L2Normalization, mx.nd.LeakyReLU, mx.nd.sigmoid, mx.nd.tanh, mx.nd.softmax
    for function, dtype in itertools.product(functions, ["float16", "float32", "float64"]):
        x = mx.nd.array([[3, -4]], dtype=dtype)
        x.attach_grad()
        with autograd.record():
            y = function(x)
        x[:] = mx.nd.array([[-1, 2]], dtype=dtype)
        y.backward(mx.nd.array([[1, 0]], dtype=dtype))
        yield (function.__name__, dtype), x.grad


@corner
def a_graphs_output_that_is_overwritten_between_the_passes():
    data = mx.sym.var("data")
    hidden = 2 * data
    for name, read in ("itself", hidden), ("a view", hidden.reshape((1, 2))):
        graph = mx.sym.Group([hidden, mx.sym.L2Normalization(read)])
        for static in False, True:
            net = mx.gluon.SymbolBlock(graph, data)
            net.hybridize(static_alloc=static, inline_limit=0)
            x = mx.nd.array([[3, -4]])
            x.attach_grad()
            with autograd.record():
                features, y = net(x)
            features[:] = mx.nd.array([[-1, 2]])
            y.backward(mx.nd.array([[1, 0]]))
            yield (name, static), x.grad
        executor = graph.simple_bind(mx.cpu(), data=x.shape)
        features, _ = executor.forward(is_train=True, data=x)
        features[:] = mx.nd.array([[-1, 2]])
        executor.backward([mx.nd.zeros(x.shape), mx.nd.array([[1, 0]])])
        yield (name, "executor"), executor.grad_dict["data"]


@corner
def the_norm_that_clipping_returns():
    norm = mx.gluon.utils.clip_global_norm([mx.nd.array([3, 4])], 1)
    yield "norm", (norm.item(), norm.astype(int), norm.shape)


@corner
def one_gradient_that_holds_an_error():
    for optimizer in "adam", "nag":
        parameters = [mx.gluon.Parameter(name, shape=1) for name in "abc"]
        for parameter in parameters:
            parameter.initialize(init="ones")
            parameter.grad()[:] = 1
            parameter.data()._fresh_grad = True
        mx.nd.random.normal(0, -1, out=parameters[1].grad())
        mx.gluon.Trainer(parameters, optimizer, {"learning_rate": 0.5}).step(1)
        for parameter in parameters:
            try:
                yield (optimizer, parameter.name), parameter.data().asnumpy()
            except mx.MXNetError:
                yield (optimizer, parameter.name), "an error"


@corner
def updates_of_infinities_and_nan():
    special = [np.inf, -np.inf, np.nan, 0, 1]
    weight, gradient = map(mx.nd.array, zip(*itertools.product(special, repeat=2)))
    for name, wd in itertools.product(list(UPDATES), [0, 0.25]):
        # Stock's multi_sgd_update turns an infinite weight into NaN, where its sgd_update keeps it.
        if not (name.startswith("multi") and name.endswith("sgd_update")):
            yield (name, wd), run_operator(name, weight, gradient, wd)


@corner
def dtypes_that_are_inferred_from_nothing():
    x, names = mx.sym.var("x"), ["BatchNorm", "LayerNorm", "InstanceNorm", "GroupNorm"]
    names += ["L2Normalization", "LeakyReLU", "softmax", "log_softmax", "norm", "moments", "tanh"]
    for name in names:
        yield name, getattr(mx.sym, name)(x).infer_type()
    yield "served", mx.nd.tanh(random(1))


@corner
def a_monitor_on_an_executor_without_requests():
    symbol, seen = mx.sym.relu(mx.sym.BatchNorm(mx.sym.var("x"), name="norm"), name="relu"), []
    executor = symbol.simple_bind(mx.cpu(), grad_req=None, x=(2, 3))
    executor.set_monitor_callback(lambda name, _: seen.append(name))
    yield "y", executor.forward(x=random(2, 3))[0].asnumpy()
    yield "seen", seen


@corner
def a_fixed_gamma_in_inference():
    for function, arguments in (mx.nd.BatchNorm, {}), (mx.nd.contrib.SyncBatchNorm, {"key": "k"}):
        gamma, *rest = (mx.nd.full(3, 2) for _ in range(4))
        yield function.__name__, function(random(2, 3), gamma, *rest, **arguments).asnumpy()
        yield (function.__name__, "gamma"), gamma


def calls_served():
    return sum(mxop.status()["ran"].values())


def save_outcomes(path):
    """For each corner, its results and whether mxop took part."""
    outcomes = {}
    for name, function in CORNERS.items():
        before = calls_served()
        results = {k: v.asnumpy() if isinstance(v, mx.nd.NDArray) else v for k, v in function()}
        outcomes[name] = results, calls_served() > before
    Path(path).write_bytes(pickle.dumps(outcomes))
