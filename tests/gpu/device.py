"""A GPU, through the driver's API: memory, timing, and the library's kernels."""

import ctypes
import math
from ctypes import byref, c_float, c_int, c_size_t, c_void_p

import numpy as np

from gpu import cuda_libraries, library


class Memory:
    def __init__(self, device, size):
        self.device, self.size, address = device, size, c_void_p()
        device.driver("cuMemAlloc_v2", byref(address), c_size_t(max(size, 1)))
        self.address = address.value

    def __del__(self):
        # The status is dropped: after a kernel's fault, every call fails.
        self.device.libcuda.cuCtxSynchronize()
        self.device.libcuda.cuMemFree_v2(c_void_p(self.address))


class Array:
    def __init__(self, memory, shape, dtype, start=0):
        """`start` is in bytes."""
        self.memory, self.shape, self.dtype = memory, shape, np.dtype(dtype)
        self.address, self.size = memory.address + start, math.prod(shape)

    def write(self, values):
        values = np.ascontiguousarray(np.broadcast_to(values, self.shape), self.dtype)
        self._copy("cuMemcpyHtoD_v2", self.address, values.ctypes.data)
        return self

    def read(self):
        values = np.empty(self.shape, self.dtype)
        self._copy("cuMemcpyDtoH_v2", values.ctypes.data, self.address)
        return values

    def _copy(self, function, to, source):
        if size := self.size * self.dtype.itemsize:
            self.memory.device.driver(function, c_void_p(to), c_void_p(source), c_size_t(size))


class Device:
    def __init__(self, ordinal=0, tested=False):
        """If `tested`, kernels must first pass their self-tests, as they must under MXNet."""
        self.libcuda, self.tested = cuda_libraries.load_driver_and_nvrtc(), tested
        context = c_void_p()
        self.driver("cuInit", 0)
        self.driver("cuDevicePrimaryCtxRetain", byref(context), ordinal)
        self.driver("cuCtxPushCurrent_v2", context)
        self.cudnn = c_void_p()
        try:
            self.libcudnn = cuda_libraries.load_cudnn()
            if status := self.libcudnn.cudnnCreate(byref(self.cudnn)):
                raise OSError(f"cudnnCreate gave status {status}")
        except OSError as error:
            self.cudnn, self.no_cudnn = None, str(error)
        self.insists_on_cudnn = not tested  # wherever it should apply
        self.reuses_workspace = False
        self.last_way = None  # what bindings.cc said of the last kernel
        self._workspace = None
        self._callback = ctypes.CFUNCTYPE(c_void_p, c_size_t)(self._give_workspace)
        self.identity = library.call("start", ordinal, self.cudnn, self._callback)

    def driver(self, name, *arguments):
        if status := getattr(self.libcuda, name)(*arguments):
            raise RuntimeError(f"{name} gave CUDA error {status}")

    def run(self, kernel, numbers):
        """`numbers` is what arguments.h asks for. An array stands for its address."""
        words = (f"{name} {float(getattr(n, 'address', n or 0))}" for name, n in numbers.items())
        self.last_way = library.call("run", kernel.encode(), " ".join(words).encode(), self.tested)

    def empty(self, shape, dtype, offset=0):
        """Starts `offset` elements into its memory, and ends with it, so that overruns show."""
        item = np.dtype(dtype).itemsize
        return Array(Memory(self, (math.prod(shape) + offset) * item), shape, dtype, offset * item)

    def array(self, values, dtype, offset=0):
        return self.empty(np.shape(values), dtype, offset).write(values)

    def copy(self, to, source):
        addresses = map(c_void_p, (to.address, source.address))
        self.driver("cuMemcpyDtoDAsync_v2", *addresses, c_size_t(source.size), None)

    def seconds_of(self, queue_work):
        """By the GPU's clock."""
        events, milliseconds = (c_void_p(), c_void_p()), c_float()
        for event in events:
            self.driver("cuEventCreate", byref(event), c_int(0))
        self.driver("cuEventRecord", events[0], None)
        queue_work()
        self.driver("cuEventRecord", events[1], None)
        self.driver("cuCtxSynchronize")
        self.driver("cuEventElapsedTime", byref(milliseconds), *events)
        return milliseconds.value / 1e3

    def _give_workspace(self, size):
        """Unless it is reused, it has the exact size and is full of NaNs."""
        if not (self.reuses_workspace and self._workspace and self._workspace.size >= size):
            self._workspace = self.empty((size,), np.uint8).write(255)
        return self._workspace.address
