"""Short ways through NDArray's indexing, for the usual keys. All others take stock's way."""

from __future__ import annotations

import functools
from typing import Any

import mxnet as mx
from mxnet.ndarray import NDArray

from mxop._slices import scattered_part


def install() -> None:
    stock_get, stock_set = NDArray.__getitem__, NDArray.__setitem__

    @functools.wraps(stock_get)
    def __getitem__(self: Any, key: Any) -> Any:
        if type(self) is NDArray:
            if type(key) is NDArray and _takes_rows(self, key):
                # The copy keeps the backward pass from later changes to the key.
                return mx.nd.gather_nd(self, mx.nd.expand_dims(key, 0))
            found = scattered_part(key, self.shape)
            if found:
                part = mx.nd.slice(self, *found[0])
                return part if part.shape == found[1] else part.reshape(found[1])
        return stock_get(self, key)

    @functools.wraps(stock_set)
    def __setitem__(self: Any, key: Any, value: Any) -> None:
        is_number = type(value) in (int, float)
        if type(self) is not NDArray:
            stock_set(self, key, value)
        elif is_number and type(key) is slice and key == slice(None) and self.size:
            self._full(value)
        elif (found := scattered_part(key, self.shape)) and is_number:
            mx.nd._internal._slice_assign_scalar(self, float(value), *found[0], out=self)
        elif found and _fits(value, self, found[1]):
            self.slice_assign(value.reshape(found[2]), *found[0])
        else:
            stock_set(self, key, value)

    NDArray.__getitem__, NDArray.__setitem__ = __getitem__, __setitem__


def _takes_rows(array: Any, key: Any) -> bool:
    have_elements = all(shape and 0 not in shape for shape in (array.shape, key.shape))
    return have_elements and array.ctx == key.ctx == mx.cpu()


def _fits(value: Any, array: Any, shape: tuple[int, ...]) -> bool:
    is_alike = type(value) is NDArray and value.dtype == array.dtype and value.ctx == array.ctx
    return is_alike and value.shape == shape
