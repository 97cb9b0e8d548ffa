"""`mxop run --profile`. No test here depends on how long anything takes."""

import json
import re
import textwrap

import pytest

from mxop._cli.run import profile
from mxop._cli.run.timings import SET_UP, Line, Timings

from checks import mxop_command
from support import QUICK_IMPORT

PROGRAM = """
    import cv2
    from mxnet.gluon import nn
    picture = cv2.imencode(".png", np.zeros((8, 8, 3), "uint8"))[1].tobytes()
    data = mx.gluon.data.SimpleDataset([picture] * 6)
    data = data.transform(lambda each: mx.nd.image.to_tensor(mx.image.imdecode(each)))
    fused = nn.HybridSequential()
    fused.add(nn.Conv2D(4, 3, prefix="a_"), nn.BatchNorm(prefix="norm_"), nn.Activation("relu"))
    fused.hybridize()
    net = nn.Sequential()
    net.add(fused, nn.LayerNorm(prefix="last_"), nn.Dropout(0.5, prefix="drop_"))
    net.initialize()
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd")
    for x in mx.gluon.data.DataLoader(data, 2, num_workers=1):
        x = x.as_in_context(mx.cpu())
        with mx.autograd.record():
            y = net(x).cbrt().tanh().astype("float64").sin()
        y.backward()
        trainer.step(1)
        fused(x).wait_to_read()
"""


def profiled(folder, code, *options):
    command = (
        "run",
        "--profile",
        "--json=found.json",
        *options,
        "-c",
        QUICK_IMPORT + textwrap.dedent(code),
    )
    done = mxop_command(folder, *command, MXOP_REPLACE="-tanh")
    assert done.returncode == 0, done.stderr
    return done, json.loads((folder / "found.json").read_text())["profile"]


def calls(rows):
    return {row["what"]: row["calls"] for row in rows}


def test_each_operator_layer_and_worker(tmp_path):
    done, found = profiled(tmp_path, PROGRAM, "--trace", "trace.json")
    # The first of the three steps is set-up.
    assert calls(found["by_operator"]).items() >= {
        ("LayerNorm: mxop", 2),
        ("LayerNorm backward: mxop", 2),
        ("cbrt: stock, because mxop does not replace it", 2),
        ("tanh: stock, because MXOP_REPLACE turns it off", 2),
        ("sin: stock, because stock's is as fast in float64", 2),
        ("the optimizer's update: mxop", 2),
    }
    assert calls(found["by_call"]).items() >= {
        (
            "a_fwd: fused layer [Convolution + BatchNorm + relu] (2, 3, 8, 8) (4, 3, 3, 3): mxop",
            2,
        ),
        ("norm_fwd: fused norm [BatchNorm + relu] (2, 4, 6, 6) (4): mxop", 2),
        ("last: LayerNorm (2, 4, 6, 6) (6): mxop", 2),
        ("last: LayerNorm backward (2, 4, 6, 6) (2, 4, 6, 6): mxop", 2),
        ("drop: Dropout (2, 4, 6, 6): mxop", 2),
    }
    assert calls(found["workers"]).items() >= {
        ("decoding images", 6),
        ("_image_to_tensor: mxop", 6),
    }
    assert (
        "making parameters" in calls(found["set_up"]) and calls(found["set_up"])["LayerNorm"] == 1
    )
    assert not re.search("_random_uniform|WaitForVar", json.dumps(found))
    table = done.stderr.split("By operator:")[1].split("\n\n")[0]
    shares = [float(share) for share in re.findall(r"([\d.]+)% ", table)]
    assert sum(shares) == pytest.approx(100, abs=0.05 * len(shares))

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    norms = [event for event in events if event["name"] == "LayerNorm"]
    assert len(norms) == 3 and all(e["dur"] > 0 and e["args"]["layer"] == "last" for e in norms)
    assert len({event["pid"] for event in events}) == 2


def test_an_executor_that_predicts(tmp_path):
    code = """
        y = mx.sym.FullyConnected(mx.sym.var("x"), num_hidden=3, name="dense")
        y = mx.sym.Activation(y, "relu")
        executor = y.simple_bind(mx.cpu(), "null", x=(2, 5))
        for _ in range(3):
            executor.forward()
    """
    (row,) = profiled(tmp_path, code)[1]["by_call"]
    assert row["what"] == "dense: fused layer [FullyConnected + relu] (2, 5) (3, 5): mxop"


def test_an_operator_that_completes_by_itself(tmp_path):
    code = """
        devices = [mx.cpu(0), mx.cpu(1)]
        norm = mx.gluon.contrib.nn.SyncBatchNorm(3, num_devices=2, prefix="norm_")
        norm.initialize(ctx=devices)
        for _ in range(200):
            with mx.autograd.record():
                results = [norm(mx.nd.ones((2, 3, 4, 4), device)) for device in devices]
            mx.autograd.backward(results)
    """
    found = calls(profiled(tmp_path, code)[1]["by_call"])
    assert found["norm: _contrib_SyncBatchNorm (2, 3, 4, 4) (3): mxop"] == 399


def test_set_up_is_told_from_the_steady_state(tmp_path):
    timings = Timings(tmp_path)
    # A name and a layer; the calls and their seconds; the first's start and seconds; the second's
    # start, and the last's end.
    lines = [
        ("_random_uniform", SET_UP, 9, 50, 0, 5, 5, 50),
        ("dot", "dense", 11, 24, 60, 4, 70, 100),
        ("_zeros", "", 4, 4, 64, 1, 65, 68),
        ("dot", "later", 1, 3, 80, 3, 0, 83),
        ("exp", "validation", 3, 90, 100, 30, 130, 190),
    ]
    timings.lines = {
        k: Line(False, name, "mxop", "", "", "", *rest) for k, (name, *rest) in enumerate(lines)
    }
    found = profile.summarize(timings, {"turned_off": [], "pool_bytes": 0, "peak_bytes": 0})
    assert [(row.what, row.seconds, row.calls) for row in found.by_operator] == [
        ("exp: mxop", 60, 2),
        ("dot: mxop", 20, 10),
    ]
    assert {row.what: row.seconds for row in found.set_up} == {
        "making parameters": 50,
        "dot": 7,
        "exp": 30,
        "_zeros": 4,
    }
    assert found.steady_seconds == 190 - 65 - 3 - 30


def test_the_program_may_use_mxnets_profiler_and_custom_operators(tmp_path):
    code = """
        class Strict(mx.operator.CustomOpProp):
            def __init__(self):
                super().__init__()
            create_operator = lambda *_: mx.operator.CustomOp()
        mx.operator.register("strict")(Strict)
        mx.profiler.set_config(aggregate_stats=True, continuous_dump=False)
        mx.profiler.set_state("run")
        block = mx.gluon.nn.Lambda(lambda x: mx.nd.Custom(x.cos(), op_type="strict"))
        block(mx.nd.ones(3)).wait_to_read()
        mx.profiler.set_state("stop")
        print(mx.profiler.dumps())
    """
    done, found = profiled(tmp_path, code)
    assert "cos" in done.stdout and calls(found["set_up"])["cos"] == 1
    assert "no steady state" in done.stderr
