"""Queues each operator on device arrays, as src/mxnet does. arguments.h reads the numbers."""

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

View = namedtuple("View", "outer groups inner lanes")


def _dtype(array):
    return DTYPES.index(array.dtype.name)


def _axis_view(shape, axis):
    axis %= len(shape)
    return View(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]), 1)


class Pass:
    """`arrays` has the inputs, dy, y and the gradients. Adds the operator's other outputs."""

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
        return {"dtype": _dtype(x), **view._asdict(), "x": x, "dy": dy, **self.output(backward)}

    def parameters(self, backward):
        """A backward pass has no beta, and a forward pass no gradients."""
        gradients = {**self.gradient("gamma"), **self.gradient("beta")}
        if backward:
            return {**self.arrays, **gradients, "beta": None}
        return {**self.arrays, **dict.fromkeys(gradients)}


class L2Normalization(Pass):
    def prepare(self, mode="instance", eps=1e-10):
        first, *rest = self.shape
        if mode == "instance":
            self.view = View(1, first, math.prod(rest), 1)
        elif mode == "channel":
            self.view = View(1, first, rest[0], math.prod(rest[1:]))
        else:
            self.view = View(1, first * rest[0], math.prod(rest[1:]), 1)
        self.eps = eps
        self.norm = self.device.empty((self.view.groups, self.view.lanes), self.arrays["x"].dtype)

    def queue(self, backward):
        numbers = {**self.operands(self.view, backward), "eps": self.eps, "norm": self.norm}
        self.run("l2_normalization", backward, numbers)


class BatchNorm(Pass):
    def prepare(self, axis=1, eps=1e-3, momentum=0.9, **flags):
        self.view, self.eps, self.momentum = _axis_view(self.shape, axis), eps, momentum
        self.flags = flags
        gamma = self.arrays["gamma"]
        for name in "mean", "invstd":
            self.arrays[name] = self.device.empty(gamma.shape, gamma.dtype).write(np.nan)

    def queue(self, backward):
        global_stats, fixed = self.flags.get("use_global_stats"), self.flags["fix_gamma"]
        gamma, updates_late = self.arrays["gamma"], self.flags.get("updates_in_backward")
        numbers = {
            **self.parameters(backward),
            **self.operands(self.view, backward),
            "eps": self.eps,
            "momentum": 1 if updates_late and not backward else self.momentum,
            "frozen": global_stats or not self.train,
            "cudnn": not (global_stats or self.flags.get("cudnn_off")),
            "gamma": None if fixed else gamma,
            "fixed_gamma": gamma if fixed and not backward else None,
        }
        if backward and updates_late:
            self.device.run("batch_norm update", numbers)
        self.run("batch_norm", backward, numbers)


class SampleNorm(Pass):
    weighted = False
    group_size = 0

    def divide(self, view, moments, eps):
        self.view, self.eps = view, eps
        for name in "mean", "std":
            self.arrays[name] = self.device.empty(moments, self.arrays["x"].dtype).write(np.nan)

    def queue(self, backward):
        numbers = {**self.parameters(backward), **self.operands(self.view, backward)}
        numbers.update(eps=self.eps, parameters=self.arrays["gamma"].size)
        numbers.update(group_size=self.group_size, weighted=self.weighted)
        self.run("sample_norm", backward, numbers)


class LayerNorm(SampleNorm):
    weighted = True

    def prepare(self, axis=-1, eps=1e-5, output_mean_var=False):
        around, moments = _axis_view(self.shape, axis), list(self.shape)
        moments[axis] = 1
        self.divide(View(1, around.outer, around.groups, around.inner), tuple(moments), eps)


class GroupNorm(SampleNorm):
    def prepare(self, num_groups=1, eps=1e-5, output_mean_var=False):
        samples, *rest = self.shape
        view = View(1, samples * num_groups, math.prod(rest) // max(num_groups, 1), 1)
        if self.arrays["gamma"].size != num_groups and math.prod(self.shape):
            view = View(1, samples * rest[0], math.prod(rest[1:]), 1)
            self.group_size = rest[0] // num_groups
        self.divide(view, (samples, num_groups), eps)


class InstanceNorm(GroupNorm):
    def prepare(self, eps=1e-3):
        super().prepare(self.shape[1], eps)


class Normalize(Pass):
    def prepare(self, mean=0, std=1):
        self.lists = [np.array(values, np.float64, ndmin=1) for values in (mean, 0, std)]

    def scaling(self, backward):
        mean, std = self.lists[backward], self.lists[-1]
        return {
            "mean": mean.ctypes.data,
            "means": mean.size,
            "std": std.ctypes.data,
            "stds": std.size,
        }

    def queue(self, backward):
        operands = self.operands(_axis_view(self.shape, -3), backward, only_dy=True)
        self.device.run("normalize", {**operands, **self.scaling(backward)})


class ToNormalizedTensor(Normalize):
    def queue(self, backward):
        *images, height, width, channels = self.shape
        numbers = {**self.output(backward), **self.scaling(backward), "to_image": backward}
        numbers.update(images=math.prod(images), pixels=height * width, channels=channels)
        numbers.update(dtype=_dtype(self.arrays["x"]), x=self.arrays["dy" if backward else "x"])
        self.device.run("transpose", numbers)


class ToTensor(ToNormalizedTensor):
    def scaling(self, backward):
        return dict.fromkeys(super().scaling(backward))


PASSES = {
    "l2_normalization": L2Normalization,
    "batch_norm": BatchNorm,
    "layer_norm": LayerNorm,
    "instance_norm": InstanceNorm,
    "group_norm": GroupNorm,
    "normalize": Normalize,
    "to_tensor": ToTensor,
    "to_normalized_tensor": ToNormalizedTensor,
}


class Clip:
    def __init__(self, device, arrays, norm_dtype):
        self.arrays, self.norm = arrays, device.empty((1,), norm_dtype)
        self.table = np.array([(_dtype(a), a.address, a.size) for a in arrays], np.int64)

    def queue(self, max_norm):
        arrays = c_void_p(self.table.ctypes.data), len(self.table)
        norm = _dtype(self.norm), c_void_p(self.norm.address)
        library.call("clip_global_norm", *arrays, c_double(max_norm), *norm)
