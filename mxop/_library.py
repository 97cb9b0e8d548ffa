"""Finds the shared library, and calls it. MXNet is imported only when it is needed."""

from __future__ import annotations

import ctypes
import functools
import os
from pathlib import Path

_loaded_path: str | None = None


def library_path() -> str:
    """Return the absolute path of the library, for ``mx.library.load``."""
    path = Path(__file__).resolve().with_name("libmxop.so")
    if not path.exists():
        raise FileNotFoundError(
            f"{path} has not been built. Run `pip install -e .` in the checkout or, if mxop is "
            "installed already, start Python from another folder."
        )
    return str(path)


def use_library(path: str) -> None:
    """The one that MXNet has loaded may be a copy of the package's."""
    global _loaded_path
    _loaded_path = path
    open_library.cache_clear()


@functools.lru_cache(maxsize=None)
def open_library() -> ctypes.CDLL:
    """Give access to the library's C functions, without taking over any operator."""
    check_version()
    # ctypes binds every symbol at once, and would fail on a build that the library can refuse.
    dlopen = ctypes.CDLL(None).dlopen
    dlopen.restype = ctypes.c_void_p
    path = _loaded_path or library_path()
    return ctypes.CDLL(path, handle=dlopen(os.fsencode(path), os.RTLD_LAZY))


def instruction_set() -> str:
    """The one that the CPU kernels use. Valid after a successful load."""
    function = open_library().mxop_instruction_set
    function.restype = ctypes.c_char_p
    return str(function().decode())


def has_bfloat16() -> bool:
    return bool(open_library().mxop_has_bfloat16())


def rounds_products() -> bool:
    """Whether MXOP_PRECISION=bfloat16 is in effect. Valid after a successful load."""
    return bool(open_library().mxop_rounds_products())


def thread_count() -> int:
    return int(open_library().mxop_thread_count())


def is_replaced(name: str) -> bool:
    """Takes an operator's stock name, or another name of MXOP_REPLACE."""
    return bool(open_library().mxop_is_replaced(name.encode()))


def check_version() -> None:
    """Other versions refuse the library before it can say which ones it supports."""
    import mxnet as mx

    if not mx.__version__.startswith("1.9."):
        raise mx.MXNetError(
            f"found MXNet {mx.__version__}, but mxop supports only the Linux x86-64 wheels of "
            "mxnet and mxnet-cu112, versions 1.9.0 and 1.9.1"
        )
