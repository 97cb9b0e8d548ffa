"""Finds the shared library and loads it. MXNet is imported only when it is needed."""

from __future__ import annotations

import ctypes
import functools
import os
from pathlib import Path


def library_path() -> str:
    """Return the absolute path of the library, for ``mx.library.load``."""
    path = Path(__file__).resolve().with_name("libmxop.so")
    if not path.exists():
        raise FileNotFoundError(
            f"{path} has not been built. Run `pip install -e .` in the checkout or, if mxop is "
            "installed already, start Python from another folder."
        )
    return str(path)


def load() -> None:
    """Make MXNet run mxop's kernels, and add the ``mxop_*`` operators to ``mx.nd`` and ``mx.sym``.

    Prints nothing, and may be called any number of times. Raises ``MXNetError`` if the MXNet build
    is not supported, or if one of the ``MXOP_*`` variables has an unknown value.
    """
    _check_version()
    import mxnet as mx
    from mxnet.base import _LIB, check_call

    # mx.library.load would regenerate every operator's function, which undoes amp.init().
    check_call(_LIB.MXLoadLib(os.fsencode(library_path()), ctypes.c_uint(0)))
    from mxop import _amp, _onnx, _operators

    for name in _operators.EXPLICIT_NAMES:
        handle = ctypes.c_void_p()
        check_call(_LIB.NNGetOpHandle(name.encode(), ctypes.byref(handle)))
        for module, make_function in (
            (mx.nd, mx.nd.register._make_ndarray_function),
            (mx.sym, mx.sym.register._make_symbol_function),
        ):
            if not hasattr(module, name):
                function = make_function(handle, name, name)
                function.__module__ = module.__name__
                setattr(module, name, function)
                setattr(module.op, name, function)
    _amp.list_explicit_operators()
    _onnx.register_explicit_operators()


@functools.lru_cache(maxsize=None)
def open_library() -> ctypes.CDLL:
    """Give access to the library's C functions, without taking over any operator."""
    _check_version()
    # ctypes binds every symbol at once, and would fail on a build that the library can refuse.
    dlopen = ctypes.CDLL(None).dlopen
    dlopen.restype = ctypes.c_void_p
    path = library_path()
    return ctypes.CDLL(path, handle=dlopen(os.fsencode(path), os.RTLD_LAZY))


def instruction_set() -> str:
    """The one that the CPU kernels use. Valid after a successful load."""
    function = open_library().mxop_instruction_set
    function.restype = ctypes.c_char_p
    return str(function().decode())


def thread_count() -> int:
    return int(open_library().mxop_thread_count())


def is_replaced(name: str) -> bool:
    """Takes an operator's stock name, or another name of MXOP_REPLACE."""
    return bool(open_library().mxop_is_replaced(name.encode()))


def _check_version() -> None:
    """Other versions refuse the library before it can say which ones it supports."""
    import mxnet as mx

    if not mx.__version__.startswith("1.9."):
        raise mx.MXNetError(
            f"found MXNet {mx.__version__}, but mxop supports only the Linux x86-64 wheels of "
            "mxnet and mxnet-cu112, versions 1.9.0 and 1.9.1"
        )
