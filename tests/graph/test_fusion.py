"""A fused chain computes what its operators do, and nothing else can tell that it is fused."""

import itertools
from dataclasses import replace

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn

import mxop

from chains import FRONT_ENDS, Block, Chain, assert_agree, reference, run
from operators import served
from support import blocked, is_blocked, run_python

ACTIVATIONS = ["Activation", "relu", "clip", "leaky", "prelu"]
PATTERNS = [
    *(
        Chain(norm, kind)
        for norm in ("BatchNorm", "SyncBatchNorm", "InstanceNorm")
        for kind in ACTIVATIONS
    ),
    *(
        Chain("GroupNorm", kind, gamma_per_group=each)
        for kind in ACTIVATIONS[:4]
        for each in (False, True)
    ),
    *(
        Chain(norm, addend=side)
        for norm in ("BatchNorm", "GroupNorm")
        for side in ("first", "last")
    ),
    Chain("SyncBatchNorm", "relu", "first"),
    Chain("InstanceNorm", "relu", "last"),
    Chain(activation="prelu", one_slope=True, axis=-1),
    Chain(activation="leaky", slope=-2),
    Chain(activation="clip", bounds=(1, -1)),
    Chain(activation="clip", bounds=(0, np.inf)),
]
# Runs, short rows, lines that are joined, wide rows, slabs, and one value for each channel.
SHAPES = [
    ((2, 6, 300), 1),
    ((20, 6, 9), 1),
    ((700, 3), 1),
    ((9, 5, 200), -1),
    ((2, 2, 40_000), 1),
    ((3, 4, 2, 5), 2),
]


def label(chain):
    changed = {k: v for k, v in vars(chain).items() if k != "given" and v != getattr(Chain(), k)}
    return " ".join(f"{name}={value}" for name, value in changed.items()) or "plain"


def fused_places():
    return sum(n for kind, n in mxop.status()["fused"].items() if kind != "elementwise chain")


def run_fused(chain, front_end):
    before = fused_places()
    results = run(chain, front_end)
    assert fused_places() == before + 1
    return results


@pytest.mark.parametrize("chain", PATTERNS, ids=label)
def test_each_pattern_in_each_front_end(chain):
    for front_end, train in itertools.product(FRONT_ENDS, (True, False)):
        varied = replace(chain, train=train)
        assert_agree(run_fused(varied, front_end), reference(varied), chain.dtype)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("activation", ["Activation", "clip", "prelu"])
def test_each_dtype_and_shape(dtype, activation):
    for shape, axis in SHAPES:
        chain = Chain("BatchNorm", activation, "", shape, axis, dtype, one_slope=axis != 1)
        assert_agree(run_fused(chain, "bind"), reference(chain), dtype)
        if activation == "Activation":
            chain = replace(chain, addend="last")
            assert_agree(run_fused(chain, "bind"), reference(chain), dtype)


@pytest.mark.kernels
@pytest.mark.parametrize(
    "chain",
    [
        Chain(),
        Chain(addend="first"),
        Chain(activation="leaky"),
        Chain(activation="prelu"),
        Chain("InstanceNorm", "prelu"),
        Chain("GroupNorm", addend="last"),
        Chain("GroupNorm", gamma_per_group=True),
    ],
    ids=label,
)
def test_blocked_data(chain):
    for shape in (2, 32, 9, 9), (20, 16, 2, 2), (3, 48, 1, 5):
        varied = replace(chain, shape=shape, blocked=True)
        assert_agree(run_fused(varied, "hybrid"), reference(varied), chain.dtype)
        varied = replace(varied, feeds_a_convolution=True)  # so its output is blocked too
        assert_agree(run_fused(varied, "hybrid"), reference(varied), chain.dtype)


@pytest.mark.parametrize(
    "chain",
    [Chain(addend="first"), Chain(activation="prelu"), Chain("GroupNorm", addend="last")],
    ids=label,
)
@pytest.mark.parametrize("front_end", FRONT_ENDS)
def test_requests(chain, front_end):
    for x, parameters, extra in itertools.product(["write", "add", "null"], repeat=3):
        requests = {"x": x, "gamma": parameters, "beta": parameters, "extra": extra}
        if {x, parameters, extra} == {"null"}:
            continue
        varied = replace(chain, requests=requests)
        results, expected = run_fused(varied, front_end), reference(varied)
        if parameters == "null":  # whether a frozen layer's statistics move is tested elsewhere
            unfused = run(varied, "imperative")
            expected.update(
                {
                    name: unfused[name]
                    for name in ("mean", "var")
                    if name in unfused and front_end != "bind"
                }
            )
            if front_end == "bind" and x == "null" and "mean" in expected:
                expected.update({name: chain.arrays()[name].asnumpy() for name in ("mean", "var")})
        assert_agree(results, expected, chain.dtype)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("activation", [*ACTIVATIONS, "add"])
def test_nan_infinities_and_bounds_go_as_they_do_unfused(dtype, activation):
    """The moving statistics make the normalization exact, so that values land on the bounds."""
    x = np.tile([np.nan, np.inf, -np.inf, 0, -0.0, -0.25, 1.5, 1, -1, 2], (2, 2, 1))
    ones, zeros = np.ones(2), np.zeros(2)
    given = {"x": x, "gamma": ones, "beta": zeros, "mean": zeros, "var": ones - 1e-3}
    chain = Chain(
        activation=activation,
        shape=x.shape,
        dtype=dtype,
        train=False,
        given=given,
        requests={"gamma": "null"},
    )
    if activation == "add":
        chain = replace(chain, activation="Activation", addend="last")
    assert_agree(run_fused(chain, "hybrid"), run(chain, "imperative"), dtype)


@pytest.mark.kernels
@pytest.mark.parametrize(
    "dtype, scale", [("float32", 1e30), ("float32", 1e37), ("float32", 1e-42), ("float64", 1e200)]
)
@pytest.mark.parametrize("activation", ["Activation", "prelu"])
def test_channels_at_the_ends_of_the_range(dtype, scale, activation):
    chain = Chain(activation=activation, dtype=dtype)
    x = np.random.default_rng(1).normal(size=chain.shape)
    x[:, 1] *= scale
    chain.given = {"x": x}
    results, expected = run_fused(chain, "hybrid"), reference(chain)
    for values in results, expected:
        del values["var"]  # beyond the dtype
        values["dx"][:, 1] *= max(scale, 1)
    assert_agree(results, expected, dtype)


def test_the_backward_pass_sees_the_mask_of_the_forward_pass():
    """A large saved mean is too coarse to tell on which side of zero a value is."""
    x = 1e6 + np.random.default_rng(1).integers(-3, 4, (50, 8)) / 16
    beta = np.linspace(-0.2, 0.2, 8)
    chain = Chain(shape=x.shape, given={"x": x, "dy": np.ones(x.shape), "beta": beta})
    results = run_fused(chain, "hybrid")
    np.testing.assert_array_equal(results["dbeta"], (results["y"] > 0).sum(0))


def test_empty_batch():
    with mx.np_shape():
        results = run(Chain(activation="prelu", one_slope=True, shape=(0, 4, 3)), "hybrid")
    assert results["y"].shape == (0, 4, 3)
    assert not results["dextra"].any() and not results["dgamma"].any()


# ---- What is left alone


def batch_norm(x, **arguments):
    return mx.sym.BatchNorm(x, name="bn", fix_gamma=False, **arguments)


def read_twice(x):
    y = batch_norm(x)
    return mx.sym.relu(y) * y


def also_an_output(x):
    y = batch_norm(x)
    return mx.sym.Group([mx.sym.relu(y), y])


def moments_are_read(x):
    y, mean, _ = batch_norm(x, output_mean_var=True)
    return mx.sym.Group([mx.sym.relu(y), mean])


def sum_is_read_twice(x):
    total = batch_norm(x) + x
    return mx.sym.relu(total) * total


def addition_broadcasts(x):
    return mx.sym.relu(mx.sym.broadcast_add(batch_norm(x), mx.sym.mean(x, 0, keepdims=True)))


def slopes_cross_the_channels(x):
    return mx.sym.LeakyReLU(batch_norm(x, axis=2), act_type="prelu")


@pytest.mark.parametrize(
    "build",
    [
        read_twice,
        also_an_output,
        moments_are_read,
        sum_is_read_twice,
        addition_broadcasts,
        slopes_cross_the_channels,
    ],
)
def test_is_not_fused(build):
    before = fused_places()
    build(mx.sym.var("x")).simple_bind(mx.cpu(), x=(2, 4, 4)).forward(is_train=True)
    assert fused_places() == before


def test_an_addition_is_fused_for_the_shapes_at_which_it_does_not_broadcast():
    class Residual(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm()

        def hybrid_forward(self, F, x, shortcut):
            return F.relu(F.broadcast_add(self.norm(x), shortcut))

    block, before = Residual(), fused_places()
    block.initialize()
    block.hybridize()
    for rows, shortcut_rows in (3, 3), (3, 1), (1, 3), (5, 5):
        x, shortcut = (mx.nd.random.normal(shape=(n, 4)) for n in (rows, shortcut_rows))
        expected = np.maximum(x.asnumpy() / np.sqrt(1 + 1e-5) + shortcut.asnumpy(), 0)
        np.testing.assert_allclose(block(x, shortcut).asnumpy(), expected, atol=1e-6)
    assert fused_places() == before + 1


def test_an_executor_is_reshaped_until_an_addition_broadcasts():
    symbol = mx.sym.relu(mx.sym.broadcast_add(batch_norm(mx.sym.var("x"), eps=1), mx.sym.var("a")))
    executor = symbol.simple_bind(mx.cpu(), x=(4, 2), a=(4, 2))
    executor.arg_dict["bn_gamma"][:] = 1
    for rows in 3, 1:
        executor = executor.reshape(x=(3, 2), a=(rows, 2))
        (y,) = executor.forward(x=mx.nd.ones((3, 2)), a=mx.nd.ones((rows, 2)))
        assert y.asnumpy().tolist() == [[2, 2]] * 3


def test_names_need_not_be_ascii():
    before = fused_places()
    executor = mx.sym.relu(batch_norm(mx.sym.var("图像")), name="é").simple_bind(
        mx.cpu(), 图像=(2, 2)
    )
    assert fused_places() == before + 1
    assert list(executor.output_dict) == ["é_output"]


def test_numpy_mode():
    class Residual(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.norms = nn.HybridSequential()
            self.norms.add(nn.BatchNormReLU(), mx.gluon.contrib.nn.SyncBatchNorm(num_devices=1))

        def hybrid_forward(self, F, x):
            return F.npx.relu(self.norms(x) + x)

    x, before = np.float32([[-1, 2], [3, -4]]), fused_places()
    with mx.np_shape(), mx.util.np_array():
        block = Residual()
        block.initialize()
        for is_hybrid in False, True:
            block.hybridize(is_hybrid)
            y = block(mx.np.array(x))
            assert isinstance(y, mx.np.ndarray)
            np.testing.assert_allclose(y.asnumpy(), 2 * np.maximum(x, 0), 1e-4)
    assert fused_places() == before + 2


def test_an_output_is_blocked_only_where_stocks_is():
    for activation, expected in ("Activation", True), ("clip", False), ("prelu", False):
        chain = Chain(activation=activation, shape=(2, 16, 3, 3))
        arrays = chain.arrays()
        del arrays["dy"]
        arrays["x"] = blocked(arrays["x"])
        block = Block(chain, list(arrays))
        block.hybridize()
        assert is_blocked(block(*arrays.values())) == expected


@pytest.mark.parametrize("cut", [5, 8, 16])
def test_the_addend_is_a_concatenation(cut):
    """Its gradient is blocked, and stock's concat ends the process if that cuts a block."""

    class Concatenated(Chain):
        def compute(self, F, arrays):
            parts = (F.slice_axis(arrays["extra"], 1, *ends) for ends in ((0, cut), (cut, 32)))
            return super().compute(F, {**arrays, "extra": F.concat(*parts)})

    chain = Concatenated(addend="last", shape=(2, 32, 3, 3), blocked=True)
    assert_agree(run_fused(chain, "hybrid"), reference(chain), chain.dtype)


@pytest.mark.parametrize("inline_limit", [0, 99])
@pytest.mark.parametrize("first", [16, 24, 5, "given"])
def test_a_concats_gradient_is_blocked_only_if_no_user_gets_it(first, inline_limit):
    class Joined(nn.HybridBlock):
        def hybrid_forward(self, F, x, left, right, last):
            def convolve(data, weight, filters):
                return F.Convolution(data, weight, kernel=(1, 1), num_filter=filters, no_bias=True)

            part = left if is_given else convolve(x, left, first)
            return convolve(F.concat(part, convolve(x, right, 32)), last, 16)

    rng, is_given, image = np.random.default_rng(0), first == "given", (2, 16, 20, 20)
    width = 16 if is_given else first
    shapes = image, image if is_given else (width, 16, 1, 1), (32, 16, 1, 1), (16, width + 32, 1, 1)
    values = [rng.integers(-2, 3, shape).astype(float) for shape in shapes]
    arrays, dy = [mx.nd.array(each) for each in values], rng.integers(-2, 3, image)
    block, before = Joined(), fused_places()
    block.hybridize(inline_limit=inline_limit)
    for array in arrays:
        array.attach_grad()
    with mx.autograd.record():
        y = block(*arrays)
    assert "mxop" not in mx.autograd.get_symbol(y).tojson() or not inline_limit
    y.backward(mx.nd.array(dy))
    assert fused_places() == before + (not is_given)

    joined = np.einsum("kj,nkhw->njhw", values[3][:, :, 0, 0], dy)
    for array, part in zip(arrays[1:], np.split(joined, [width], 1)):
        expected = part if array.shape == image else np.einsum("njhw,nchw->jc", part, values[0])
        assert not is_blocked(array.grad)
        np.testing.assert_array_equal(array.grad.asnumpy().squeeze(), expected)


def test_a_monitor_sees_every_output():
    symbol = mx.sym.relu(batch_norm(mx.sym.var("x"), eps=1), name="relu")
    executor, seen = symbol.simple_bind(mx.cpu(), x=(2, 1)), []
    (y,) = executor.outputs
    executor.arg_dict["bn_gamma"][:] = 1
    executor.set_monitor_callback(lambda name, _: seen.append(name.decode()))
    executor.forward(x=mx.nd.array([[-1], [2]]))
    assert y.asnumpy().tolist() == [[0], [2]]
    assert seen == ["bn_output", "bn_mean", "bn_var", "relu_output"]

    block, seen = nn.HybridSequential(), []
    block.add(nn.BatchNorm(prefix="bn_"), nn.Activation("relu", prefix="relu_"))
    block.initialize()
    block.hybridize(static_alloc=True)
    block.register_op_hook(lambda name, *_: seen.append(name.decode()))
    block(mx.nd.ones((2, 1))).wait_to_read()
    assert {"bn_fwd_output", "relu_fwd_output"} <= set(seen)


SHOW_THE_GRAPH = """
    import hashlib, pathlib
    from mxnet.contrib import quantization
    net = mx.gluon.model_zoo.vision.resnet.BasicBlockV1(8, 1, True, 8, prefix="")
    net.initialize(mx.init.One())
    net.hybridize()
    net(mx.nd.ones((1, 8, 4, 4)))
    net.export(sys.argv[1] + "/net")
    symbol, weights, states = mx.model.load_checkpoint(sys.argv[1] + "/net", 0)
    module = mx.mod.Module(symbol, label_names=None)
    module.bind([("data", (1, 8, 4, 4))])
    module.set_params(weights, states)
    module.save_checkpoint(sys.argv[1] + "/module", 0)
    (executor,) = module._exec_group.execs
    for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
        print(path.name, hashlib.sha1(path.read_bytes()).hexdigest())
    print(list(executor.arg_dict), list(executor.aux_dict), list(executor.output_dict))
    print(net._cached_graph[1].get_internals().list_outputs())
    print(executor.get_optimized_symbol().tojson())
    print(quantization.quantize_graph(symbol, weights, states, calib_mode="none")[0].tojson())
"""


def test_files_and_tools_see_stocks_graph(tmp_path):
    with_mxop = f"    import mxop; mxop.load()\n{SHOW_THE_GRAPH}\n    assert mxop.status()['fused']"
    assert run_python(with_mxop, tmp_path).stdout == run_python(SHOW_THE_GRAPH, tmp_path).stdout


@pytest.mark.parametrize(
    "setting, expected", [("-fusion", []), ("-clip,-InstanceNorm", ["BatchNorm + relu"])]
)
def test_can_be_left_out(setting, expected):
    code = """
        import mxop; mx.library.load(mxop.library_path(), verbose=False)
        x = mx.sym.var("x")
        y = mx.sym.relu(mx.sym.InstanceNorm(mx.sym.relu(mx.sym.BatchNorm(x))))
        block = mx.gluon.SymbolBlock(mx.sym.BatchNorm(y).clip(0, 6), x)
        block.initialize()
        block.hybridize()
        block(mx.nd.ones((2, 2, 2)))
        print(list(mxop.status()["fused"]))
    """
    assert run_python(code, MXOP_REPLACE=setting).stdout.strip() == str(expected)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("shape, axis", [((6, 4), 1), ((2, 3, 3, 4), -1), ((2, 4, 3, 3), 1)])
def test_batch_norm_with_relu(dtype, shape, axis):
    for front_end, train in itertools.product(["imperative", *FRONT_ENDS], (True, False)):
        chain = Chain("BatchNormWithReLU", shape=shape, axis=axis, dtype=dtype, train=train)
        assert_agree(run(chain, front_end), reference(chain), dtype)


def test_batch_norm_with_relu_of_plain_data_before_a_convolution():
    chain = Chain("BatchNormWithReLU", shape=(3, 16, 3, 4), feeds_a_convolution=True)
    assert_agree(run(chain, "imperative"), reference(chain), chain.dtype)


def test_two_chains_on_the_same_input_stay_two():
    """MXNet merges the nodes of a hybridized block that have the same inputs and arguments."""
    shared = mx.sym.flip(mx.sym.var("x"), axis=0)
    outputs = [mx.sym.exp(shared * 2), mx.sym.exp(shared * 3), mx.sym.exp(shared + 2)]
    graph = mx.nd.CachedOp(mx.sym.Group(outputs), [("inline_limit", 0)])
    before, x = mxop.status()["ran"].get("fused chain", 0), np.float32([1, -1])
    actual = [each.asnumpy() for each in graph(mx.nd.array(x[::-1]))]
    np.testing.assert_allclose(actual, [np.exp(2 * x), np.exp(3 * x), np.exp(x + 2)], 1e-6)
    assert mxop.status()["ran"]["fused chain"] == before + 3


def test_a_value_that_a_chain_reads_twice_gets_both_gradients():
    inner = mx.sym.flip(mx.sym.var("x"), axis=0) * 2
    x = np.float32([0.5, -1, 0.25])
    executor = (inner * mx.sym.exp(inner)).simple_bind(mx.cpu(), x=x.shape)
    with served() as counts:
        executor.forward(True, x=x), executor.backward(mx.nd.ones(3))
    assert counts["fused chain backward"] == 1
    expected = 2 * np.exp(2 * x) * (1 + 2 * x)
    np.testing.assert_allclose(executor.grad_dict["x"].asnumpy(), expected, 1e-6, 1e-6)


def test_a_norm_does_not_move_past_another_that_shares_its_statistics():
    shared = [mx.sym.var(name) for name in ("gamma", "beta", "mean", "var")]
    first, second = (mx.sym.BatchNorm(mx.sym.var(name), *shared, momentum=0.5) for name in "ab")
    y = mx.sym.relu(first + mx.sym.flip(second, axis=0))
    before = fused_places()
    executor = y.simple_bind(mx.cpu(), a=(2, 1), b=(2, 1))
    executor.forward(True, a=np.full((2, 1), 4), b=np.full((2, 1), 16))
    executor.backward(mx.nd.ones((2, 1))), mx.nd.waitall()
    # As in stock, the first norm updates it first.
    assert executor.aux_dict["mean"].asscalar() == (4 / 2 + 16) / 2
    assert fused_places() == before
