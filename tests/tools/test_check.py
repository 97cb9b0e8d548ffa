"""`mxop run --check`, `mxop replay` and mxop.check(). test_planted.py plants faults in the C++."""

import functools
import os
import re
import signal
import stat
import subprocess
import sys
import textwrap
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest

import mxop
from mxop._check import review, samples, summary

from checks import NEARER, UNCHECKED, WRONG, checked, mxop_command, verdicts
from support import QUICK_IMPORT

TRAINING = """
    import hashlib
    from mxnet.gluon import nn
    mx.random.seed(0)
    np.random.seed(0)
    net = nn.Sequential()
    body = nn.HybridSequential(prefix="body_")
    body.add(nn.Conv2D(16, 3), nn.BatchNorm(), nn.Activation("relu"), nn.Dropout(0.3))
    body.hybridize()
    net.add(body, nn.Conv2D(16, 3, prefix="conv_"), nn.BatchNorm(), nn.Dropout(0.5), nn.Dense(3))
    net.initialize()
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd")
    module = mx.mod.Module(mx.sym.SoftmaxOutput(body(mx.sym.var("data")).flatten(), name="softmax"))
    module.bind([("data", (4, 16, 12, 12))], [("softmax_label", (4,))])
    module.init_params()
    module.init_optimizer()
    for _ in range(3):
        x = mx.nd.random.normal(shape=(4, 16, 12, 12))
        with mx.autograd.record():
            loss = mx.nd.softmax(net(x)) * mx.nd.array([1, 0, -2])
        loss.backward()
        trainer.step(4)
        module.forward_backward(mx.io.DataBatch([x], [mx.nd.arange(4)]))
        module.update()
    arrays = [net(x), mx.nd.random.uniform(shape=3), *module.get_params()[0].values()]
    arrays += [each.data() for each in net.collect_params().values()]
    print(hashlib.sha1(b"".join(array.asnumpy().tobytes() for array in arrays)).hexdigest())
"""
# It makes every process that loads mxop wrong, unless MXOP_REPLACE leaves out the part.
PLANTING = """
from mxop._after_import import after_import

def plant(trainers):
    install = trainers.install
    trainers.install = lambda: (install(), spoil())

def spoil():
    import mxnet as mx
    from mxop._library import is_replaced
    from mxop._patches import functions, graphs
    invoke, bind = mx.nd.register._imperative_invoke, graphs.StockCachedOp
    spoilt = filter(is_replaced, ["tanh", "sigmoid"])
    names = {functions.handle_of(name).value: name for name in spoilt}

    def faulty(operator, *arguments):
        y = invoke(operator, *arguments)
        if names.get(operator) == "tanh":
            return y * 1.001
        if names.get(operator) == "sigmoid":  # its gradient is wrong where the head's is negative
            return Lopsided()(y)
        return y

    class Lopsided(mx.autograd.Function):
        forward = lambda self, y: y + 0
        backward = lambda self, dy: abs(dy)

    mx.nd.register._imperative_invoke = faulty
    if is_replaced("fusion"):
        graphs.StockCachedOp = lambda symbol, flags: bind(
            mx.sym.Group([each + 0.01 for each in symbol]), flags
        )

after_import("mxop._patches.trainers", plant)
"""
FAULTY = """
    x = mx.nd.random.normal(shape=(8, 5))
    x.attach_grad()
    chain = mx.gluon.nn.HybridLambda(lambda F, x: F.exp(F.sin(x) * 2) + 1, prefix="chain_")
    chain.hybridize()
    with mx.autograd.record():
        loss = mx.nd.sigmoid(x) * -1 + mx.nd.sigmoid(x.T).T + mx.nd.tanh(x)
    loss.backward()
    chain(x)
    dropped = mx.gluon.nn.HybridLambda(lambda F, x: F.Dropout(chain(x)), prefix="dropped_")
    dropped.hybridize()
    with mx.autograd.record():
        dropped(x)
"""


def planting(folder):
    """The environment that has the faults."""
    (folder / "sitecustomize.py").write_text(PLANTING)
    return {"PYTHONPATH": os.pathsep.join([str(folder), str(Path(mxop.__file__).parents[1])])}


def test_a_sound_program_is_unchanged_and_agrees(tmp_path):
    done, findings = checked(tmp_path, TRAINING)
    plain = mxop_command(tmp_path, "run", "-c", QUICK_IMPORT + textwrap.dedent(TRAINING))
    assert (done.returncode, done.stdout) == (0, plain.stdout), done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["found.json"]
    found = verdicts(findings)
    assert found.pop("Trainer.step") == found.pop("Module.update") == UNCHECKED
    assert set(found.values()) == {"agrees"}, done.stderr
    for start in [
        "block body (4, 16, 12, 12), tr",
        "executor of softmax_output",
        "BatchNorm (4, 16, 8, 8)",
        "Dropout",
    ]:
        call = next(each for name, each in findings.items() if name.startswith(start))
        assert call["mxop_seconds"] > 0 and call["stock_seconds"] > 0 and call["served_by"]
    assert "softmax backward" in findings["softmax (4, 3), training"]["served_by"]
    assert re.search(r"\d+ agreeing, 0 nearer the truth, 0 wrong, 2 not checked", done.stderr)


def test_faults_are_named_saved_and_avoided(tmp_path):
    planted = planting(tmp_path)
    done, findings = checked(tmp_path, FAULTY, **planted)
    assert done.returncode == 1 and "holds your data" in done.stderr
    wrong = {name: each for name, each in findings.items() if each["verdict"] == WRONG}
    assert {name: each["avoided_by"] for name, each in wrong.items()} == {
        "tanh (8, 5), training": "-tanh",
        "sigmoid (8, 5), training": "-sigmoid",  # and not the call whose head gradient is positive
        "block chain (8, 5)": "-fusion",
        "block dropped (8, 5), training": "-fusion",
    }
    fault = wrong["sigmoid (8, 5), training"]
    assert "the gradient of input 0" in fault["reason"]
    case = Path(fault["case"])
    assert f"MXOP_REPLACE=-sigmoid\n  To replay it, run: mxop replay {case}\n" in done.stderr
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o77 for path in [case, *case.iterdir()])
    assert mxop_command(tmp_path, "replay", case, **planted).returncode == 1
    assert (
        mxop_command(tmp_path, "replay", case, MXOP_REPLACE="-sigmoid", **planted).returncode == 0
    )
    assert checked(tmp_path, "mx.nd.ones(3).tanh(); sys.exit(7)", **planted)[0].returncode == 7


def test_where_stock_is_the_wrong_one(tmp_path):
    program = """
        from mxnet.gluon import nn
        def trained(function, x):
            x = x if isinstance(x, mx.nd.NDArray) else mx.nd.random.normal(shape=x)
            x.attach_grad()
            with mx.autograd.record():
                y = function(x)
            y.backward(mx.nd.random.normal(shape=y.shape, dtype=y.dtype))

        mx.nd.L2Normalization(mx.nd.array([[300, 400]], dtype="float16"))
        x, gamma = mx.sym.var("x"), mx.sym.var("gamma")
        graph = mx.sym.sin(mx.sym.LeakyReLU(x * 2, gamma, act_type="prelu"), name="prelu")
        executor = graph.simple_bind(mx.cpu(), x=(8, 3, 5))
        executor.forward(True, x=mx.nd.random.normal(shape=(8, 3, 5)), gamma=np.full(3, 0.25))
        executor.backward(mx.nd.random.normal(shape=(8, 3, 5)))
        trained(mx.nd.norm, mx.nd.zeros(3))
        mx.nd.Pooling(mx.nd.array([[[np.nan, 1]]]), kernel=2)
        mx.nd.mxop_l2_normalization(mx.nd.ones((1, 2)))
        net = nn.HybridSequential(prefix="first_")
        net.add(nn.BatchNorm(scale=False, center=False), nn.Dense(2))
        rnn = mx.gluon.rnn.LSTM(4, 2, dropout=0.5, input_size=3, prefix="rnn_")
        for block in net, rnn:
            block.initialize()
            block.hybridize()
        with mx.autograd.record():
            y = net(mx.nd.random.normal(shape=(6, 3)))
        y.backward()
        trained(rnn, (5, 2, 3))
    """
    done, findings = checked(tmp_path, program)
    expected = {
        "L2Normalization (1, 2)": NEARER,
        "executor of prelu_output (8, 3, 5) (3,), training": NEARER,
        "block first (6, 3), training": NEARER,
        "block rnn (5, 2, 3) (2, 2, 4), training": "agrees",
        "norm (3,), training": UNCHECKED,
        "Pooling (1, 1, 2)": UNCHECKED,
        "mxop_l2_normalization (1, 2)": UNCHECKED,
    }
    assert (
        done.returncode == 0
        and {name: verdicts(findings).get(name) for name in expected} == expected
    ), done.stderr


def test_stocks_lost_digits_and_a_gradient_that_cancels_are_no_faults(tmp_path):
    program = """
        from mxnet.gluon import nn
        mx.random.seed(0)
        def trained(function, x):
            x.attach_grad()
            with mx.autograd.record():
                y = function(x)
            y.backward(mx.nd.random.normal(shape=y.shape))

        def hybridized(prefix, *layers):
            net = nn.HybridSequential(prefix=prefix)
            net.add(*layers, nn.Dropout(0.3), nn.HybridLambda(lambda F, x: F.LRN(x, nsize=1)))
            net.initialize()
            net.hybridize()
            return net

        picture = mx.nd.random.normal(shape=(1, 2, 512, 512)).relu()
        trained(lambda x: mx.nd.InstanceNorm(x, mx.nd.ones(2), mx.nd.ones(2)), picture)
        trained(hybridized("style_", nn.InstanceNorm()), picture)
        trained(hybridized("sync_", mx.gluon.contrib.nn.SyncBatchNorm(2, 1)), picture + 10)
        trained(hybridized("elu_", nn.ELU()), mx.nd.random.normal(0, 1e-4, (2, 3, 8, 8)))
        trained(mx.nd.L2Normalization, mx.nd.random.uniform(1, 2, (2, 1)))
    """
    done, findings = checked(tmp_path, program)
    found = {name: each for name, each in verdicts(findings).items() if "training" in name}
    assert len(found) == 5 and set(found.values()) <= {"agrees", NEARER}, done.stderr


def test_a_tie_is_no_fault_but_what_comes_before_it_is_checked(tmp_path):
    program = """
        net = mx.gluon.nn.HybridLambda(lambda F, x: F.argsort(F.sigmoid(x.sin() * 2)), prefix="a_")
        net.hybridize()
        net(mx.nd.random.normal(0, 1e-7, (1, 1000)))
    """
    done, findings = checked(tmp_path, program)
    assert done.returncode == 0 and "a tie in argsort" in findings["block a (1, 1000)"]["reason"]
    assert checked(tmp_path, program, **planting(tmp_path))[0].returncode == 1


def test_sparse_arrays_numpy_mode_and_workers(tmp_path):
    program = """
        data = mx.gluon.data.SimpleDataset([np.ones((2, 2, 3), "uint8")] * 4)
        data = data.transform(lambda x: mx.nd.image.to_tensor(mx.nd.array(x, dtype="uint8")))
        list(mx.gluon.data.DataLoader(data, 2, num_workers=1))
        net = mx.gluon.nn.HybridSequential(prefix="sparse_")
        net.add(mx.gluon.nn.Embedding(9, 4, sparse_grad=True), mx.gluon.nn.LayerNorm())
        net.initialize()
        net.hybridize()
        with mx.autograd.record():
            y = net(mx.nd.array([1, 5])) ** 3
        y.backward()
        mx.nd.array([[0, 2.5]]).tostype("csr") * 2
        mx.npx.set_np()
        x = mx.np.random.normal(size=(3, 4))
        x.attach_grad()
        with mx.autograd.record():
            y = mx.np.tanh(x).sum()
        y.backward()
        assert type(y) is mx.np.ndarray and y.shape == ()
        np.testing.assert_allclose(x.grad.asnumpy(), 1 - np.tanh(x.asnumpy()) ** 2, atol=1e-6)
    """
    done, findings = checked(tmp_path, program)
    assert done.returncode == 0 and set(verdicts(findings).values()) == {"agrees"}, done.stderr
    for start in "_image_to_tensor", "block sparse", "_npi_tanh", "_np_sum":
        assert any(name.startswith(start) for name in findings), done.stderr


def test_ctrl_c_still_gives_the_summary(tmp_path):
    code = QUICK_IMPORT + "import time; mx.nd.ones(3).exp(); print(flush=True)\n"
    code += "for _ in range(1000): time.sleep(0.1)"  # Python may miss a signal as a sleep begins
    command = [sys.executable, "-m", "mxop", "run", "--check", "-c", code]
    # A shell has its background jobs ignore Ctrl-C, and their children inherit that.
    listen = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=listen
    ) as run:
        run.stdout.readline()
        run.send_signal(signal.SIGINT)
        errors = run.communicate(timeout=100)[1]
    assert run.returncode == -signal.SIGINT and "exp (3,): agrees" in errors


def test_a_block_of_code_and_its_limits(monkeypatch, capsys):
    monkeypatch.setattr(samples, "MOST_OF_A_NAME", 2)
    monkeypatch.setattr(samples, "MOST_BYTES", 40_000)
    invoke = mx.nd.register._imperative_invoke
    with mxop.check() as findings:
        for step in range(50):
            mx.nd.ones(1 + step).exp()
            mx.nd.ones(3) * (0.1 + step)
        mx.nd.ones(5000).tanh()
    assert mx.nd.register._imperative_invoke == invoke
    assert sorted((each.call, each.reason or each.verdict) for each in findings) == [
        ("_mul_scalar (3,)", "agrees"),
        ("exp", "the program makes too many distinct calls"),
        ("exp (1,)", "agrees"),
        ("exp (2,)", "agrees"),
        ("tanh (5000,)", "its arrays do not fit in the limit on disk"),
    ]
    assert "3 agreeing, 0 nearer the truth, 0 wrong, 2 not checked" in capsys.readouterr().out


def test_a_failure_stays_the_programs():
    with mxop.check() as findings:
        failed = mx.nd.random.normal(scale=-1, shape=3).exp()
        for size in range(1, 20):
            mx.nd.ones(size).tanh().wait_to_read()
        with pytest.raises(mx.MXNetError, match="scale"):
            failed.wait_to_read()
        with pytest.raises(mx.MXNetError):
            mx.nd.ones(2) + mx.nd.ones(3)
    unchecked = {each.call: each.reason for each in findings if each.verdict != "agrees"}
    assert unchecked == {
        "exp (3,)": "an operation failed in the program",
        "broadcast_add (2,) (3,)": "it failed in the program",
    }


def test_a_gradient_that_is_not_seen_is_not_checked():
    x = mx.nd.array([0.5, 2])
    x.attach_grad()
    with mxop.check() as findings, mx.autograd.record():
        (slope,) = mx.autograd.grad(x.log(), [x], create_graph=True)
    slope.backward()
    np.testing.assert_allclose(x.grad.asnumpy(), [-4, -0.25])
    assert [each.verdict for each in findings] == [UNCHECKED]


def test_what_time_leaves_out_is_not_checked(monkeypatch):
    monkeypatch.setattr(review, "MOST_SECONDS", -1)
    with mxop.check() as findings:
        mx.nd.array(np.ones(3)).exp()
    assert [each.verdict for each in findings] == [UNCHECKED]


@pytest.mark.parametrize(("seconds", "is_named"), [(0.013, True), (0.011, False)])
def test_a_slower_call_is_named(seconds, is_named):
    text = summary.describe([review.Finding("exp (3,)", "agrees", "", seconds, 0.010)])
    assert ("Slower under mxop:\n" in text) == is_named


def test_replaying_what_is_no_case(tmp_path):
    done = mxop_command(tmp_path, "replay", "nothing")
    assert done.returncode == 1 and "nothing is not a saved case" in done.stderr
