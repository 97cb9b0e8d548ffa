"""A model that version 0.1.0 exported. Every later release must open it: never write it again."""

from pathlib import Path

import mxnet as mx
import numpy as np
import pytest

import reference

PREFIX = str(Path(__file__).with_name("model"))
IMAGES = np.random.default_rng(0).integers(0, 256, (2, 4, 5, 3)).astype("uint8")
SCALING = {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.4)}
# The model is this chain twice, by stock's names and by the explicit ones, and the fused operator.
CHAIN = [
    ("to_tensor", {}),
    ("normalize", SCALING),
    ("batch_norm", {"axis": 2, "eps": 0.01, "fix_gamma": False}),
    ("instance_norm", {"eps": 0.02}),
    ("group_norm", {"num_groups": 3, "eps": 0.03}),
    ("layer_norm", {"axis": 1, "eps": 0.04}),
    ("l2_normalization", {"mode": "spatial", "eps": 0.05}),
]


def expected_outputs():
    stored = {
        key[4:]: array.asnumpy() for key, array in mx.nd.load(f"{PREFIX}-0000.params").items()
    }
    assert len(stored) == 20
    images = IMAGES.astype(float)
    tensors = np.moveaxis(images, -1, -3)
    for branch in "stock", "explicit":
        x = images
        for operator, arguments in CHAIN:
            start = f"{branch}_{operator}_"
            own = {key[len(start) :]: stored[key] for key in stored if key.startswith(start)}
            own = {name: values.astype(float) for name, values in own.items()}
            mode = {"train": False} if operator == "batch_norm" else {}
            x = getattr(reference, operator)(x, tensors, **own, **arguments, **mode)["y"].value
        yield x
    yield reference.to_normalized_tensor(images, tensors, **SCALING)["y"].value


def through_gluon(images):
    files = f"{PREFIX}-symbol.json", "data", f"{PREFIX}-0000.params"
    return mx.gluon.SymbolBlock.imports(*files)(images)


def through_an_executor(images):
    symbol, arguments, states = mx.model.load_checkpoint(PREFIX, 0)
    return symbol.bind(mx.cpu(), {"data": images, **arguments}, aux_states=states).forward()


@pytest.mark.filterwarnings("ignore:Cannot decide type")  # Gluon does not know that data is uint8
@pytest.mark.parametrize("predict", [through_gluon, through_an_executor])
def test_it_opens_and_predicts(predict):
    outputs = predict(mx.nd.array(IMAGES, dtype="uint8"))
    assert len(outputs) == 3
    for output, expected in zip(outputs, expected_outputs()):
        np.testing.assert_allclose(output.asnumpy(), expected, atol=2e-6)
