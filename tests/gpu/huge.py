"""Arrays of more than 2^31 elements, with answers that are known in closed form.

The host back end takes minutes over them, so it runs them small unless this is its only stage.
"""

import functools
import math

import numpy as np

from mxop._opinfo import RECORDS
from mxop._opinfo._data import HUGE_ROWS

from gpu.device import Array
from gpu.launch import Clip, unit_parameters
from gpu.passes import PASSES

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


def _in_place(device, length, record):
    shape, arguments, y = record.huge(length)
    rows = _rows(device, length, HUGE_ROWS)
    shape = tuple(rows.size // -math.prod(shape) if extent < 0 else extent for extent in shape)
    x = Array(rows.memory, shape, rows.dtype)
    arrays = {"x": x, "y": x, **unit_parameters(device, record, shape, "float16", arguments)}
    PASSES[record.name](device, arrays, True, {}, arguments).queue(backward=False)
    _assert_rows(rows, length, y)


def _layer_norm_with_weights(device, length):
    x = _rows(device, length, [1, 2, 6])
    arrays = {
        "gamma": device.array([1, 2, 3], "float16"),
        "beta": device.array([3, 2, 1], "float16"),
    }
    PASSES["layer_norm"](device, {"x": x, "y": x, **arrays}, True, {}, {"axis": 0}).queue(False)
    _assert_rows(x, length, np.array([-2, -2, 9]) / (14 / 3) ** 0.5 + [3, 2, 1])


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
    by_name = {
        record.name: functools.partial(_in_place, record=record)
        for record in map(RECORDS.get, PASSES)
        if PASSES[record.name].is_sweep and record.huge(1)
    }
    by_name.update(layer_norm=_layer_norm_with_weights, to_tensor=_to_tensor, clip=_clip)
    for name, check in by_name.items():
        yield f"{name} of 3 * 2^{bits} elements", functools.partial(check, length=2**bits)
