"""The clipping functions, which users import from gluon_utils."""

from __future__ import annotations

import ctypes
import functools
import math
import warnings
from typing import Any, Iterable, Mapping, SupportsFloat

import mxnet as mx
import numpy as np
from mxnet.gluon import Parameter, ParameterDict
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
    max_norm : float, or an array of one element
        Zero or more.
    check_isfinite : bool
        If true, wait for the norm, warn if it is not finite, and return it as a float. If false,
        only queue the work, and return the norm as an array of shape (1,).
    """
    name = "clip_global_norm"
    arrays = _as_tuple(name, "arrays", "NDArrays", arrays)
    if not arrays:
        raise ValueError(f"{name}: arrays must not be empty")
    limit = _as_limit(name, max_norm, check_isfinite)
    handle = enqueue_clip(_native_clip(), name, arrays, NDArray, len(arrays), limit, check_isfinite)
    if not handle:
        from_stock = _stock_clip_global_norm(arrays, _as_limit(name, limit, True), check_isfinite)
        return np.float64(from_stock) if check_isfinite else from_stock
    norm = _as_array(handle, arrays[0])
    return warn_unless_finite(norm) if check_isfinite else norm


def clip_grad_global_norm(
    parameters: ParameterDict | Iterable[Parameter],
    max_norm: SupportsFloat,
    check_isfinite: bool = True,
) -> float | NDArray:
    """Clip the gradients of ``parameters`` as `clip_global_norm` does, and return their norm.

    Parameters whose ``grad_req`` is ``'null'`` are skipped. A gradient's copies on several devices
    count once, and all are scaled, so call ``Trainer.allreduce_grads`` first.

    Parameters
    ----------
    parameters : ParameterDict, dict or iterable of Parameter
    max_norm : float, or an array of one element
        Zero or more.
    check_isfinite : bool
        If true, wait for the norm, warn if it is not finite, and return it as a float. If false,
        only queue the work, and return the norm as an array of shape (1,).
    """
    norm = clip_parameters(parameters, max_norm, check_isfinite, float64=check_isfinite)
    return warn_unless_finite(norm) if check_isfinite else norm


def clip_parameters(parameters: Any, max_norm: Any, may_wait: bool, float64: bool) -> NDArray:
    name = "clip_grad_global_norm"
    if isinstance(parameters, (ParameterDict, Mapping)):
        parameters = parameters.values()
    gradients = []
    for index, parameter in enumerate(_as_tuple(name, "parameters", "Parameters", parameters)):
        if not isinstance(parameter, Parameter):
            kind = type(parameter).__name__
            raise ValueError(f"{name}: parameters[{index}] must be a Parameter, but is a {kind}")
        if parameter.grad_req != "null":
            gradients.append(parameter.list_grad())
    if not gradients:
        raise ValueError(f"{name}: no parameter has a gradient")
    limit = _as_limit(name, max_norm, may_wait)
    firsts = [copies[0] for copies in gradients]
    arrays = (*firsts, *(copy for copies in gradients for copy in copies[1:]))
    handle = enqueue_clip(_native_clip(), name, arrays, NDArray, len(firsts), limit, float64)
    return _as_array(handle, arrays[0]) if handle else _clip_by_stock(gradients, limit)


def warn_unless_finite(norm: NDArray) -> Any:
    """Waits for the norm, and returns it. The warning points to the caller's caller."""
    value: Any = np.float64(norm.asnumpy()[0])  # a float that has the methods of stock's result
    if not math.isfinite(value):
        message = "nan or inf is detected. Clipping results will be undefined."
        warnings.warn(message, UserWarning, stacklevel=3)
    return value


def _clip_by_stock(gradients: list[list[NDArray]], limit: float | NDArray) -> NDArray:
    """For a GPU on which mxop's kernels cannot start."""
    distinct = {id(copies[0]): copies for copies in gradients}.values()
    classic = [[copy.as_nd_ndarray() for copy in copies] for copies in distinct]
    device = classic[0][0].context
    norms = [first.tostype("default").astype("float64").norm() for first, *_ in classic]
    norm = mx.nd.concat(*(each.reshape(1).as_in_context(device) for each in norms), dim=0).norm()
    norm = norm.reshape(1)
    factor = (limit.as_in_context(device) if isinstance(limit, NDArray) else limit) / (norm + 1e-8)
    factor = mx.nd.where((factor < 1) * (norm < math.inf), factor, mx.nd.ones_like(factor))
    for copies in classic:
        for copy in copies:
            copy[:] = copy * factor.as_in_context(copy.context).astype(copy.dtype)
    return norm.astype("float32")


def _as_array(handle: int, like: NDArray) -> NDArray:
    return (mx.np.ndarray if isinstance(like, mx.np.ndarray) else NDArray)(ctypes.c_void_p(handle))


def _as_tuple(name: str, argument: str, kind: str, given: Iterable[Any]) -> tuple[Any, ...]:
    try:
        iterator = iter(given)
    except TypeError:
        raise ValueError(
            f"{name}: {argument} must be a list of {kind}, but is a {type(given).__name__}"
        ) from None
    return tuple(iterator)


def _as_limit(name: str, max_norm: Any, may_wait: bool) -> float | NDArray:
    """An array that must not be waited for becomes a float64 on the CPU, which the job checks."""
    if isinstance(max_norm, NDArray) and max_norm.size == 1 and not may_wait:
        with mx.autograd.pause(), mx.np_shape(mx.is_np_shape() or not max_norm.shape):
            return mx.nd.cast(max_norm.as_nd_ndarray(), "float64").as_in_context(mx.cpu())
    try:
        limit = float(max_norm.asnumpy().item() if isinstance(max_norm, NDArray) else max_norm)
    except (TypeError, ValueError):
        limit = math.nan
    if not limit >= 0:
        raise ValueError(
            f"{name}: max_norm must be a number that is zero or more, but is {max_norm!r}"
        )
    return limit


@functools.lru_cache(maxsize=None)
def _native_clip() -> int:
    return ctypes.cast(open_library().mxop_clip_global_norm, ctypes.c_void_p).value or 0
