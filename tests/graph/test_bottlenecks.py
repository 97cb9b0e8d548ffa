"""In prediction, a depthwise layer runs as one operator with the pointwise layers round it."""

import random

import mxnet as mx
import numpy as np
import pytest
from graph.test_serving import ENDINGS, EPS, as_block, convolve

from mxop._library import instruction_set

from operators import served
from support import blocked, run_python

pytestmark = pytest.mark.skipif(instruction_set() == "baseline", reason="fused layers need AVX2")
THREE = {"kernel": (3, 3), "pad": (1, 1)}
HIDDEN_ENDINGS = ["nothing", "relu", "relu6", "leaky", "prelu", "hard-swish"]
# The input's shape, the hidden channels, the outputs if there is a third layer, and the window.
BLOCKS = {
    "one slice": ((1, 16, 9, 11), 96, 16, THREE),
    "slices": ((1, 48, 7, 7), 296, 48, THREE),
    "bands": ((3, 24, 61, 50), 144, 24, THREE),
    "two layers": ((2, 40, 14, 13), 120, None, {"kernel": (5, 5), "pad": (2, 2)}),
    "long sums": ((1, 300, 8, 6), 320, None, THREE),
    "strided": ((1, 17, 75, 64), 35, 9, {**THREE, "stride": (2, 2)}),
    "a band of padding": ((1, 8, 2, 700), 16, 8, {"kernel": (1, 3), "pad": (9, 0)}),
}


class Block:
    def __init__(self, shape, hidden, outputs, window, endings=("relu6", "relu6", "nothing")):
        self.shape, self.rng = shape, np.random.default_rng(0)
        depthwise = {**window, "num_filter": hidden, "num_group": hidden}
        pointwise = [{"kernel": (1, 1), "num_filter": n} for n in (hidden, outputs) if n]
        self.layers = list(zip([pointwise[0], depthwise, *pointwise[1:]], endings))
        self.symbol = x = mx.sym.var("data")
        for k, (arguments, ending) in enumerate(self.layers):
            y = mx.sym.Convolution(self.symbol, name=f"layer{k}", **arguments)
            y = mx.sym.BatchNorm(y, name=f"bn{k}", fix_gamma=False, eps=EPS)
            prelu = mx.sym.LeakyReLU(y, mx.sym.var(f"slopes{k}"), act_type="prelu")
            self.symbol = prelu if ending == "prelu" else ENDINGS[ending][0](y, x)
        weights, _, states = self.symbol.infer_shape(data=shape)
        names = self.symbol.list_arguments() + self.symbol.list_auxiliary_states()
        self.values = {
            name: mx.nd.array(
                self.rng.uniform(0.5 if "var" in name else -1, 1, own) / np.sqrt(np.prod(own[1:]))
            )
            for name, own in zip(names, weights + states)
            if name != "data"
        }
        self.net = as_block(self)
        self.net.hybridize()

    def predict(self, shape=None, layout=lambda x: x, nodes=1):
        x = self.rng.normal(0, 2, shape or self.shape).astype("float32")
        given = layout(mx.nd.array(x))
        with served() as counts:
            y = self.net(given).asnumpy()
        assert counts["fused layer"] == nodes, counts
        return x, y

    def expected(self, x, of_operands=np.asarray):
        values = {k: v.data().asnumpy().astype(float) for k, v in self.net.collect_params().items()}
        y = x = x.astype(float)
        for k, (arguments, ending) in enumerate(self.layers):
            operands = map(np.asarray if k == 1 else of_operands, (y, values[f"layer{k}_weight"]))
            names = "layer{}_bias", "bn{}_moving_mean", "bn{}_moving_var", "bn{}_gamma", "bn{}_beta"
            bias, mean, var, gamma, beta, slopes = (
                np.reshape(values.get(name.format(k), 0), (-1, 1, 1))
                for name in (*names, "slopes{}")
            )
            y = (convolve(*operands, **arguments) + bias - mean) / np.sqrt(var + EPS) * gamma + beta
            y = ENDINGS[ending][1](y, x, slopes)
        return y

    def check(self, **how):
        x, y = self.predict(**how)
        np.testing.assert_allclose(y, self.expected(x), 2e-5, 2e-5)


@pytest.mark.kernels
@pytest.mark.parametrize("name", BLOCKS)
def test_each_way_of_cutting_the_work(name):
    block = Block(*BLOCKS[name])
    block.check()
    if block.shape[1] % 8 == 0:
        block.check(layout=blocked)


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(40))
def test_any_channels_windows_and_endings(seed):
    draw = random.Random(seed)
    hidden = draw.choice([draw.randint(16, 300), 16 * draw.randint(1, 20)])
    shape = draw.randint(1, 3), draw.randint(1, 64), draw.randint(16, 40), draw.randint(16, 40)
    sides = [draw.choice([(1, 1), (2, 1), (3, 1), (3, 1), (3, 2), (5, 1)]) for _ in range(2)]
    window = dict(zip(("kernel", "dilate"), zip(*sides)))
    window.update(pad=tuple(draw.choices(range(3), k=2)), stride=tuple(draw.choices([1, 2], k=2)))
    outputs = draw.choice([None, draw.randint(1, hidden // 2), hidden // 16 * 8])
    Block(shape, hidden, outputs, window, draw.choices(HIDDEN_ENDINGS, k=3)).check()


@pytest.mark.parametrize("ending", ["residual", "late residual"])
@pytest.mark.parametrize("name", ["slices", "bands"])
def test_only_the_last_layer_may_add_a_shortcut(name, ending):
    Block(*BLOCKS[name], ("relu", "relu", ending)).check(layout=blocked)
    shape = 1, 32, 9, 8
    Block(shape, 32, None, THREE, ("relu", ending)).check()
    Block(shape, 32, 16, THREE, (ending, "relu", "relu")).check(nodes=3)
    Block(shape, 32, 16, THREE, ("relu", ending, "relu")).check(nodes=2)


def test_a_hidden_value_that_is_read_elsewhere_is_written():
    block = Block(*BLOCKS["one slice"], ("nothing",) * 3)
    hidden = block.symbol.get_internals()["bn0_output"]
    block.symbol = mx.sym.broadcast_add(block.symbol, hidden.mean())
    block.net = as_block(block)
    block.net.hybridize()
    x, y = block.predict(nodes=3)
    expected, block.layers = block.expected(x), block.layers[:1]
    np.testing.assert_allclose(y, expected + block.expected(x).mean(), 2e-5, 2e-5)


@pytest.mark.parametrize("name", ["slices", "two layers"])
def test_shapes_that_do_not_suit_its_kernel(name):
    block = Block(*BLOCKS[name])
    for image in block.shape[2:], (1, 1), (3, 4), (2, 1100), (20, 21):
        block.check(shape=(2, block.shape[1], *image))


@pytest.mark.parametrize("name", ["slices", "two layers"])
def test_an_infinite_weight_does_not_meet_the_padding(name):
    block = Block(*BLOCKS[name], ("relu6",) * 3)
    block.net.params["bn0_beta"].data()[:] = 50  # so that no hidden value is 0
    weight = block.net.params["layer1_weight"].data()
    block.check()
    weight[3, 0, 0, 0] = np.inf
    x, y = block.predict()
    weight[3, 0, 0, 0] = 1e30  # which the clip makes the same
    np.testing.assert_allclose(y, block.expected(x), 2e-5, 2e-5)


def test_the_thread_count_changes_no_bit():
    code = """
        import hashlib
        import mxop; mxop.load()
        from graph.test_bottlenecks import BLOCKS, Block
        for arguments in BLOCKS.values():
            print(hashlib.sha1(Block(*arguments).predict()[1]).hexdigest())
    """
    one, *others = (run_python(code, OMP_NUM_THREADS=n).stdout for n in "1237")
    assert one and others == [one] * 3
