"""For each record with GPU kernels, the numbers that its binding would give them."""

import itertools
import math

import numpy as np

from mxop._opinfo.reduction._reduction import axes_of

from gpu.device import Array
from gpu.launch import Pass, View, axis_view, dtype_number


class L2NormalizationPass(Pass):
    def prepare(self, mode="instance", eps=1e-10):
        first, *rest = self.shape
        if mode == "instance":
            self.view = View(1, first, math.prod(rest), 1)
        elif mode == "channel":
            self.view = View(1, first, rest[0], math.prod(rest[1:]))
        else:
            self.view = View(1, first * rest[0], math.prod(rest[1:]), 1)
        self.eps = eps
        self.norm = self.device.empty((self.view.planes, self.view.lanes), self.arrays["x"].dtype)

    def queue(self, backward):
        numbers = {**self.operands(self.view, backward), "eps": self.eps, "norm": self.norm}
        self.run("l2_normalization", backward, numbers)


class BatchNormPass(Pass):
    def prepare(self, axis=1, eps=1e-3, momentum=0.9, **flags):
        self.view, self.eps, self.momentum = axis_view(self.shape, axis), eps, momentum
        self.flags = flags
        gamma = self.arrays["gamma"]
        for name in "mean", "invstd":
            self.arrays[name] = self.device.empty(gamma.shape, gamma.dtype).write(np.nan)

    def queue(self, backward):
        global_stats, fixed = self.flags.get("use_global_stats"), self.flags.get("fix_gamma", True)
        gamma, updates_late = self.arrays["gamma"], self.flags.get("updates_in_backward")
        numbers = {
            **self.parameters(backward),
            **self.operands(self.view, backward),
            "eps": self.eps,
            "momentum": 1 if updates_late and not backward else self.momentum,
            "frozen": global_stats or not self.train,
            "cudnn": not (global_stats or self.flags.get("cudnn_off")),
            "unbiased": self.flags.get("unbiased"),
            "gamma": None if fixed else gamma,
            "fixed_gamma": gamma if fixed and not backward else None,
        }
        if backward and updates_late:
            self.device.run("batch_norm update", numbers)
        self.run("batch_norm", backward, numbers)


class SampleNormPass(Pass):
    weighted = False
    group_size = 0

    def divide(self, view, moments, eps):
        self.view, self.eps = view, eps
        for name in "mean", "std":
            self.arrays[name] = self.device.empty(moments, self.arrays["x"].dtype).write(np.nan)

    def divide_into_groups(self, groups, eps):
        samples, *rest = self.shape
        view = View(1, samples * groups, math.prod(rest) // max(groups, 1), 1)
        if self.arrays["gamma"].size != groups and math.prod(self.shape):
            view = View(1, samples * rest[0], math.prod(rest[1:]), 1)
            self.group_size = rest[0] // groups
        self.divide(view, (samples, groups), eps)

    def queue(self, backward):
        numbers = {**self.parameters(backward), **self.operands(self.view, backward)}
        numbers.update(eps=self.eps, parameters=self.arrays["gamma"].size)
        numbers.update(group_size=self.group_size, weighted=self.weighted)
        self.run("sample_norm", backward, numbers)


class LayerNormPass(SampleNormPass):
    weighted = True

    def prepare(self, axis=-1, eps=1e-5, output_mean_var=False):
        around, moments = axis_view(self.shape, axis), list(self.shape)
        moments[axis] = 1
        self.divide(View(1, around.outer, around.planes, around.inner), tuple(moments), eps)


class InstanceNormPass(SampleNormPass):
    def prepare(self, eps=1e-3):
        self.divide_into_groups(self.shape[1], eps)


class GroupNormPass(SampleNormPass):
    def prepare(self, num_groups=1, eps=1e-5, output_mean_var=False):
        self.divide_into_groups(num_groups, eps)


class NormalizePass(Pass):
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
        operands = self.operands(axis_view(self.shape, -3), backward, only_dy=True)
        self.device.run("normalize", {**operands, **self.scaling(backward)})


class TransposingPass(NormalizePass):
    def queue(self, backward):
        *images, height, width, channels = self.shape
        numbers = {**self.output(backward), **self.scaling(backward), "to_image": backward}
        numbers.update(images=math.prod(images), pixels=height * width, channels=channels)
        numbers.update(
            dtype=dtype_number(self.arrays["x"]), x=self.arrays["dy" if backward else "x"]
        )
        self.device.run("transpose", numbers)


class ToTensorPass(TransposingPass):
    def scaling(self, backward):
        return dict.fromkeys(super().scaling(backward))


class SoftmaxPass(Pass):
    is_sweep, is_log = False, False

    def prepare(self, axis=-1, temperature=1, dtype=None, use_length=False):
        around, length = axis_view(self.shape, axis), self.arrays.get("length")
        self.view = View(1, around.outer, around.planes, around.inner)
        self.numbers = {"lengths": length, "lengths_dtype": length and dtype_number(length)}
        self.numbers.update(temperature=temperature, is_log=self.is_log)

    def queue(self, backward):
        x, out = (self.arrays[name] for name in (("y", "x") if backward else ("x", "y")))
        numbers = {**self.operands(self.view, backward), **self.numbers, "x": x}
        numbers.update(dtype=dtype_number(x), out_dtype=dtype_number(out))
        self.run("softmax", backward, numbers)


class LogSoftmaxPass(SoftmaxPass):
    is_log = True


class NormPass(Pass):
    is_sweep, kernel, outputs = False, "norm", ("y",)

    def prepare(self, axis=None, ord=2, keepdims=False, out_dtype=None):
        rank = len(self.shape)
        axes = axes_of(axis, rank)
        runs = itertools.groupby(range(rank), axes.__contains__)
        extents = [math.prod(self.shape[each] for each in run) for _, run in runs]
        extents += [1] * (rank - 1 in axes)
        self.numbers = {f"extent{index}": extent for index, extent in enumerate(extents)}
        self.numbers.update(rank=len(extents), order=ord)

    def queue(self, backward):
        x, dy = self.arrays["x"], self.arrays["dy"]
        numbers = {**self.numbers, "x": x, "dtype": dtype_number(x), "out": None, "out_adds": False}
        results = [self.arrays[name] for name in self.outputs]
        if backward:
            numbers.update(self.output(backward))
            start, step = dy.address - dy.memory.address, results[0].size * dy.dtype.itemsize
            results = [
                Array(dy.memory, (), dy.dtype, start + k * step) for k in range(len(results))
            ]
        if not backward or numbers["out"]:
            numbers.update(first=results[0], second=results[-1], result_dtype=dtype_number(dy))
            self.device.run(self.kernel, numbers)


class MomentsPass(NormPass):
    kernel, outputs = "moments", ("y", "var")

    def prepare(self, axes, keepdims=False):
        super().prepare(axes)
        dy = self.arrays["dy"]
        for name in self.outputs:
            self.arrays[name] = self.device.empty(dy.shape[1:], dy.dtype).write(np.nan)


PASSES = {
    "batch_norm": BatchNormPass,
    "group_norm": GroupNormPass,
    "instance_norm": InstanceNormPass,
    "l2_normalization": L2NormalizationPass,
    "layer_norm": LayerNormPass,
    "log_softmax": LogSoftmaxPass,
    "moments": MomentsPass,
    "norm": NormPass,
    "normalize": NormalizePass,
    "softmax": SoftmaxPass,
    "to_normalized_tensor": TransposingPass,
    "to_tensor": ToTensorPass,
}
