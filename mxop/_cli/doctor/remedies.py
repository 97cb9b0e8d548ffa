"""Says what to do about an MXNet that cannot be imported."""

from __future__ import annotations

import re
from importlib import metadata

INSTALL = "pip install 'mxnet==1.9.1' 'numpy<1.24', or mxnet-cu112 in place of mxnet for a GPU"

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
    numpy = installed_version("numpy")
    if numpy is None:
        return "numpy is not installed. Run: pip install 'numpy<1.24'."
    if [int(part) for part in re.findall(r"\d+", numpy)[:2]] >= [1, 24]:
        return f"numpy {numpy} is too new for MXNet. Run: pip install 'numpy<1.24'."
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
