"""Shortens the Python that runs for each call of an operator in imperative code."""

from __future__ import annotations

import ctypes

import mxnet as mx
from mxnet.base import _LIB

from mxop._invoke import Calls


def install() -> None:
    functions = _LIB.MXImperativeInvokeEx, _LIB.MXNDArrayFree
    invoke, free = (ctypes.cast(each, ctypes.c_void_p).value or 0 for each in functions)
    calls = Calls(invoke, free, mx)
    # The functions of mx.nd and mx.np look these two up in that module at each call.
    mx.nd.register._imperative_invoke = calls._imperative_invoke
    mx.nd.register._verify_all_legacy_ndarrays = calls._verify_all_legacy_ndarrays
    mx.nd._internal.NDArrayBase.__del__ = calls.finalizer()
