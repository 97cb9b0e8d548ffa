"""Serves an exported model, and prints its latency without mxop and with it.

Usage: python examples/latency.py [PREFIX]. The model, in PREFIX-symbol.json and PREFIX-0000.params,
takes one image of 224 x 224. With no PREFIX, it is a ResNet-18 with random weights.
"""

import statistics
import sys
import tempfile
import timeit
import warnings

import mxop  # first, or MXNet would not start under a new numpy

# isort: split
import mxnet as mx
import numpy as np

IMAGE = np.random.default_rng(0).random((1, 3, 224, 224), np.float32)


def export(prefix: str) -> str:
    net = mx.gluon.model_zoo.vision.resnet18_v1()
    net.initialize()
    net.hybridize()
    net(mx.nd.array(IMAGE))
    net.export(prefix)
    return prefix


def milliseconds(prefix: str) -> float:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # MXNet warns that it cannot tell the dtype of the data
        net = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", "data", f"{prefix}-0000.params")
    net.hybridize(static_alloc=True, static_shape=True)
    times = timeit.repeat(lambda: net(mx.nd.array(IMAGE)).asnumpy(), repeat=20, number=1)
    return 1000 * statistics.median(times)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        model = sys.argv[1] if sys.argv[1:] else export(f"{folder}/resnet")
        print(f"stock MXNet: {milliseconds(model):.1f} ms")
        mxop.load()
        print(f"with mxop:   {milliseconds(model):.1f} ms")
