"""Large values that a convolution multiplies only by zeros. Each function plants some.

`reach` gives the outputs that read some inputs, and `read` the inputs that some outputs read.
"""

import itertools

import mxnet as mx
import numpy as np

from mxop._opinfo.convolution.convolution import convolve

from operators import served


def masked_region(x, weight, dy, value, reach, read):
    x[..., 5:] = value
    dy[reach(x == value)] = 0
    return ["dx", "dweight"]


def masked_pixel_of_one_channel(x, weight, dy, value, reach, read):
    x[1, 3, ..., 2, 2] = value
    dy[reach(x == value)] = 0
    return ["dweight"]


def gradient_over_zeros(x, weight, dy, value, reach, read):
    dy[1, 5, ..., 2, 2] = value
    x[read(dy == value)] = 0
    return ["dx", "dweight"]


def masked_taps(x, weight, dy, value, reach, read):
    """As in PixelCNN."""
    weight[..., 1:, :], x[..., -1, :] = 0, value
    return ["y"]


def masked_taps_of_a_gradient(x, weight, dy, value, reach, read):
    weight[..., 1:, :], dy[..., 0, :] = 0, value
    return ["dx"]


def unused_channel_that_hides_another(x, weight, dy, value, reach, read):
    x[:, 0], weight[:, 0], x[0, 1, ..., 3, 3] = value, 0, value
    return ["y"]


def weights_that_meet_only_zeros(x, weight, dy, value, reach, read):
    x[:, 2, ..., 1:, :], weight[:, 2, ..., -1, :] = 0, value
    return ["y"]


def _run(values, arguments):
    x, weight, dy = map(mx.nd.array, values)
    x.attach_grad(), weight.attach_grad()
    with served() as counts, mx.autograd.record():
        y = mx.nd.Convolution(x, weight, num_filter=len(weight), no_bias=True, **arguments)
        y.backward(dy)
    assert counts["Convolution"] == counts["Convolution backward"] == 1
    return [each.asnumpy() for each in (y, x.grad, weight.grad)]


def check(spoil, value, shape, size, stride):
    """Each such result is held to the size of its own terms, so one without any is zero."""
    rank, channels, rng = len(shape) - 2, shape[1], np.random.default_rng(0)
    own = {"kernel": size, "stride": stride, "pad": (size - 1) // 2}
    image = [(length + 2 * own["pad"] - size) // stride + 1 for length in shape[2:]]
    own = {name: (each,) * rank for name, each in own.items()}
    shapes = shape, (channels, channels, *own["kernel"]), (*shape[:2], *image)
    given = [rng.normal(size=each).astype("float32").astype(float) for each in shapes]
    ones, tame = [np.ones(each) for each in shapes], [each.copy() for each in given]
    finders = (
        lambda marks: convolve(marks * 1.0, *ones[1:], **own)[0] > 0,
        lambda marks: convolve(*ones[:2], marks * 1.0, **own)[1] > 0,
    )
    spoil(*tame, 1, *finders)
    names = spoil(*given, float(np.float32(value)), *finders)
    exact, terms, without_value = (
        convolve(*each, **own) for each in (given, map(abs, given), tame)
    )
    results, ordinary = _run(given, own), _run(tame, own)
    for k, name in enumerate(["y", "dx", "dweight"]):
        # With a stride a corner has one tap, and as much rounding as the others in its tile.
        bound = 2e-6 * terms[k] + (stride > 1) * abs(ordinary[k] - without_value[k])
        is_wrong = (abs(results[k] - exact[k]) > bound) & (exact[k] == without_value[k])
        assert name not in names or not is_wrong.any(), (name, spoil.__name__, value, shape, size)


def check_all():
    spoilers = [masked_region, masked_pixel_of_one_channel, gradient_over_zeros, masked_taps]
    spoilers += [masked_taps_of_a_gradient, unused_channel_that_hides_another]
    spoilers += [weights_that_meet_only_zeros]
    layers = [((2, 32, 16, 20), 3, 1), ((2, 13, 8, 9), 3, 1), ((2, 16, 12, 14), 5, 1)]
    layers += [((2, 16, 20, 22), 4, 2), ((2, 16, 19, 21), 3, 2), ((2, 16, 3, 8, 9), 3, 1)]
    for spoil, value, layer in itertools.product(spoilers, [-9999, -1e7, 1e20], layers):
        check(spoil, value, *layer)
