"""Says what to do about an MXNet that cannot be imported."""

from __future__ import annotations

import re
from importlib import metadata

INSTALL = (
    "pip install numpy requests && pip install --no-deps mxnet==1.9.1, or mxnet-cu112 for a GPU"
)

NEEDED = {"numpy": "numpy", "requests": "requests", "distutils": "setuptools"}
SYSTEM_PACKAGES = {"quadmath": "libquadmath0", "gomp": "libgomp1", "gfortran": "libgfortran5"}
NVIDIA_PRODUCTS = {"cuda": "NVIDIA's driver", "cudnn": "cuDNN 8", "nccl": "NCCL 2"}


def installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def remedy(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name == "mxnet":
        return f"MXNet is not installed. Run: {INSTALL}."
    if missing := re.search(r"(lib(\w+)[\w.-]*\.so[\d.]*): cannot open shared", str(error)):
        return _remedy_for_library(*missing.groups())
    if isinstance(error, ModuleNotFoundError) and error.name in NEEDED:
        return f"MXNet needs {error.name}. Run: pip install {NEEDED[error.name]}."
    return f"Remove MXNet, and run: {INSTALL}."


def _remedy_for_library(file: str, name: str) -> str:
    if name in SYSTEM_PACKAGES:
        return f"{file} is missing. On Debian or Ubuntu, run: apt install {SYSTEM_PACKAGES[name]}."
    if not name.startswith(("cu", "nv", "nccl")):
        return f"{file} is missing. Install it, or add its folder to LD_LIBRARY_PATH."
    return (
        f"The CUDA library {file} is missing. Install {NVIDIA_PRODUCTS.get(name, 'CUDA 11.2')}, or "
        "add its folder to LD_LIBRARY_PATH. Without a GPU, install mxnet in place of mxnet-cu112."
    )
