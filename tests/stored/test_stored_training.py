"""A job that stock saved under numpy 1.23, and its weights a step later. Never write them again."""

from pathlib import Path

import mxnet as mx
import numpy as np
import pytest

PREFIX = str(Path(__file__).with_name("training"))


@pytest.mark.filterwarnings("ignore:Cannot decide type", "ignore:numpy.core")
def test_it_goes_on_training():
    net = mx.gluon.SymbolBlock.imports(f"{PREFIX}-symbol.json", "data", f"{PREFIX}-0000.params")
    trainer = mx.gluon.Trainer(net.collect_params(), "adam")
    trainer.load_states(f"{PREFIX}.states")  # a pickle, which holds numpy's scalars
    with mx.autograd.record():
        loss = (net(mx.nd.arange(12).reshape(3, 4) / 10) - 1).square()
    loss.backward()
    trainer.step(3)
    expected = mx.nd.load(f"{PREFIX}-0001.params")
    assert len(expected) == 4
    for name, array in expected.items():
        actual = net.collect_params()[name].data()
        np.testing.assert_allclose(actual.asnumpy(), array.asnumpy(), atol=1e-6)
