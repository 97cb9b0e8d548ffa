"""Short ways through an array's indexing, for the usual keys. All others take stock's way."""

from __future__ import annotations

import functools
from typing import Any

import mxnet as mx
import numpy as np

from mxop._slices import part_at


def install() -> None:
    _shorten(mx.nd.NDArray, mx.nd, mx.nd.NDArray.reshape)
    _shorten(mx.np.ndarray, mx.nd.numpy._internal, mx.np.ndarray.reshape_view)


def _shorten(kind: Any, operators: Any, view: Any) -> None:
    stock_get, stock_set = kind.__getitem__, kind.__setitem__

    @functools.wraps(stock_get)
    def __getitem__(self: Any, key: Any) -> Any:
        if type(self) is kind and (shape := self.shape):
            if type(key) is int and 0 <= key < shape[0]:
                return self._at(key)
            if type(key) is kind and _takes_rows(self, key):
                # The copy keeps the backward pass from later changes to the key.
                return operators.gather_nd(self, operators.expand_dims(key, 0))
            part = part_at(key, shape)
            if part and part.is_scattered:
                copy = operators.slice(self, part.begin, part.end, part.step)
                return copy if part.shape == part.unsqueezed else copy.reshape(part.shape)
            if part and part.shape:
                return view(view(self, -1)._slice(part.first, part.first + part.size), part.shape)
        return stock_get(self, key)

    @functools.wraps(stock_set)
    def __setitem__(self: Any, key: Any, value: Any) -> None:
        if not (type(self) is kind and _assigns(self, key, value)):
            stock_set(self, key, value)

    kind.__getitem__, kind.__setitem__ = __getitem__, __setitem__


def _assigns(array: Any, key: Any, value: Any) -> bool:
    """False if it has done nothing."""
    shape, is_number = array.shape, type(value) in (int, float)
    part = part_at(key if type(key) is tuple else (key,), shape or ())
    if not part:
        return False
    if not part.is_whole and is_number:
        array.slice_assign_scalar(float(value), part.begin, part.end, part.step)
    elif not part.is_whole and _fits(value, array, part.shape):
        array.slice_assign(value.reshape(part.unsqueezed), part.begin, part.end, part.step)
    elif not part.is_whole or part.shape != shape:
        return False
    elif is_number:
        array._full(value)
    elif type(value) is np.ndarray and value.shape == shape:
        array._sync_copyfrom(value)
    elif _fits(value, array, shape) and value.handle is not array.handle:
        value.reshape(shape).copyto(array)  # numpy mode's reshape copies, so the two may overlap
    else:
        return False
    return True


def _takes_rows(array: Any, key: Any) -> bool:
    have_elements = all(shape and 0 not in shape for shape in (array.shape, key.shape))
    is_mask = key.dtype == np.bool_ and type(key) is mx.np.ndarray
    return have_elements and not is_mask and array.ctx == key.ctx == mx.cpu()


def _fits(value: Any, array: Any, shape: tuple[int, ...]) -> bool:
    is_alike = type(value) is type(array) and value.dtype == array.dtype
    return is_alike and value.ctx == array.ctx and value.shape in (shape, shape or (1,))
