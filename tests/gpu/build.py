"""Builds the native parts of the checks, and finds NVIDIA's libraries."""

import ctypes
import fcntl
import os
import subprocess
import sys
from pathlib import Path

from project_copies import ROOT, address_sanitizer_environment

OUT = ROOT / "build/gpu"
HOST = ROOT / "tests/gpu/host"


def make(*names):
    """Returns the path of the first."""
    targets = [f"build/gpu/{name}" for name in names]
    OUT.mkdir(parents=True, exist_ok=True)
    command = ["make", "-s", f"-j{len(os.sched_getaffinity(0))}", "-f", "tests/gpu/Makefile"]
    with open(OUT / "lock", "w") as lock:  # tests run in several processes
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run([*command, f"PYTHON={sys.executable}", *targets], cwd=ROOT, check=True)
    return ROOT / targets[0]


def host_environment(kernels):
    """For a process that runs these kernels on the host, under AddressSanitizer."""
    make("libharness.so", "libhost_nvrtc.so")
    return {
        **address_sanitizer_environment(),
        "HOST_KERNELS": str(kernels),
        "XDG_CACHE_HOME": str(OUT / "cache"),
        "PATH": f"{HOST}:{os.environ['PATH']}",
    }


def _candidates(pattern):
    """NVIDIA's wheels come first, since PyTorch loads those too."""
    for folder in sys.path:
        yield from sorted(Path(folder).glob(f"nvidia/*/lib/{pattern}"), reverse=True)
    yield from Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")).glob(f"lib64/{pattern}")


def _load_first(names):
    for name in names:
        try:
            return ctypes.CDLL(str(name), ctypes.RTLD_GLOBAL)
        except OSError as error:
            failure = error
    raise failure


def load_nvrtc(folder=None):
    paths = list(folder.glob("libnvrtc.so.*") if folder else _candidates("libnvrtc.so.*"))
    # NVRTC opens these by name, and may not look beside itself.
    for builtins in paths[0].parent.glob("libnvrtc-builtins.so.*") if paths else []:
        ctypes.CDLL(str(builtins))
    others = [folder / "libnvrtc.so"] if folder else [f"libnvrtc.so.{n}" for n in (13, 12, 11.2)]
    return _load_first([*paths, *others])


def load_driver_and_nvrtc():
    """Returns the driver. As with cuDNN, they are the stand-ins if HOST_KERNELS is set."""
    if "HOST_KERNELS" in os.environ:
        driver = _load_first([OUT / "libhost_cuda.so"])
        _load_first([OUT / "libhost_nvrtc.so"])
        return driver
    driver = _load_first(["libcuda.so.1"])
    load_nvrtc()
    return driver


def load_cudnn():
    if "HOST_KERNELS" in os.environ:
        return _load_first([OUT / "libhost_cuda.so"])
    return _load_first([*_candidates("libcudnn.so.*"), "libcudnn.so.9", "libcudnn.so.8"])
