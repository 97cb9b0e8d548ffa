"""Shortens the Python that runs for each call of an operator or of a hybridized block."""

from __future__ import annotations

import contextlib
import ctypes
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.base import _LIB, check_call
from mxnet.gluon import Parameter, block
from mxnet.ndarray import NDArray, ndarray

from mxop._invoke import Calls, data_getter

_get_data = _LIB["MXNDArrayGetData"]  # MXNet's own, since no other code keeps the address


def install() -> None:
    calls = Calls(mx)
    # The functions of mx.nd and mx.np look these up in that module at each call.
    mx.nd.register._imperative_invoke = calls._imperative_invoke
    mx.nd.register._verify_all_legacy_ndarrays = calls._verify_all_legacy_ndarrays
    mx.nd.register._verify_all_np_ndarrays = calls._verify_all_np_ndarrays
    mx.nd._internal.NDArrayBase.__del__ = calls.finalizer()
    mx.nd._internal.CachedOp.__call__ = calls.graph_caller(mx.nd._internal.CachedOp.__call__)
    mx.executor.Executor._get_outputs = calls.outputs_getter()
    for name in "shape", "dtype", "context", "ctx":
        getter = getattr(calls, name.replace("ctx", "context"))
        setattr(NDArray, name, property(getter, doc=getattr(NDArray, name).__doc__))
    NDArray.reshape = calls.reshaper(NDArray.reshape)
    NDArray._at = calls.row_getter(NDArray._at)
    ndarray._new_alloc_handle = calls.allocator(ndarray._new_alloc_handle)
    block._gather_type_ctx_info = calls.context_finder(block._gather_type_ctx_info)
    Parameter.data = data_getter(Parameter.data)
    mx.nd.utils._array = _array


def _array(source: Any, ctx: Any = None, dtype: Any = None) -> Any:
    """For mx.nd.array. Stock goes through indexing, and then waits for a turn of the engine."""
    is_on_cpu = (ctx or mx.current_context()) == mx.cpu()
    if type(source) in (list, tuple):
        with contextlib.suppress(Exception):  # stock then says what is wrong
            source = np.array(source, mx.base.mx_real_t if dtype is None else dtype)
    if type(source) is not np.ndarray or not (source.ndim and source.size and is_on_cpu):
        return ndarray.array(source, ctx=ctx, dtype=dtype)
    array, address = ndarray.empty(source.shape, ctx, dtype), ctypes.c_void_p()
    source = np.asarray(source, array.dtype, order="C")
    # Nothing else knows the new array yet.
    check_call(_get_data(array.handle, ctypes.byref(address)))
    ctypes.memmove(address, source.ctypes.data, source.nbytes)
    return array
