"""Finds and loads NVIDIA's libraries. They are the stand-ins if HOST_KERNELS is set."""

import ctypes
import os
import sys
from pathlib import Path

from gpu.build import OUT

NVRTC_FOLDER = "GPU_CHECK_NVRTC"  # a variable, so that every process of a check uses the same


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
    paths = list(Path(folder).glob("libnvrtc.so.*") if folder else _candidates("libnvrtc.so.*"))
    # NVRTC opens these by name, and may not look beside itself.
    for builtins in paths[0].parent.glob("libnvrtc-builtins.so.*") if paths else []:
        ctypes.CDLL(str(builtins))
    others = (
        [Path(folder, "libnvrtc.so")] if folder else [f"libnvrtc.so.{n}" for n in (13, 12, 11.2)]
    )
    return _load_first([*paths, *others])


def load_driver_and_nvrtc():
    """Returns the driver."""
    on_host, folder = "HOST_KERNELS" in os.environ, os.environ.get(NVRTC_FOLDER)
    driver = _load_first([OUT / "libhost_cuda.so" if on_host else "libcuda.so.1"])
    _load_first([OUT / "libhost_nvrtc.so"]) if on_host and not folder else load_nvrtc(folder)
    return driver


def load_cudnn():
    if "HOST_KERNELS" in os.environ:
        return _load_first([OUT / "libhost_cuda.so"])
    return _load_first([*_candidates("libcudnn.so.*"), "libcudnn.so.9", "libcudnn.so.8"])
