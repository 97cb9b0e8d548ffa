"""Calls the library's rewrites of symbols, which are in src/mxnet/graph/rewrite.cc."""

from __future__ import annotations

import ctypes
import itertools
import os
from typing import Any, Collection, Mapping, NamedTuple

import mxnet as mx
import numpy as np
from mxnet.base import SymbolHandle, c_array, c_str_array
from mxnet.ndarray.ndarray import _DTYPE_NP_TO_MX

from mxop._library import open_library

TRACKER = "_mxop_track_statistics"


class Input(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any


class Rewritten(NamedTuple):
    symbol: Any  # with the same inputs and outputs, or None if there is nothing to change
    depends_on_mode: bool  # whether it may be another for training than for prediction


class Rewriting(ctypes.Structure):
    """As in src/mxnet/graph/rewrite.cc."""

    _fields_ = (
        ("is_executor", ctypes.c_bool),
        ("keeps_every_node", ctypes.c_bool),
        ("is_inlined", ctypes.c_bool),
        ("only_predicts", ctypes.c_bool),
        ("constant_count", ctypes.c_uint32),
        ("constants", ctypes.POINTER(ctypes.c_char_p)),
        ("input_count", ctypes.c_uint32),
        ("inputs", ctypes.POINTER(ctypes.c_char_p)),
        ("shape_starts", ctypes.POINTER(ctypes.c_uint32)),
        ("shapes", ctypes.POINTER(ctypes.c_int)),
        ("dtypes", ctypes.POINTER(ctypes.c_int)),
        ("depends_on_mode", ctypes.c_bool),
    )


def count_if_rewritable(symbol: Any) -> int:
    """The number of its operators, or 0 if `rewrite` is sure to change nothing."""
    return int(open_library().mxop_count_if_rewritable(symbol.handle))


def rewrite(
    symbol: Any,
    inputs: Mapping[str, Input],
    constants: Collection[str],
    *,
    is_executor: bool,
    is_monitored: bool,
    only_predicts: bool,
    is_inlined: bool = False,
) -> Rewritten:
    """src/mxnet/graph/rewrite.h explains the arguments."""
    # Mirroring picks what to compute again by the operators' names.
    is_mirrored = os.environ.get("MXNET_BACKWARD_DO_MIRROR", "0").strip() not in ("", "0")
    shapes = [each.shape for each in inputs.values()]
    how = Rewriting(
        is_executor,
        is_monitored or is_mirrored,
        is_inlined,
        only_predicts,
        len(constants),
        c_str_array(constants),
        len(inputs),
        c_str_array(inputs),
        c_array(ctypes.c_uint32, [0, *itertools.accumulate(map(len, shapes))]),
        c_array(ctypes.c_int, list(itertools.chain(*shapes))),
        c_array(ctypes.c_int, [_code_of(each.dtype) for each in inputs.values()]),
    )
    result = _call(open_library().mxop_rewrite, symbol, ctypes.byref(how))
    return Rewritten(result, how.depends_on_mode)


def undo_rewrites(symbol: Any) -> Any:
    restored = _call(open_library().mxop_undo_rewrites, symbol)
    return symbol if restored is None else restored


def _code_of(dtype: Any) -> int:
    return int(_DTYPE_NP_TO_MX.get(dtype, _DTYPE_NP_TO_MX.get(np.dtype(dtype).type, -1)))


def _call(function: Any, symbol: Any, *arguments: Any) -> Any:
    function.restype, result = ctypes.c_char_p, SymbolHandle()
    if error := function(symbol.handle, *arguments, ctypes.byref(result)):
        raise mx.MXNetError(error.decode())
    return type(symbol)(result) if result else None
