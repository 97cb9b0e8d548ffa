"""One forward and backward pass of a stock operator, and whether mxop served it."""

import contextlib
from collections import Counter

import mxnet as mx

import mxop

from support import to_mx


@contextlib.contextmanager
def served():
    """Afterwards, the calls that mxop served meanwhile, by name."""
    before, counts = Counter(mxop.status()["ran"]), Counter()
    yield counts
    counts.update(Counter(mxop.status()["ran"]) - before)


def run_passes(function, inputs, dy, requests):
    """Returns the output and the gradients. These start at 1, which is taken from one that adds."""
    arrays = [
        each if isinstance(each, mx.nd.NDArray) else to_mx(each, each.dtype) for each in inputs
    ]
    for array, request in zip(arrays, requests):
        if request != "null":
            array.attach_grad(request)
            array.grad[:] = 1
    with mx.autograd.record():
        y = function(*arrays)
    y.backward(dy if isinstance(dy, mx.nd.NDArray) else to_mx(dy, y.dtype))
    return y.asnumpy(), [
        None if request == "null" else array.grad.asnumpy() - (request == "add")
        for array, request in zip(arrays, requests)
    ]
