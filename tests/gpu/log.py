"""What the host back end has been asked to do."""

import ctypes
from collections import namedtuple

from gpu import build

Call = namedtuple("Call", "thread function stream detail")


def take():
    """The calls since the last time."""
    function = ctypes.CDLL(str(build.OUT / "libhost_cuda.so")).host_take_log
    function.restype = ctypes.c_char_p
    rows = (line.split("\t") for line in function().decode().splitlines())
    return [Call(int(thread), name, int(stream), detail) for thread, name, stream, detail in rows]


def kernels(calls):
    """The names of ours that were launched."""
    return [call.detail.split()[0] for call in calls if call.function == "cuLaunchKernel"]


def cudnn(calls):
    return [call for call in calls if call.function.startswith("cudnn")]


def blocks_that_summed():
    """How many blocks have shuffled since the last time. After cuDNN, only a repair does."""
    stand_ins = ctypes.CDLL(str(build.OUT / "libhost_cuda.so"))
    stand_ins.cuCtxSynchronize()
    return stand_ins.host_take_shuffling_blocks()
