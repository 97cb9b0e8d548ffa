"""Short ways through NDArray's indexing, for the usual keys. All others take stock's way."""

from __future__ import annotations

import functools
from typing import Any

import mxnet as mx
from mxnet.ndarray import NDArray

Bounds = Any  # of begin, end and step, as the slice operators take them


def install() -> None:
    stock_get, stock_set = NDArray.__getitem__, NDArray.__setitem__

    @functools.wraps(stock_get)
    def __getitem__(self: Any, key: Any) -> Any:
        if type(self) is NDArray:
            if type(key) is NDArray and _takes_rows(self, key):
                # The copy keeps the backward pass from later changes to the key.
                return mx.nd.gather_nd(self, mx.nd.expand_dims(key, 0))
            found = _scattered_part(key, self.shape)
            if found:
                part = mx.nd.slice(self, *found[0])
                return part if part.shape == found[1] else part.reshape(found[1])
        return stock_get(self, key)

    @functools.wraps(stock_set)
    def __setitem__(self: Any, key: Any, value: Any) -> None:
        is_number = type(self) is NDArray and type(value) in (int, float)
        if is_number and type(key) is slice and key == slice(None) and self.size:
            self._full(value)
        elif found := is_number and _scattered_part(key, self.shape):
            self.slice_assign_scalar(float(value), *found[0])
        else:
            stock_set(self, key, value)

    NDArray.__getitem__, NDArray.__setitem__ = __getitem__, __setitem__


def _takes_rows(array: Any, key: Any) -> bool:
    have_elements = all(shape and 0 not in shape for shape in (array.shape, key.shape))
    return have_elements and array.ctx == key.ctx == mx.cpu()


def _scattered_part(key: Any, shape: tuple[int, ...]) -> tuple[Bounds, tuple[int, ...]] | None:
    """The bounds and the shape of a tuple of integers and slices that go forwards.

    None for any other key, and for a part that is empty or in one piece, which stock makes a view.
    """
    if type(key) is not tuple or not 0 < len(key) <= len(shape) or 0 in shape:
        return None
    bounds, kept, has_rows, is_scattered = [], [], False, False
    for index, length in zip(key, shape):
        if type(index) is int and -length <= index < length:
            bounds.append((index % length, index % length + 1, 1))
            count = step = 1
        elif type(index) is slice:
            try:
                begin, end, step = index.indices(length)
            except (TypeError, ValueError):
                return None
            if step < 0 or end <= begin:
                return None
            count = (end - begin - 1) // step + 1
            # Where the key leaves an end open, a graph that autograd records does so too.
            bounds.append((index.start and begin, index.stop and end, index.step and step))
            kept.append(count)
        else:
            return None
        is_scattered |= (has_rows and count < length) or (count > 1 and step > 1)
        has_rows |= count > 1
    return (tuple(zip(*bounds)), (*kept, *shape[len(key) :])) if is_scattered else None
