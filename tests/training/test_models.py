"""Whole models built from stock blocks, compared with a process that has only stock MXNet."""

import json

import mxnet as mx
import numpy as np
import pytest

import mxop

import models
from operators import served
from support import run_python


def in_stock(tmp_path, expression):
    """Evaluates an expression that gives a list of numpy arrays."""
    target = tmp_path / "stock.npz"
    run_python(f"import models; np.savez(sys.argv[1], *{expression})", target)
    return list(np.load(target).values())


def assert_same(ours, stock, tolerance=1e-4):
    assert len(ours) == len(stock) > 0
    for actual, expected in zip(ours, stock):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def under_mxop(expression, *names):
    """The same in this process, where mxop must serve these names."""
    with served() as counts:
        results = eval(expression)
    assert not set(names) - counts.keys()
    return results


IMAGES = ["_image_to_tensor", "_image_normalize"]
NORMS = ["BatchNorm", "L2Normalization", "LayerNorm", "InstanceNorm", "GroupNorm"]
GRADIENTS = [f"{name} backward" for name in NORMS]
SERVED = {
    "models.train_gluon(None)": IMAGES + NORMS + GRADIENTS,
    "models.train_gluon({})": IMAGES + NORMS + GRADIENTS,
    "models.train_gluon({'static_alloc': True, 'static_shape': True})": IMAGES + NORMS + GRADIENTS,
    "models.train_module()": IMAGES + NORMS + GRADIENTS,
    "models.train_in_numpy_mode()": [*IMAGES, "BatchNorm backward", "LayerNorm backward"],
    "models.sparse_inputs()": [*IMAGES, "L2Normalization", "L2Normalization backward"],
    "models.predict_fused()": IMAGES + NORMS,
}


@pytest.mark.parametrize("expression", SERVED)
def test_agrees_with_stock(tmp_path, expression):
    assert_same(under_mxop(expression, *SERVED[expression]), in_stock(tmp_path, expression))


def test_int8_quantization_agrees_with_stock(tmp_path):
    expression = "models.predict_quantized()"
    ours = under_mxop(expression, *IMAGES, "L2Normalization")
    # A last-bit difference in an input can move a value by one quantization step.
    assert_same(ours, in_stock(tmp_path, expression), 1e-2)


def test_a_checkpoint_that_stock_saved(tmp_path):
    prefix = str(tmp_path / "old")
    stock = in_stock(tmp_path, f"models.save_checkpoint({prefix!r})")
    assert_same(under_mxop(f"models.predict_checkpoint({prefix!r})", *IMAGES, *NORMS), stock)


def test_cast_to_float16_keeps_the_results_of_float32(tmp_path):
    """Stock's own float16 results are wrong here."""
    stock = in_stock(tmp_path, "models.train_normalizations('float32')")
    for ours, expected in zip(models.train_normalizations("float16"), stock):
        assert ours.dtype == np.float16
        # Five layers each round to float16.
        np.testing.assert_allclose(ours, expected, atol=5 * 2**-10 * abs(expected).max())


@pytest.mark.parametrize("flags", [None, {}, {"static_alloc": True, "static_shape": True}], ids=str)
def test_a_bare_load_after_the_model_was_built_and_run(tmp_path, flags):
    load = f"lambda: mx.library.load({mxop.library_path()!r}, verbose=False)"
    trained = f"models.train_gluon({flags}, after_each_step={load})"
    counts = f"[[__import__('mxop').status()['ran'].get(name, 0) for name in {GRADIENTS}]]"
    *ours, counts = in_stock(tmp_path, f"({trained} + {counts})")
    assert (counts >= 2).all(), "mxop must serve both steps after the load"
    assert_same(ours, in_stock(tmp_path, f"models.train_gluon({flags})"))


def test_an_exported_model_runs_without_mxop(tmp_path):
    net = models.make_net(std=np.array([0.2, 0.3, 0.4]))
    net.hybridize()
    ours = net(models.images()).asnumpy()
    net.export(str(tmp_path / "net"))
    files = [str(tmp_path / "net-symbol.json"), "data", str(tmp_path / "net-0000.params")]
    expression = f"[mx.gluon.SymbolBlock.imports(*{files})(models.images()).asnumpy()]"
    assert_same([ours], in_stock(tmp_path, expression))


def test_explicit_operators_export_and_import(tmp_path):
    x = mx.sym.mxop_normalize(mx.sym.mxop_to_tensor(mx.sym.var("data")), mean=0.5, std=0.25)
    symbol = mx.sym.mxop_l2_normalization(mx.sym.mxop_batch_norm(x, name="norm"), mode="channel")
    text = symbol.tojson()
    assert sum(node["op"].startswith("mxop_") for node in json.loads(text)["nodes"]) == 4

    stock_text = text.replace('"mxop_normalize"', '"_image_normalize"')
    stock_text = stock_text.replace('"mxop_to_tensor"', '"_image_to_tensor"')
    stock_text = stock_text.replace('"mxop_batch_norm"', '"BatchNorm"')
    stock_text = stock_text.replace('"mxop_l2_normalization"', '"L2Normalization"')
    stock = in_stock(tmp_path, f"models.predict_json({stock_text!r})")
    assert_same(models.predict_json(text), stock)
