import json
import pickle

import mxnet as mx
import numpy as np
import pytest

import mxop

import models
import reference
from support import assert_close, from_mx, run_python, to_mx

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
HYBRID = [{"active": False}, {}, {"static_alloc": True, "static_shape": True}]


def expected_tensor(images):
    x = images.asnumpy().astype(float)
    return reference.to_normalized_tensor(x, np.moveaxis(x, -1, -3), MEAN, STD)["y"]


@pytest.mark.usefixtures("context")
@pytest.mark.parametrize("flags", HYBRID, ids=str)
@pytest.mark.parametrize("mode", ["instance", "channel", "spatial"])
def test_l2_normalization(rng, mode, flags):
    block = mxop.nn.L2Normalization(mode, eps=100)
    block.hybridize(**flags)
    x, dy = (to_mx(rng.normal(0, 300, (2, 3, 40)), "float16") for _ in "12")
    x.attach_grad()
    with mx.autograd.record():
        y = block(x)
    y.backward(dy)
    expected = reference.l2_normalization(from_mx(x), from_mx(dy), mode, 100)
    assert_close(y, expected["y"])
    assert_close(x.grad, expected["dx"])


@pytest.mark.usefixtures("context")
@pytest.mark.parametrize("flags", HYBRID, ids=str)
@pytest.mark.parametrize("spell", [tuple, list, np.array])
def test_to_normalized_tensor(rng, spell, flags):
    block = mxop.nn.ToNormalizedTensor(spell(MEAN), spell(STD))
    block.hybridize(**flags)
    for shape in (5, 7, 3), (2, 16, 16, 3), (3, 1, 1, 3):
        images = to_mx(rng.integers(0, 256, shape), "uint8")
        assert_close(block(images), expected_tensor(images))


@pytest.mark.parametrize("hybridize", [False, True])
def test_in_numpy_mode(hybridize):
    net = mx.gluon.nn.HybridSequential()
    net.add(mxop.nn.ToNormalizedTensor(MEAN, STD), mxop.nn.L2Normalization())
    classic = net(models.images()).asnumpy()
    net.hybridize(hybridize)
    with mx.np_shape(), mx.util.np_array():
        y = net(models.images().as_np_ndarray())
    assert isinstance(y, mx.np.ndarray)
    np.testing.assert_array_equal(y.asnumpy(), classic)


@pytest.mark.parametrize(
    ("fused", "operators"),
    [(True, ["mxop_to_normalized_tensor"]), (False, ["_image_to_tensor", "_image_normalize"])],
)
def test_what_is_exported(tmp_path, fused, operators):
    net = mx.gluon.nn.HybridSequential()
    net.add(mxop.nn.ToNormalizedTensor(MEAN, STD, fused), mxop.nn.L2Normalization())
    net.hybridize()
    net(models.images())
    net.export(str(tmp_path / "net"))
    graph = tmp_path / "net-symbol.json"
    named = [node["op"] for node in json.loads(graph.read_text())["nodes"]]
    assert named == ["null", *operators, "L2Normalization"]

    x = expected_tensor(models.images()).value
    np.save(tmp_path / "y.npy", reference.l2_normalization(x, x)["y"].value)
    code = f"""
        import models, mxop
        {"mxop.load()" if fused else ""}
        y = mx.gluon.SymbolBlock.imports(sys.argv[1], "data")(models.images())
        np.testing.assert_allclose(y.asnumpy(), np.load(sys.argv[2]), atol=1e-6)
    """
    run_python(code, graph, tmp_path / "y.npy")


def test_a_block_loads_mxop():
    run_python("""
        import mxop
        assert mxop.nn.L2Normalization()(mx.nd.array([[300, 400]], dtype="float16")).asnumpy().all()
    """)


def test_blocks_print_and_pickle():
    block = pickle.loads(pickle.dumps(mxop.nn.ToNormalizedTensor(mx.nd.array([0.5]), 2)))
    assert repr(block) == "ToNormalizedTensor(mean=(0.5,), std=2, fused=True)"
    assert block(mx.nd.full((1, 1, 1), 255, dtype="uint8")).asnumpy().item() == 0.25
