"""Builds the native parts of the checks, and finds NVIDIA's libraries."""

import ctypes
import fcntl
import os
import subprocess
import sys
from pathlib import Path

from copies import ROOT, address_sanitizer_environment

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
    raise SystemExit(f"gpu-check cannot load a library that it needs: {failure}")


def load_nvrtc():
    paths = list(_candidates("libnvrtc.so.*"))
    # NVRTC opens these by name, and may not look beside itself.
    for builtins in paths[0].parent.glob("libnvrtc-builtins.so.*") if paths else []:
        ctypes.CDLL(str(builtins))
    return _load_first([*paths, "libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"])


def load_cuda():
    """Returns the driver and cuDNN: the stand-ins if HOST_KERNELS is set."""
    if "HOST_KERNELS" in os.environ:
        stand_ins = _load_first([OUT / "libhost_cuda.so"])
        _load_first([OUT / "libhost_nvrtc.so"])
        return stand_ins, stand_ins
    driver = _load_first(["libcuda.so.1"])
    load_nvrtc()
    return driver, _load_first([*_candidates("libcudnn.so.*"), "libcudnn.so.9", "libcudnn.so.8"])
