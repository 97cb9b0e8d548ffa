"""Seeded calls of convolution and pooling, which run with and without mxop."""

import pickle
import random

import mxnet as mx
import numpy as np

from support import blocked, is_blocked

POISONS = [np.nan, np.inf, -np.inf, 3e37]


def _convolution(draw, sides):
    kind, name = draw.random(), draw.choice(["Convolution"] * 3 + ["Deconvolution"])
    if kind < 0.3:
        sides, groups, window, step = 2, draw.choice([1, 1, 2]), 3, 1
        inputs, outputs = (draw.choice([12, 16, 24, 32]) for _ in "io")
    elif kind < 0.7:
        groups, window, step = draw.choice([1, 1, 1, 2]), draw.randint(1, 5), draw.choice([1, 2])
        inputs, outputs = (draw.choice([2, 3, 7, 8, 16, 24, 32, 48]) for _ in "io")
    else:
        groups, window, step = (
            draw.choice([3, 8, 16, 24]),
            draw.choice([1, 2, 3, 3, 5, 7]),
            draw.choice([1, 1, 2, 3]),
        )
        inputs, outputs = draw.choice([(1, 1)] * 5 + [(1, 2), (2, 2), (4, 4), (3, 4)])
    dilation = draw.choice([1, 1, 1, 1, 2, 3, 6]) if sides < 3 else 1
    pad = draw.choice([(window - 1) // 2 * dilation] * 3 + [0, 1, 4])
    sizes = {"kernel": window, "stride": step, "dilate": dilation, "pad": pad}
    arguments = {name: (size,) * sides for name, size in sizes.items()}
    arguments.update(num_group=groups, num_filter=groups * outputs)
    image = [
        draw.randint(1, 14 if sides < 3 else 6) + (window - 1) * dilation for _ in range(sides)
    ]
    weight = groups * outputs, inputs, *arguments["kernel"]
    if sides == 3:
        image[0] += window  # or stock's gradient of the weights may be wrong
    if name == "Deconvolution":
        image, weight = [n + 2 * pad for n in image], (groups * inputs, outputs, *weight[2:])
    shapes = [(draw.randint(1, 3), groups * inputs, *image), weight, (groups * outputs,)]
    return name, shapes, {**arguments, "no_bias": False}


def _pooling(draw, sides):
    window, step = draw.choice([2, 3, 3, 5]), draw.choice([1, 2])
    sizes = {"kernel": window, "stride": step, "pad": draw.randrange((window + 1) // 2)}
    arguments = {name: (size,) * sides for name, size in sizes.items()}
    arguments.update(pool_type=draw.choice(["max", "avg"]), global_pool=draw.random() < 0.2)
    arguments.update(pooling_convention=draw.choice(["valid", "full"]), count_include_pad=False)
    image = [draw.randint(window, 12) for _ in range(sides)]
    return "Pooling", [(2, draw.choice([3, 8, 16, 24]), *image)], arguments


def _array(draw, values):
    array = mx.nd.array(values)
    can_be_blocked = (
        np.isfinite(values).all() and values.shape[1] % 8 == 0 and values[0, 0].size > 1
    )
    return blocked(array) if draw.random() < 0.5 and can_be_blocked else array


def outcome(seed):
    """A description, and by name each result and whether it is blocked."""
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    name, shapes, arguments = (_convolution if seed % 4 else _pooling)(
        draw, draw.choice([1, 2, 2, 2, 3])
    )
    values = [rng.normal(size=shape) for shape in shapes]
    if name == "Pooling":
        values[0] = values[0].round()  # for ties
    poisoned = draw.choice(["x", "weight", "dy", *[""] * 5]) if name != "Pooling" else ""

    def poison(array, own):
        if own == poisoned:
            array.flat[draw.choice([0, draw.randrange(array.size)])] = draw.choice(
                POISONS[: 4 if own == "x" else 3]
            )
        return array

    inputs = [_array(draw, poison(values[0], "x"))]
    inputs += [mx.nd.array(poison(*pair)) for pair in zip(values[1:], ["weight", "bias"])]
    requests = [draw.choice(["write", "write", "add"]) for _ in inputs]
    gradients = [mx.nd.ones(array.shape) for array in inputs]
    mx.autograd.mark_variables(inputs, gradients, requests)
    with mx.autograd.record():
        y = getattr(mx.nd, name)(*inputs, **arguments)
    y.backward(_array(draw, poison(rng.normal(size=y.shape), "dy")))
    results = zip(["y", "dx", "dweight", "dbias"], [y, *gradients])
    description = f"{seed}: {name} {shapes[0]} {arguments} {requests} {poisoned}"
    return description, {key: (array.asnumpy(), is_blocked(array)) for key, array in results}


def save_outcomes(count, path):
    with open(path, "wb") as file:
        pickle.dump(list(map(outcome, range(count))), file)
