"""Arrays of more than 2^31 elements, with answers that are known in closed form.

The host back end takes minutes over them, so it runs them small unless this is its only stage.
"""

import functools

import numpy as np

from gpu.device import Array
from gpu.launch import PASSES, Clip

WINDOW = 64


def _rows(device, length, values, dtype="float16"):
    """Each row is constant."""
    array = device.empty((len(values), length), dtype)
    for row, value in enumerate(values):
        _window(array, row * length, length).write(value)
    return array


def _window(array, start, length=WINDOW):
    return Array(array.memory, (length,), array.dtype, start * array.dtype.itemsize)


def _assert_rows(array, length, values):
    for row, value in enumerate(values):
        for start in row * length, (row + 1) * length - WINDOW:
            np.testing.assert_allclose(_window(array, start).read(), value, rtol=2**-10)


def _in_place(device, operator, x, shape, arguments, **parameters):
    x = Array(x.memory, shape, x.dtype)
    arrays = {name: device.array(values, "float32") for name, values in parameters.items()}
    PASSES[operator](device, {"x": x, "y": x, **arrays}, True, {}, arguments).queue(backward=False)


def _l2_normalization(device, length):
    x = _rows(device, length, [1, -2, 3])
    _in_place(device, "l2_normalization", x, (3, length), {})
    _assert_rows(x, length, np.array([1, -1, 1]) / length**0.5)


def _batch_norm(device, length):
    x = _rows(device, length, [1, 2, 6])
    parameters = dict.fromkeys(["gamma", "beta", "moving_mean", "moving_var"], np.ones(8))
    arguments = {"eps": 0, "fix_gamma": False}
    _in_place(device, "batch_norm", x, (3 * length // 8, 8), arguments, **parameters)
    _assert_rows(x, length, 1 + np.array([-2, -1, 3]) / (14 / 3) ** 0.5)


def _layer_norm(device, length):
    x = _rows(device, length, [1, 2, 6])
    arrays = {
        "gamma": device.array([1, 2, 3], "float16"),
        "beta": device.array([3, 2, 1], "float16"),
    }
    PASSES["layer_norm"](device, {"x": x, "y": x, **arrays}, True, {}, {"axis": 0}).queue(False)
    _assert_rows(x, length, np.array([-2, -2, 9]) / (14 / 3) ** 0.5 + [3, 2, 1])


def _normalize(device, length):
    x = _rows(device, length, [1, 2, 6])
    _in_place(device, "normalize", x, (3, length, 1), {"mean": (0, 1, 3), "std": (1, 2, 4)})
    _assert_rows(x, length, [1, 0.5, 0.75])


def _to_tensor(device, length):
    x, y = _rows(device, length, [51, 102, 255], "uint8"), device.empty((3, length), "float32")
    arrays = {"x": Array(x.memory, (3, length // 4, 1, 4), "uint8"), "y": y}
    PASSES["to_tensor"](device, arrays, False, {}, {}).queue(backward=False)
    _assert_rows(y, length, [0.2, 0.4, 1])


def _clip(device, length):
    x = _rows(device, length, [2, 3, 6])
    clip = Clip(device, [x], "float32")
    clip.queue(3.5 * length**0.5)
    np.testing.assert_allclose(clip.norm.read(), 7 * length**0.5, rtol=2**-22)
    _assert_rows(x, length, [1, 1.5, 3])


def checks(bits):
    for check in _l2_normalization, _batch_norm, _layer_norm, _normalize, _to_tensor, _clip:
        name = f"{check.__name__[1:]} of 3 * 2^{bits} elements"
        yield name, functools.partial(check, length=2**bits)
