"""Calls the library's rewrites of symbols, which are in src/mxnet/graph/rewrite.cc."""

from __future__ import annotations

import ctypes
import itertools
import os
from typing import Any, Callable, Collection, Mapping, NamedTuple

import mxnet as mx
import numpy as np
from mxnet.base import SymbolHandle, c_array, c_str_array
from mxnet.ndarray.ndarray import _DTYPE_NP_TO_MX, _STORAGE_TYPE_STR_TO_ID

from mxop._library import open_library

TRACKER = "_mxop_track_statistics"


class Input(NamedTuple):
    """A dtype or a storage type of None is the one that the variable declares."""

    shape: tuple[int, ...] | None
    dtype: Any
    stype: str | None


class Rewritten(NamedTuple):
    symbol: Any  # with the same inputs and outputs, or None if there is nothing to change
    bound: Any  # what MXNet made of that symbol
    depends_on_mode: bool  # whether it may be another for training than for prediction


class GraphInputs(ctypes.Structure):
    """As in src/mxnet/graph/gate.h."""

    _fields_ = (
        ("count", ctypes.c_uint32),
        ("shape_count", ctypes.c_uint32),
        ("names", ctypes.POINTER(ctypes.c_char_p)),
        ("shape_starts", ctypes.POINTER(ctypes.c_uint32)),
        ("shapes", ctypes.POINTER(ctypes.c_int)),
        ("dtypes", ctypes.POINTER(ctypes.c_int)),
        ("storages", ctypes.POINTER(ctypes.c_int)),
    )


class GraphUse(ctypes.Structure):
    """As in src/mxnet/graph/gate.h."""

    _fields_ = (
        ("inputs", GraphInputs),
        ("constant_count", ctypes.c_uint32),
        ("constants", ctypes.POINTER(ctypes.c_char_p)),
        ("is_executor", ctypes.c_bool),
        ("keeps_every_node", ctypes.c_bool),
        ("is_inlined", ctypes.c_bool),
        ("only_predicts", ctypes.c_bool),
        ("depends_on_mode", ctypes.c_bool),
    )


def count_if_rewritable(symbol: Any) -> int:
    """The number of its operators, or 0 if `rewrite` is sure to change nothing."""
    return int(open_library().mxop_count_if_rewritable(symbol.handle))


def rewrite(
    symbol: Any,
    inputs: Mapping[str, Input],
    constants: Collection[str],
    bind: Callable[[Any], Any],
    *,
    is_executor: bool,
    is_monitored: bool,
    only_predicts: bool,
    is_inlined: bool = False,
) -> Rewritten:
    """Passes the rewritten symbol to `bind`. src/mxnet/graph/gate.h explains the other arguments.

    A rewrite is only an optimization. So if it fails, or MXNet refuses the result, the user's own
    graph runs, and says what is wrong if anything is.
    """
    # Mirroring picks what to compute again by the operators' names.
    is_mirrored = os.environ.get("MXNET_BACKWARD_DO_MIRROR", "0").strip() not in ("", "0")
    flags = is_executor, is_monitored or is_mirrored, is_inlined, only_predicts
    try:
        use = GraphUse(_packed(inputs), len(constants), c_str_array(constants), *flags)
        result = _call(open_library().mxop_rewrite, symbol, ctypes.byref(use))
        return Rewritten(result, None if result is None else bind(result), use.depends_on_mode)
    except RuntimeError:  # MXNetError is one, and simple_bind turns it into a plain one
        open_library().mxop_count_stock(b"fusion", b"the rewritten graph could not be bound")
        return Rewritten(None, None, depends_on_mode=True)


def accepts(symbol: Any, inputs: Mapping[str, Input]) -> bool:
    """Whether inference takes these shapes and dtypes. If not, no operator of the graph runs."""
    return bool(open_library().mxop_accepts_inputs(symbol.handle, ctypes.byref(_packed(inputs))))


def undo_rewrites(symbol: Any) -> Any:
    restored = _call(open_library().mxop_undo_rewrites, symbol)
    return symbol if restored is None else restored


def _packed(inputs: Mapping[str, Input]) -> GraphInputs:
    inputs = dict(sorted(inputs.items(), key=lambda item: item[1].shape is None))
    shapes = [each.shape for each in inputs.values() if each.shape is not None]
    storages = [_STORAGE_TYPE_STR_TO_ID.get(each.stype, -1) for each in inputs.values()]
    return GraphInputs(
        len(inputs),
        len(shapes),
        c_str_array(inputs),
        c_array(ctypes.c_uint32, [0, *itertools.accumulate(map(len, shapes))]),
        c_array(ctypes.c_int, list(itertools.chain(*shapes))),
        c_array(ctypes.c_int, [_code_of(each.dtype) for each in inputs.values()]),
        c_array(ctypes.c_int, storages),
    )


def _code_of(dtype: Any) -> int:
    if dtype is None:
        return -1
    return int(_DTYPE_NP_TO_MX.get(dtype, _DTYPE_NP_TO_MX.get(np.dtype(dtype).type, -1)))


def _call(function: Any, symbol: Any, *arguments: Any) -> Any:
    function.restype, result = ctypes.c_char_p, SymbolHandle()
    if error := function(symbol.handle, *arguments, ctypes.byref(result)):
        raise mx.MXNetError(error.decode())
    return type(symbol)(result) if result else None
