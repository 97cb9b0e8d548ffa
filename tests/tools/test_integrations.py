"""MXNet's tools, on models that use stock's names and on those that use the explicit ones."""

import json

import mxnet as mx
import numpy as np
import onnxruntime
import pytest
from mxnet.contrib import amp

from mxop._operators import EXPLICIT_NAMES, STOCK_NAMES

import models
from operators import make_case, run
from support import run_python
from table import SAMPLES, rows_of


def chain(explicit):
    """Every operator that stock's ONNX export knows, and one convolution for AMP to convert."""
    names = {stock: ours if explicit else stock for ours, stock in STOCK_NAMES.items()}
    x = mx.sym.mxop_to_normalized_tensor(mx.sym.var("data"), mean=(0.4, 0.5, 0.6), std=0.25)
    x = mx.sym.Convolution(x, kernel=(3, 3), num_filter=4, name="convolution")
    for name, arguments in [
        ("BatchNorm", {"fix_gamma": False}),
        ("InstanceNorm", {}),
        ("LayerNorm", {}),
        ("L2Normalization", {"mode": "channel"}),
        ("softmax", {"axis": 1, "temperature": 0.5}),
        ("log_softmax", {}),
        ("norm", {"axis": (1, 2), "keepdims": True}),
    ]:
        x = getattr(mx.sym, names[name])(x, name=name, **arguments)
    return x


@pytest.fixture
def opset_13(monkeypatch):
    """MXNet writes the newest opset that onnx has, but knows none after 13."""
    pytest.importorskip("onnx.mapping", reason="no onnx that MXNet can use runs on Python 3.14")
    monkeypatch.setattr("onnx.defs.onnx_opset_version", lambda: 13)
    monkeypatch.setattr("onnx.checker.DEFAULT_CONTEXT.opset_imports", {"": 13})


@pytest.mark.parametrize("explicit", [False, True])
def test_onnx_export(tmp_path, rng, opset_13, explicit):
    symbol, images = chain(explicit), models.images()
    executor = symbol.simple_bind(mx.cpu(), "null", {"data": "uint8"}, data=images.shape)
    parameters = {**executor.arg_dict, **executor.aux_dict}
    del parameters["data"]
    for array in parameters.values():
        array[:] = rng.uniform(0.5, 1, array.shape)
    path = str(tmp_path / "model.onnx")
    mx.onnx.export_model(symbol, parameters, [images.shape], [np.uint8], path)
    (exported,) = onnxruntime.InferenceSession(path).run(None, {"data": images.asnumpy()})
    np.testing.assert_allclose(exported, executor.forward(data=images)[0].asnumpy(), atol=1e-4)


@pytest.mark.parametrize(("axes", "keepdims"), [((0, -1), True), (1, False), ((0, 1, 2), False)])
def test_onnx_export_of_moments(tmp_path, rng, opset_13, axes, keepdims):
    x, path = rng.normal(3, 2, (2, 3, 4)).astype("float32"), str(tmp_path / "model.onnx")
    symbol = mx.sym.mxop_moments(mx.sym.var("data"), axes=axes, keepdims=keepdims)
    mx.onnx.export_model(symbol, {}, [x.shape], [np.float32], path)
    exported = onnxruntime.InferenceSession(path).run(None, {"data": x})
    for values, moment in zip(exported, [np.mean, np.var]):
        expected = np.atleast_1d(moment(x, axes, keepdims=keepdims))
        assert values.shape == expected.shape
        np.testing.assert_allclose(values, expected, rtol=1e-5)
    assert len(exported) == 2


def casts_of(symbol):
    nodes = json.loads(symbol.tojson(remove_amp_cast=False))["nodes"]
    return [node["attrs"]["dtype"] if node["op"] == "amp_cast" else node["op"] for node in nodes]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_amp_converts_explicit_operators_as_it_does_stocks(dtype):
    stock, ours = (casts_of(amp.convert_symbol(chain(e), dtype)) for e in (False, True))
    assert [STOCK_NAMES.get(name, name) for name in ours] == stock
    assert "float32" in stock


def test_every_explicit_operator_is_in_one_of_amps_lists():
    for dtype in "float16", amp.amp.bfloat16:
        listed = amp.list_fp32_ops(dtype) + amp.list_lp16_fp32_ops(dtype)
        assert [listed.count(name) for name in EXPLICIT_NAMES] == [1] * len(EXPLICIT_NAMES)


@pytest.mark.parametrize("steps", ["mxop.load(); amp.init()", "amp.init(); mxop.load()"])
def test_amp_init_before_or_after_loading(steps):
    run_python(f"""
        import mxop
        from mxnet.contrib import amp
        {steps}
        from tools.test_integrations import casts_of, chain
        assert [casts_of(chain(ours)).count("float32") for ours in (True, False)] == [10, 10]
        added = mx.sym.broadcast_add(mx.sym.var("a"), mx.sym.var("b"))
        assert casts_of(added).count("amp_multicast") == 1
    """)


@pytest.mark.parametrize("steps", ["mxop.load(); amp.init({})", "amp.init({}); mxop.load()"])
@pytest.mark.parametrize(
    "arguments",
    [
        "'bfloat16'",
        "'bfloat16', target_precision_ops=['BatchNorm'], fp32_ops=['_image_to_tensor']",
        "fp32_ops=[], conditional_fp32_ops=[('L2Normalization', 'mode', ['channel'])]",
    ],
)
def test_explicit_operators_get_stocks_casts_in_either_order(steps, arguments):
    run_python(f"""
        import mxop
        from mxnet.contrib import amp
        {steps.format(arguments)}
        from tools.test_integrations import STOCK_NAMES, casts_of, chain
        ours, stock = (casts_of(chain(explicit)) for explicit in (True, False))
        assert [STOCK_NAMES.get(name, name) for name in ours] == stock
        assert "float32" in stock
    """)


@pytest.mark.parametrize(("operator", "name", "expected"), rows_of("hidden"))
def test_a_monitor_sees_stocks_hidden_outputs(operator, name, expected):
    make = getattr(mx.sym, STOCK_NAMES[f"mxop_{operator}"])
    executor = make(mx.sym.var("x"), eps=1e-9, name="norm").simple_bind(mx.cpu(), x=(1, 1, 2))
    monitor = mx.mon.Monitor(1, lambda array: array.reshape(-1)[:1])
    monitor.install(executor)
    monitor.tic()
    executor.forward(is_train=True, x=mx.nd.array([[[0, 10]]]))
    seen = {key: float(value) for _, key, value in monitor.toc()}
    assert seen[f"norm_{name}"] == expected


def test_the_profiler_sees_each_pass(tmp_path):
    mx.profiler.set_config(profile_all=True, aggregate_stats=True, filename=str(tmp_path / "trace"))
    mx.profiler.set_state("run")
    for operator, shape, arguments in SAMPLES:
        run(make_case(operator, shape, explicit=True, **arguments))
    run(make_case("batch_norm", (4, 3)))
    mx.nd.waitall()
    mx.profiler.set_state("stop")
    timed = json.loads(mx.profiler.dumps(reset=True, format="json"))["Time"]["operator"]
    names = [*EXPLICIT_NAMES, "BatchNorm"]
    assert {*names, *(f"_backward_{name}" for name in names)} <= timed.keys()


@pytest.mark.parametrize("name", EXPLICIT_NAMES)
def test_help_describes_the_operator_and_its_arguments(name):
    for module in mx.nd, mx.sym:
        description, _, parameters = getattr(module, name).__doc__.partition("Parameters")
        assert len(description.split()) > 20 and "data :" in parameters
