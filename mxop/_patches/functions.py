"""Adds the explicit operators to mx.nd and mx.sym."""

from __future__ import annotations

import ctypes

import mxnet as mx
from mxnet.base import _LIB, check_call

from mxop._operators import EXPLICIT_NAMES


def handle_of(operator: str) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    check_call(_LIB.NNGetOpHandle(operator.encode(), ctypes.byref(handle)))
    return handle


def install() -> None:
    for name in EXPLICIT_NAMES:
        for module, make_function in (
            (mx.nd, mx.nd.register._make_ndarray_function),
            (mx.sym, mx.sym.register._make_symbol_function),
        ):
            if not hasattr(module, name):
                function = make_function(handle_of(name), name, name)
                function.__module__ = module.__name__
                setattr(module, name, function)
                setattr(module.op, name, function)
