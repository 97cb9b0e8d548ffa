"""Queues an operator on device arrays, as src/mxnet does. arguments.h reads the numbers."""

import math
from collections import namedtuple
from ctypes import c_double, c_void_p

import numpy as np

from gpu import library

DTYPES = [
    "float32",
    "float64",
    "float16",
    "uint8",
    "int32",
    "int8",
    "int64",
]  # as MXNet numbers them

View = namedtuple("View", "outer planes inner lanes")


def dtype_number(array):
    return DTYPES.index(array.dtype.name)


def axis_view(shape, axis):
    axis %= len(shape)
    return View(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]), 1)


def unit_parameters(device, record, shape, dtype, arguments):
    """The inputs after x, full of ones."""
    inputs = record.parameters(shape, dtype, dict(arguments), np.random.default_rng(0))
    return {name: device.array(np.ones_like(each), kind) for name, (each, kind) in inputs.items()}


class Pass:
    """`arrays` has the inputs, dy, y and the gradients. Adds the operator's other outputs."""

    # Whether it maps x to y, and x and dy to dx, through a sweep or a transposition. Only such a
    # pass is tried in place, on huge arrays, and on cases that launch every one of its kernels.
    is_sweep = True

    def __init__(self, device, arrays, train, requests, arguments):
        self.device, self.arrays, self.train, self.requests = device, arrays, train, requests
        self.shape = arrays["x"].shape
        self.prepare(**arguments)

    def run(self, operator, backward, numbers):
        self.device.run(f"{operator} {'backward' if backward else 'forward'}", numbers)

    def gradient(self, name, called=None):
        request, called = self.requests.get(name, "write"), called or f"d{name}"
        array = None if request == "null" else self.arrays.get(f"d{name}")
        return {called: array, f"{called}_adds": request == "add"}

    def output(self, backward):
        return self.gradient("x", "out") if backward else {"out": self.arrays["y"], "out_adds": 0}

    def operands(self, view, backward, only_dy=False):
        dy = self.arrays["dy" if backward else "x"]
        x = dy if only_dy else self.arrays["x"]
        return {
            "dtype": dtype_number(x),
            **view._asdict(),
            "x": x,
            "dy": dy,
            **self.output(backward),
        }

    def parameters(self, backward):
        """A backward pass has no beta, and a forward pass no gradients."""
        gradients = {**self.gradient("gamma"), **self.gradient("beta")}
        if backward:
            return {**self.arrays, **gradients, "beta": None}
        return {**self.arrays, **dict.fromkeys(gradients)}


class Clip:
    def __init__(self, device, arrays, norm_dtype):
        self.arrays, self.norm = arrays, device.empty((1,), norm_dtype)
        self.table = np.array([(dtype_number(a), a.address, a.size) for a in arrays], np.int64)

    def queue(self, max_norm):
        arrays = c_void_p(self.table.ctypes.data), len(self.table)
        norm = dtype_number(self.norm), c_void_p(self.norm.address)
        library.call("clip_global_norm", *arrays, c_double(max_norm), *norm)
