"""Seeded convolutions of every kind against float64, for a process that prefers one kernel."""

import random

import mxnet as mx
import numpy as np

from mxop._opinfo.convolution.convolution import convolve

from operators import served
from support import blocked


def draw_convolution(seed):
    """The shapes of the convolution's x, weight and y, its arguments, and what x has left over."""
    choice = random.Random(seed).choice
    rank, groups = choice([1, 2, 2, 2, 3]), choice([1, 1, 1, 2])
    inputs, outputs = choice([3, 16, 20, 32, 272 if rank < 3 else 9]), choice([3, 16, 20, 48])
    sides = []
    for _ in range(rank):
        size = choice([1, 2, 3, 3, 4, 5, 7][: 7 if rank < 3 else 5])
        stride, dilation = choice([1, 1, 2, 2, 3]), choice([1, 1, 1, 3] if rank < 3 else [1])
        pad, reach = choice([0, size // 2 * dilation, 4]), (size - 1) * dilation + 1
        length = max(reach - 2 * pad, 1) + choice(range([300, 20, 6][rank - 1]))
        steps, left = divmod(length + 2 * pad - reach, stride)
        sides.append((length, size, steps + 1, stride, dilation, pad, left))
    x, kernel, y, stride, dilate, pad, left = zip(*sides)
    batch = choice([1, 3])
    shapes = (batch, groups * inputs, *x), (groups * outputs, inputs, *kernel)
    own = {"kernel": kernel, "stride": stride, "dilate": dilate, "pad": pad, "num_group": groups}
    return (*shapes, (batch, groups * outputs, *y)), own, left


def check(shapes, arguments, left=None, seed=0):
    """With `left`, it is the deconvolution. One value may be infinite, and reach only its terms."""
    choice, rng = random.Random(seed).choice, np.random.default_rng(seed)
    values = [rng.normal(size=shape).astype("float32").astype(float) for shape in shapes]
    exact, reached = convolve(*values, **arguments), [False] * 3
    if (spoilt := choice([0, 1, 2, *[None] * 6])) is not None:
        marks = [np.full(shape, float(k != spoilt)) for k, shape in enumerate(shapes)]
        place = choice([0, rng.integers(marks[spoilt].size)])
        values[spoilt].flat[place], marks[spoilt].flat[place] = np.inf, 1
        reached = [each > 0 for each in convolve(*marks, **arguments)]
        reached[[1, 2, 0][spoilt]] = False  # the one pass that does not read it
    x, weight, y = map(mx.nd.array, values)
    if spoilt is None and choice([False, True]):
        x, y = (blocked(a) if a.shape[1] % 16 == 0 and a[0, 0].size > 1 else a for a in (x, y))
    name, data, head, order = "Convolution", x, y, (0, 1, 2)
    if left is not None:
        name, data, head, order = "Deconvolution", y, x, (1, 0, 2)
        arguments = {**arguments, "adj": left}
    request, gradients = choice(["write", "add"]), [mx.nd.ones(a.shape) for a in (data, weight)]
    mx.autograd.mark_variables([data, weight], gradients, request)
    with served() as counts, mx.autograd.record():
        result = getattr(mx.nd, name)(
            data, weight, num_filter=head.shape[1], no_bias=True, **arguments
        )
        result.backward(head)
    assert counts[name] == counts[f"{name} backward"] == 1
    for at, (array, k) in enumerate(zip([result, *gradients], order)):
        ours, description = array.asnumpy() - (at and request == "add"), (seed, name, at)
        assert (~np.isfinite(ours) == reached[k]).all(), description
        error = np.where(reached[k], 0, ours - exact[k])
        assert abs(error).max() <= 1e-5 * max(abs(exact[k]).max(), 1), description


def check_drawn(count):
    for seed in range(count):
        shapes, arguments, left = draw_convolution(seed)
        check(shapes, arguments, left if seed % 3 == 0 else None, seed)


def check_embedded_words():
    """A window as wide as its grey image."""
    for seed in range(24):
        width, size, stride = [16, 37, 300][seed % 3], seed % 4 + 1, seed % 5 // 3 + 1
        length = size if seed > 20 else 11
        shapes = (3, 1, length, width), (20, 1, size, width)
        y = 3, 20, (length + seed % 2 * 2 - size) // stride + 1, 1
        arguments = {"kernel": (size, width), "stride": (stride, 2), "pad": (seed % 2, 0)}
        check((*shapes, y), arguments, seed=seed)


def check_tiny_maps():
    """Most taps never meet an input."""
    for seed in range(24):
        rank, size, length = [(3, 3, 1), (2, 5, 1), (2, 7, 1), (2, 11, 2)][seed % 4]
        groups, inputs, outputs = 1 + seed % 3 // 2, [5, 140, 32][seed % 3], [20, 33][seed // 12]
        x, y = ((2, groups * each, *[length] * rank) for each in (inputs, outputs))
        shapes = x, (groups * outputs, inputs, *[size] * rank), y
        arguments = {"kernel": (size,) * rank, "pad": (size // 2,) * rank, "num_group": groups}
        arguments.update(stride=(1,) * rank, dilate=(1,) * rank)
        check(shapes, arguments, (0,) * rank if seed % 5 == 0 else None, seed)
