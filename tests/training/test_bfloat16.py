"""MXOP_PRECISION=bfloat16. It is read once, so each test starts processes."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

from checks import mxop_command
from support import QUICK_IMPORT, run_python

needs_the_instructions = pytest.mark.skipif(
    "avx512_bf16" not in Path("/proc/cpuinfo").read_text()
    or os.environ.get("MXOP_CPU", "avx512") != "avx512",
    reason="the processor lacks AVX512-BF16",
)
LOAD = "import json, mxop; mxop.load()\n"


def run(code, precision="bfloat16", **settings):
    return run_python(f"{LOAD}if True:{code}", MXOP_PRECISION=precision, **settings)


@needs_the_instructions
@pytest.mark.parametrize(
    ("call", "least"), [("convolutions(150)", 150), ("products()", 21), ("fused_layers()", 4)]
)
def test_operands_are_rounded_and_the_thread_count_changes_no_bit(call, least):
    code = f" import rounded_products; print(rounded_products.{call})"
    one, three = (run(code, _MXOP_ALGORITHM="8", OMP_NUM_THREADS=n).stdout for n in "13")
    assert one == three and int(one.split()[0]) >= least


@needs_the_instructions
def test_a_bottleneck_rounds_the_operands_of_its_two_products():
    code = """
        import hashlib
        from graph.test_bottlenecks import BLOCKS, Block
        from rounded_products import rounded
        for name in "one slice", "slices", "bands", "two layers":
            block = Block(*BLOCKS[name], ["leaky"] * 3)
            x, y = block.predict()
            errors = [np.median(abs(y - block.expected(x, f))) for f in (rounded, np.asarray)]
            assert 100 * errors[0] < errors[1] < 1e-2, (name, errors)
            assert abs(y - block.expected(x, rounded)).max() < 1e-2, name
            print(hashlib.sha1(y).hexdigest())
    """
    one, three = (run(code, OMP_NUM_THREADS=n).stdout for n in "13")
    assert one == three


def test_it_is_off_by_default():
    printed = run(" import rounded_products; print(rounded_products.products())", "").stdout
    assert printed.split()[0] == "0"


@needs_the_instructions
def test_nan_and_infinity_appear_where_they_did():
    code = """
        for value in np.inf, -np.inf, np.nan, 3.4e38, -3.4e38:
            x, weight = np.ones((3, 33, 8, 8), "f"), np.full((48, 33, 1, 1), 1 / 1024, "f")
            x[2, 32, 7, 7] = value
            for x, weight in (x, weight), (x[:, 1:], weight[:, 1:]):
                # No product with padding may spread the weight's value.
                window = mx.nd.ones((16, x.shape[1], 3, 3)) / 64
                window[0, 0, 0, 0] = value
                named = {"kernel": (3, 3), "pad": (1, 1), "num_filter": 16, "no_bias": True}
                padded = mx.nd.Convolution(mx.nd.ones((1, x.shape[1], 20, 20)) / 4, window, **named)
                x, weight = mx.nd.array(x), mx.nd.array(weight)
                weight.attach_grad()
                with mx.autograd.record():
                    y = mx.nd.Convolution(x, weight, kernel=(1, 1), num_filter=48, no_bias=True)
                y.backward(mx.nd.ones_like(y) / 1024)
                product = mx.nd.dot(weight[:, :, 0, 0], x[2])
                for array in y, weight.grad, product, padded:
                    values = array.asnumpy().ravel()
                    print(np.flatnonzero(~np.isfinite(values)), values[~np.isfinite(values)])
                    print(np.sign(values[-1]))
    """
    exact, rounded = (run(code, each, _MXOP_ALGORITHM="8").stdout for each in ("", "bfloat16"))
    assert exact == rounded and "-inf" in exact and "nan" in exact


@needs_the_instructions
@pytest.mark.parametrize(
    "layer", ["LSTM(71, 2, projection_size=33)", "GRU(64, bidirectional=True)"]
)
def test_recurrent_layers(layer):
    code = f"""
        mx.random.seed(0)
        net, x = mx.gluon.rnn.{layer}, mx.nd.random.normal(shape=(9, 13, 45))
        net.initialize(mx.init.Normal(0.1))
        x.attach_grad()
        with mx.autograd.record():
            y = net(x)
        y.backward(mx.nd.random.normal(shape=y.shape))
        arrays = y, x.grad, *(each.grad() for each in net.collect_params().values())
        print(json.dumps([each.asnumpy().ravel().tolist() for each in arrays]))
    """
    exact, rounded = (json.loads(run(code, each).stdout) for each in ("float32", "bfloat16"))
    for a, b in zip(exact, rounded):
        assert 1e-4 < np.linalg.norm(np.subtract(a, b)) / np.linalg.norm(a) < 2**-6


# They are UCI's handwritten digits (Alpaydin and Kaynak), as scikit-learn ships them.
TRAINING = """
        from mxnet.gluon import nn
        from sklearn.datasets import load_digits

        class Attention(nn.HybridBlock):
            def __init__(self):
                super().__init__()
                self.norm, self.project = nn.LayerNorm(), nn.Dense(192, flatten=False)
                self.mix = nn.HybridSequential()
                self.mix.add(nn.LayerNorm(), nn.Dense(128, "relu", flatten=False))
                self.mix.add(nn.Dense(64, flatten=False))

            def hybrid_forward(self, F, x):
                queries, keys, values = self.project(self.norm(x)).split(3, axis=2)
                x = x + F.batch_dot(F.batch_dot(queries, keys, False, True).softmax() / 8, values)
                return x + self.mix(x)

        mx.random.seed(0)
        net = nn.HybridSequential()
        if "{kind}" == "CNN":
            for width, window in (32, 3), (64, 1), (64, 3), (128, 1):
                net.add(nn.Conv2D(width, window), nn.BatchNorm(), nn.Activation("relu"))
        else:
            net.add(nn.HybridLambda(lambda F, x: x.reshape((0, 8, 8))))
            net.add(nn.Dense(64, flatten=False), Attention(), Attention())
        net.add(nn.Dense(10))
        net.initialize(mx.init.Xavier())
        net.hybridize()
        images, labels = load_digits(return_X_y=True)
        order = np.random.default_rng(0).permutation(len(labels))
        x, y = mx.nd.array(images[order].reshape(-1, 1, 8, 8) / 16), mx.nd.array(labels[order])
        trainer = mx.gluon.Trainer(net.collect_params(), "adam")
        loss = mx.gluon.loss.SoftmaxCELoss()
        for step in range(400):
            batch = slice(step % 20 * 64, step % 20 * 64 + 64)
            trainer.set_learning_rate(2e-3 * (1 - step / 400))
            with mx.autograd.record():
                losses = loss(net(x[batch]), y[batch])
            losses.backward()
            trainer.step(64)
        accuracy = (net(x[1280:]).argmax(1) == y[1280:]).mean().asscalar()
        assert all(each.data().dtype == np.float32 for each in net.collect_params().values())
        print(accuracy, losses.sum().asscalar())
"""


@needs_the_instructions
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["CNN", "Transformer"])
def test_a_network_trains_to_the_accuracy_of_float32(kind):
    (exact, exact_loss), (rounded, loss) = (
        map(float, run(TRAINING.format(kind=kind), each, OMP_NUM_THREADS="1").stdout.split())
        for each in ("float32", "bfloat16")
    )
    assert loss != exact_loss and exact > 0.95 and rounded > exact - 0.01


def test_without_the_instructions_it_says_so_once():
    code = " import rounded_products; print(rounded_products.products())"
    result = run(code, " BF16", MXOP_CPU="baseline")
    assert result.stdout.split()[0] == "0" and result.stderr.count("products stay float32") == 1


def test_an_unknown_value_fails_the_load(tmp_path):
    result = mxop_command(tmp_path, "doctor", MXOP_PRECISION="half")
    assert "MXOP_PRECISION is 'half'; valid values: float32, bfloat16" in result.stdout


@needs_the_instructions
def test_the_doctor_names_the_instructions_and_passes(tmp_path):
    result = mxop_command(tmp_path, "doctor", MXOP_PRECISION="bfloat16")
    assert result.returncode == 0, result.stdout
    assert re.search(r"Products: +in bfloat16; this processor has AVX512-BF16", result.stdout)


@needs_the_instructions
def test_the_check_shows_what_it_costs(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(QUICK_IMPORT + "x = mx.nd.random.normal(shape=(64, 64)); mx.nd.dot(x, x)")
    result = mxop_command(tmp_path, "run", "--check", program, MXOP_PRECISION="bfloat16")
    assert result.returncode == 0 and "0 wrong" in result.stderr, result.stderr
    (change,) = re.findall(r"dot .*: outputs by ([\d.]+)%", result.stderr)
    assert 0.1 < float(change) < 0.4
