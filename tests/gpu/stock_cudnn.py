"""BatchNorm as stock MXNet asks cuDNN for it, to time beside ours."""

import math
from ctypes import byref, c_double, c_float, c_void_p

NCHW, SPATIAL, PERSISTENT = 0, 1, 2
DTYPES = ["float32", "float64", "float16"]


def make_step(device, case, arrays):
    def call(name, *arguments):
        if status := getattr(device.libcudnn, name)(*arguments):
            raise RuntimeError(f"{name} gave status {status}")

    shape, axis = case.shape, case.arguments["axis"] % len(case.shape)
    if (axis, len(shape)) != (1, 4):
        shape = math.prod(shape[:axis]), shape[axis], 1, math.prod(shape[axis + 1 :])
    data, parameters = c_void_p(), c_void_p()
    call("cudnnCreateTensorDescriptor", byref(data))
    call("cudnnCreateTensorDescriptor", byref(parameters))
    call("cudnnSetTensor4dDescriptor", data, NCHW, DTYPES.index(case.dtype), *shape)
    call("cudnnDeriveBNTensorDescriptor", parameters, data, SPATIAL)
    one, zero = (byref((c_double if case.dtype == "float64" else c_float)(n)) for n in (1, 0))
    eps = c_double(1e-5)

    def at(*names):
        return [c_void_p(arrays[name].address) for name in names]

    x, y, dy, dx = ([data, address] for address in at("x", "y", "dy", "dx"))
    forward = [one, zero, *x, *y, parameters, *at("gamma", "beta")]
    moving, saved = at("moving_mean", "moving_var"), at("mean", "invstd")
    calls = [("ForwardInference", SPATIAL, *forward, *moving, eps)]
    if case.train:
        backward = [one, zero, one, zero, *x, *dy, *dx, parameters, *at("gamma", "dgamma", "dbeta")]
        calls = [
            ("ForwardTraining", PERSISTENT, *forward, c_double(0.1), *moving, eps, *saved),
            ("Backward", PERSISTENT, *backward, eps, *saved),
        ]
    return lambda: [
        call(f"cudnnBatchNormalization{name}", device.cudnn, *rest) for name, *rest in calls
    ]
