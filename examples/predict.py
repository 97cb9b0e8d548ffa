"""Runs an exported model on stock MXNet's kernels: PREFIX-images.npy gives PREFIX-scores.npy."""

import sys

import mxop  # noqa: F401  # not loaded: it only lets MXNet start under a new numpy

# isort: split
import mxnet as mx
import numpy as np


def main(prefix: str) -> None:
    symbol, parameters, states = mx.model.load_checkpoint(prefix, 0)
    images = mx.nd.array(np.load(f"{prefix}-images.npy"), dtype="uint8")
    executor = symbol.bind(mx.cpu(), {"data": images, **parameters}, aux_states=states)
    np.save(f"{prefix}-scores.npy", executor.forward()[0].asnumpy())


if __name__ == "__main__":
    main(sys.argv[1])
