"""clip_global_norm, which users import from gluon_utils."""

from __future__ import annotations

import ctypes
import functools
import math
import warnings
from typing import Iterable, SupportsFloat

import mxnet as mx
from mxnet.gluon.utils import clip_global_norm as _stock_clip_global_norm
from mxnet.ndarray import NDArray

from mxop._enqueue import enqueue_clip
from mxop._library import open_library


def clip_global_norm(
    arrays: Iterable[NDArray], max_norm: SupportsFloat, check_isfinite: bool = True
) -> float | NDArray:
    """Scale ``arrays`` in place by ``min(1, max_norm / (norm + 1e-8))``, and return the norm.

    The norm is that of all the arrays together, before scaling. If it is NaN or infinite, the
    arrays are left as they are.

    Parameters
    ----------
    arrays : iterable of NDArray
        Dense or sparse, of any floating-point dtypes, on any contexts.
    max_norm : float
        Zero or more.
    check_isfinite : bool
        If true, wait for the norm, warn if it is not finite, and return it as a float. If false,
        only queue the work, and return the norm as an array of shape (1,).
    """
    arrays = _as_tuple(arrays)
    limit = _as_limit(max_norm)
    handle = enqueue_clip(_native_clip(), arrays, NDArray, limit, bool(check_isfinite))
    if not handle:
        from_stock = _stock_clip_global_norm(arrays, limit, check_isfinite)
        return float(from_stock) if check_isfinite else from_stock
    if not check_isfinite:
        array_type = mx.np.ndarray if isinstance(arrays[0], mx.np.ndarray) else NDArray
        return array_type(ctypes.c_void_p(handle))
    norm = float(NDArray(ctypes.c_void_p(handle)).asnumpy()[0])
    if not math.isfinite(norm):
        message = "nan or inf is detected. Clipping results will be undefined."
        warnings.warn(message, UserWarning, stacklevel=2)
    return norm


def _as_tuple(arrays: Iterable[NDArray]) -> tuple[NDArray, ...]:
    try:
        iterator = iter(arrays)
    except TypeError:
        raise ValueError(
            f"clip_global_norm: arrays must be a list of NDArrays, but is a {type(arrays).__name__}"
        ) from None
    listed = tuple(iterator)
    if not listed:
        raise ValueError("clip_global_norm: arrays must not be empty")
    return listed


def _as_limit(max_norm: SupportsFloat) -> float:
    try:
        limit = float(max_norm.asnumpy().item() if isinstance(max_norm, NDArray) else max_norm)
    except (TypeError, ValueError):
        limit = math.nan
    if not limit >= 0:
        raise ValueError(
            f"clip_global_norm: max_norm must be a number that is zero or more, but is {max_norm!r}"
        )
    return limit


@functools.lru_cache(maxsize=None)
def _native_clip() -> int:
    return ctypes.cast(open_library().mxop_clip_global_norm, ctypes.c_void_p).value or 0
