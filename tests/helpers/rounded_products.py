"""For a process with MXOP_PRECISION=bfloat16: products against float64 on rounded operands.

That the results are so near to those, and not to the exact ones, shows that bfloat16 served.
"""

import hashlib
import random

import mxnet as mx
import numpy as np
from convolution_kernels import draw_convolution
from mxnet.gluon import nn

from mxop._opinfo import RECORDS
from mxop._opinfo.convolution.convolution import convolve

from operators import case_of, run
from support import blocked, from_mx

BOUND = 2**-7  # relative to the sum of the terms' sizes, as docs/usage.md states


def rounded(values):
    """To 8 binary digits, with ties to even."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.rint(fractions * 256) / 256, exponents)


class Tally:
    def __init__(self):
        self.rounded, self.all, self.digest = 0, 0, hashlib.sha1()

    def add(self, ours, exact, of_rounded, sizes, label):
        assert (abs(ours - exact) <= BOUND * sizes + 1e-6).all(), label
        is_rounded, is_exact = (
            (abs(ours - each) <= 1e-5 * sizes + 1e-6).all() for each in (of_rounded, exact)
        )
        assert is_rounded or is_exact, label
        self.rounded, self.all = self.rounded + (not is_exact), self.all + 1
        self.digest.update(ours.tobytes())

    def __str__(self):
        return f"{self.rounded} {self.all} {self.digest.hexdigest()}"


def shortcut(inputs, width, stride):
    """One tap with a stride, for which only the pixels that are read are rounded."""
    y = 2, 48, 6 // stride + 1, (width - 1) // stride + 1
    arguments = {"kernel": (1, 1), "stride": (stride,) * 2, "pad": (0, 0), "dilate": (1, 1)}
    left = 6 % stride, (width - 1) % stride
    return ((2, inputs, 7, width), (48, inputs, 1, 1), y), {**arguments, "num_group": 1}, left


def convolutions(count):
    tally = Tally()
    shortcuts = [
        shortcut(n, *each) for n in (16, 20, 48, 80) for each in ((9, 2), (140, 2), (8, 3))
    ]
    for seed, (shapes, arguments, left) in enumerate(
        [*map(draw_convolution, range(count)), *shortcuts]
    ):
        choice = random.Random(seed).choice
        rng = np.random.default_rng(seed)
        values = [rng.normal(size=shape).astype("float32").astype(float) for shape in shapes]
        x, weight, y = map(mx.nd.array, values)
        if choice([False, True]):
            x, y = (blocked(a) if a.shape[1] % 16 == 0 and a[0, 0].size > 1 else a for a in (x, y))
            values = list(map(from_mx, (x, weight, y)))  # which a convolution has made blocked
        wanted = [convolve(*map(f, values), **arguments) for f in (np.asarray, rounded, abs)]
        layer, data, head, order = mx.nd.Convolution, x, y, (0, 1, 2)
        if seed % 3 == 0:
            layer, data, head, order = mx.nd.Deconvolution, y, x, (1, 0, 2)
            arguments = {**arguments, "adj": left}
        request, gradients = choice(["write", "add"]), [mx.nd.ones(a.shape) for a in (data, weight)]
        mx.autograd.mark_variables([data, weight], gradients, request)
        with mx.autograd.record():
            result = layer(data, weight, num_filter=head.shape[1], no_bias=True, **arguments)
        result.backward(head)
        for at, (array, k) in enumerate(zip([result, *gradients], order)):
            ours = from_mx(array) - (at and request == "add")
            tally.add(ours, *(each[k] for each in wanted), (seed, at))
    return tally


PRODUCTS = [
    ("FullyConnected", (70, 301), {"form": 1}),
    ("FullyConnected", (333, 40, 15), {"num_hidden": 1100, "flatten": True}),
    *(("batch_dot", (3, 67, 531), {"form": form, "columns": 65}) for form in range(4)),
    ("_npi_matmul", (5, 50, 33), {"form": 1}),
]


def products():
    tally = Tally()
    for name, shape, arguments in PRODUCTS:
        case = case_of(RECORDS[name].spec(shape, **arguments))
        inputs = {key: from_mx(a) for key, a in {**case.inputs, "dy": case.dy}.items()}
        wanted = [
            case.record.passes_of(
                **{key: a if key == "bias" and f is rounded else f(a) for key, a in inputs.items()},
                **case.arguments,
            )
            for f in (np.asarray, rounded, abs)
        ]
        for key, array in run(case).items():
            tally.add(from_mx(array), *(each[key] for each in wanted), (name, shape, key))
    return tally


def fused_layers():
    """The weights change between the calls, in a way that MXNet does not see."""
    tally, rng = Tally(), np.random.default_rng(0)
    for layer, shape in (nn.Dense(70), (50, 78)), (nn.Conv2D(80, 1), (2, 78, 9, 9)):
        net = nn.HybridSequential()
        net.add(layer, nn.Activation("relu"))
        net.initialize()
        net.hybridize(static_alloc=True)
        x = rng.normal(size=shape).astype("float32")
        net(mx.nd.array(x)).wait_to_read()
        for _ in range(2):
            weight = rng.normal(size=layer.weight.shape).astype("float32")
            layer.weight.data()._sync_copyfrom(weight)
            exact, of_rounded, sizes = (
                np.einsum("nc...,kc->nk...", f(x).astype(float), f(weight.squeeze())).clip(0)
                for f in (np.asarray, rounded, abs)
            )
            tally.add(from_mx(net(mx.nd.array(x))), exact, of_rounded, sizes, shape)
    return tally
