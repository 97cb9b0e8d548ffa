"""Runs an exported model with stock MXNet alone: PREFIX-images.npy gives PREFIX-scores.npy."""

import sys

import mxnet as mx
import numpy as np


def main(prefix: str) -> None:
    symbol, parameters, states = mx.model.load_checkpoint(prefix, 0)
    images = mx.nd.array(np.load(f"{prefix}-images.npy"), dtype="uint8")
    executor = symbol.bind(mx.cpu(), {"data": images, **parameters}, aux_states=states)
    np.save(f"{prefix}-scores.npy", executor.forward()[0].asnumpy())


if __name__ == "__main__":
    main(sys.argv[1])
