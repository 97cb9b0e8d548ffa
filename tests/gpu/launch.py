"""Queues each operator on device arrays, as src/mxnet does. The structs mirror src/ops."""

import math
from ctypes import Structure, addressof, byref, c_bool, c_double, c_int, c_int64, c_void_p

import numpy as np

DTYPES = ["float32", "float64", "float16", "uint8", "int32", "int8", "int64"]
REQUESTS = ["null", "write", "add"]


def _struct(**fields):
    return type("Struct", (Structure,), {"_fields_": list(fields.items())})


View = _struct(outer=c_int64, groups=c_int64, inner=c_int64, lanes=c_int64)
Output = _struct(data=c_void_p, request=c_int)
Weights = _struct(gamma=c_void_p, beta=c_void_p)
Operands = _struct(
    dtype=c_int,
    view=View,
    x=c_void_p,
    dy=c_void_p,
    out=Output,
    weights=Weights,
    activation=c_void_p,
)
L2NormalizationArgs = _struct(operands=Operands, eps=c_double, norm=c_void_p)
BatchNormArgs = _struct(
    operands=Operands,
    eps=c_double,
    momentum=c_double,
    frozen=c_bool,
    cudnn=c_bool,
    **dict.fromkeys(["gamma", "moving_mean", "moving_var", "mean", "invstd", "beta"], c_void_p),
    fixed_gamma=c_void_p,
    unbiased=c_bool,
    dgamma=Output,
    dbeta=Output,
    variance=c_void_p,
)
SampleNormArgs = _struct(
    operands=Operands,
    eps=c_double,
    parameters=c_int64,
    group_size=c_int64,
    **dict.fromkeys(["gamma", "beta", "mean", "spread"], c_void_p),
    spread_is_variance=c_bool,
    dgamma=Output,
    dbeta=Output,
)
MeanStdLists = _struct(mean=c_void_p, means=c_int64, std=c_void_p, stds=c_int64)
NormalizeArgs = _struct(operands=Operands, scaling=MeanStdLists)
TransposeArgs = _struct(
    to_image=c_bool,
    dtype=c_int,
    **dict.fromkeys(["images", "pixels", "channels"], c_int64),
    source=c_void_p,
    out=Output,
    scaling=MeanStdLists,
)
Span = _struct(dtype=c_int, data=c_void_p, size=c_int64)
ClipArgs = _struct(spans=c_void_p, count=c_int64, max_norm=c_double)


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

    def run(self, operator, backward, args):
        self.device.run(operator + ("Backward" if backward else "Forward"), args)

    def output(self, name, backward=True):
        request = self.requests.get(name, "write") if backward else "write"
        if request == "null":
            return Output()
        return Output(self.arrays[f"d{name}" if backward else "y"].address, REQUESTS.index(request))

    def operands(self, view, backward, only_dy=False):
        second = self.arrays["dy" if backward else "x"]
        first = second if only_dy else self.arrays["x"]
        return Operands(
            _dtype(first), view, first.address, second.address, self.output("x", backward)
        )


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
        args = L2NormalizationArgs(self.operands(self.view, backward), self.eps, self.norm.address)
        self.run("L2Normalization", backward, args)


class BatchNorm(Pass):
    def prepare(self, axis=1, eps=1e-3, momentum=0.9, **flags):
        self.view, self.eps, self.momentum = _axis_view(self.shape, axis), eps, momentum
        self.flags = flags
        gamma = self.arrays["gamma"]
        for name in "mean", "invstd":
            self.arrays[name] = self.device.empty(gamma.shape, gamma.dtype).write(np.nan)

    def queue(self, backward):
        global_stats = self.flags.get("use_global_stats", False)
        args = BatchNormArgs(self.operands(self.view, backward), self.eps)
        args.frozen = global_stats or not self.train
        for name in "moving_mean", "moving_var", "mean", "invstd":
            setattr(args, name, self.arrays[name].address)
        fixed, gamma = self.flags["fix_gamma"], self.arrays["gamma"].address
        args.gamma = None if fixed else gamma
        updates_late = self.flags.get("updates_in_backward", False)
        args.momentum = 1 if updates_late and not backward else self.momentum
        if backward:
            args.dgamma, args.dbeta = self.output("gamma"), self.output("beta")
        else:
            args.beta = self.arrays["beta"].address
            args.fixed_gamma = gamma if fixed else None
        args.cudnn = not (global_stats or self.flags.get("cudnn_off"))
        if backward and updates_late:
            self.device.run("BatchNormUpdate", args)
        self.run("BatchNorm", backward, args)


class SampleNorm(Pass):
    weighted = False
    group_size = 0

    def divide(self, view, moments, eps):
        self.view, self.eps = view, eps
        for name in "mean", "std":
            self.arrays[name] = self.device.empty(moments, self.arrays["x"].dtype).write(np.nan)

    def queue(self, backward):
        gamma, beta, mean, std = (self.arrays[name] for name in ("gamma", "beta", "mean", "std"))
        args = SampleNormArgs(self.operands(self.view, backward), self.eps, gamma.size)
        args.group_size = self.group_size
        owner = args.operands.weights if self.weighted else args
        owner.gamma = gamma.address
        if backward:
            args.dgamma, args.dbeta = self.output("gamma"), self.output("beta")
        else:
            owner.beta, args.mean, args.spread = beta.address, mean.address, std.address
        self.run("SampleNorm", backward, args)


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
        return MeanStdLists(mean.ctypes.data, mean.size, std.ctypes.data, std.size)

    def queue(self, backward):
        operands = self.operands(_axis_view(self.shape, -3), backward, only_dy=True)
        self.device.run("Normalize", NormalizeArgs(operands, self.scaling(backward)))


class ToNormalizedTensor(Normalize):
    def queue(self, backward):
        *images, height, width, channels = self.shape
        image = _dtype(self.arrays["x"]), math.prod(images), height * width, channels
        source, out = self.arrays["dy" if backward else "x"].address, self.output("x", backward)
        self.device.run(
            "Transpose", TransposeArgs(backward, *image, source, out, self.scaling(backward))
        )


class ToTensor(ToNormalizedTensor):
    def scaling(self, backward):
        return MeanStdLists()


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
        self.device, self.arrays, self.norm = device, arrays, device.empty((1,), norm_dtype)
        self.spans = (Span * len(arrays))(*(Span(_dtype(a), a.address, a.size) for a in arrays))

    def queue(self, max_norm):
        args = ClipArgs(addressof(self.spans), len(self.spans), max_norm)
        norm = _dtype(self.norm), c_void_p(self.norm.address)
        self.device.call("clip_global_norm", byref(args), *norm)
