"""The self-tests that the library runs on a user's device, whatever the cache says of them."""

import functools
import os
import tempfile
from collections import namedtuple

from mxop._opinfo._accuracy import GPU_FLOATS

from gpu import library
from gpu.device import Device
from gpu.launch import DTYPES

SelfTest = namedtuple("SelfTest", "name index dtype")
TAKE_INTEGERS = "normalize", "to_tensor"


def listed(device):
    for index, name in enumerate(library.call("self_test_names").splitlines()):
        if device.cudnn or "cuDNN" not in name:
            for dtype in DTYPES if name in TAKE_INTEGERS else GPU_FLOATS:
                yield SelfTest(f"{name} in {dtype}", index, DTYPES.index(dtype))


def kernels_of(test):
    return set(library.call("self_test_kernels", test.index, test.dtype).split())


def _check(_, test):
    outcome = library.call("run_self_test", test.index, test.dtype)
    if outcome.startswith("ended"):
        raise RuntimeError(f"it {outcome}")
    assert outcome == "passed", f"it {outcome}"


def _check_a_child(_):
    shared = os.environ["XDG_CACHE_HOME"]
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        Device()
        outcome = library.call("clipping_passes")
    os.environ["XDG_CACHE_HOME"] = shared
    assert outcome == "served", "it did not pass: see standard error"


def checks(device, in_one_process):
    for test in listed(device):
        yield f"self-test of {test.name}", functools.partial(_check, test=test)
    if not in_one_process:
        yield "a self-test in a child process", _check_a_child
