"""The largest and the least, their indices, sorting, and running sums.

Ties and NaN in a sort are compared with stock's and numpy's in tests of their own.
"""

from __future__ import annotations

from typing import Any, Callable, Mapping, Sequence

import numpy as np

from mxop._opinfo._accuracy import GPU_FLOATS
from mxop._opinfo._expected import Expected
from mxop._opinfo._record import Arguments, Array, Results, Shape
from mxop._opinfo._thin import Forms, Thin


class Search(Thin):
    """It has no gradient. `search` does the same in numpy, and its result has the dtype `gives`."""

    learned: Sequence[str] = ()
    dtypes: Sequence[str] = GPU_FLOATS
    ranks = (2, 5)

    def __init__(
        self,
        name: str,
        search: Callable[..., Array],
        forms: Forms,
        gives: str = "",
        backward: str | None = None,
    ) -> None:
        super().__init__(name, backward, forms)
        self.search, self.gives = search, gives

    @property
    def takes_out(self) -> bool:
        """The tests' arrays for it have the dtype of x."""
        return self.gives in ("", "float32")

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        found = self.search(np.zeros(shape, np.float32), **self.own_arguments(shape, arguments))
        return np.shape(found) or (() if self.needs_numpy_shapes else (1,)), self.gives or dtype

    def formula(self, x: Array, dy: Array, **arguments: Any) -> Results:
        return {"y": Expected(np.reshape(self.search(x, **arguments), dy.shape).astype(float), 0)}


class Truth(Search):
    def in_domain(self, x: Array) -> Array:
        """Few elements decide."""
        return x * ((x > 3) == (self.search is np.any))


class Extreme(Search):
    learned = ("x",)

    def formula(self, x: Array, dy: Array, **arguments: Any) -> Results:
        y = self.search(x, arguments.get("axis"), keepdims=True)
        dx = np.where(x == y, dy.reshape(y.shape), 0)
        return {"y": Expected(y.reshape(dy.shape), 0), "dx": Expected(dx, 0)}

    def serves(
        self, shapes: Mapping[str, Shape], dtype: str, requests: Mapping[str, str]
    ) -> tuple[bool, bool]:
        return True, dtype != "float64"


class Order(Search):
    """`search` gives the indices."""

    dtypes = ("float32", "float64")
    needs_its_domain = True

    def in_domain(self, x: Array) -> Array:
        return (x.ravel().argsort().argsort().reshape(x.shape) - x.size // 2) / 8


class Sort(Order):
    learned = ("x",)

    def formula(self, x: Array, dy: Array, **arguments: Any) -> Results:
        axis, order, dx = arguments.get("axis", -1), self.search(x, **arguments), np.zeros_like(x)
        np.put_along_axis(dx, order, dy, axis)
        return {"y": Expected(np.take_along_axis(x, order, axis), 0), "dx": Expected(dx, 0)}


class Cumsum(Search):
    learned = ("x",)

    def formula(self, x: Array, dy: Array, axis: int | None = None, **_: Any) -> Results:
        def backwards(dy: Array) -> Array:
            return np.flip(np.flip(dy, axis).cumsum(axis), axis).reshape(x.shape)

        y = Expected(x.cumsum(axis), abs(x).cumsum(axis))
        return {"y": y, "dx": Expected(backwards(dy), backwards(abs(dy)))}


def _along(**others: Any) -> Forms:
    return lambda _: [{"axis": axis, **others} for axis in (-1, 0, 1)]


def _over_axes(shape: Shape) -> list[Arguments]:
    several = [(0, len(shape) - 1), tuple(range(1, len(shape), 2))]
    return [*_along()(shape), *({"axis": axes, "keepdims": True} for axes in several), {}]


def _one_axis_or_all(shape: Shape) -> list[Arguments]:
    return [*_along()(shape), {}]


def _sorts(shape: Shape) -> list[Arguments]:
    return [*_along(is_ascend=False)(shape), {"axis": 1}]


def _tops(shape: Shape) -> list[Arguments]:
    return [
        {"axis": axis, "k": min(k, shape[axis]), "is_ascend": k == 2, "ret_typ": "value"}
        for axis in (-1, 1)
        for k in (1, 2, 9)
    ]


def _order(x: Array, axis: int = -1, is_ascend: bool = True, k: int = 0, **_: Any) -> Array:
    return np.take((x if is_ascend else -x).argsort(axis), range(k or x.shape[axis]), axis)


RECORDS = [
    Extreme("max", np.max, _over_axes, backward="_backward_max"),
    Extreme("min", np.min, _over_axes, backward="_backward_min"),
    Extreme("_np_max", np.max, _over_axes, backward="_backward_np_max"),
    Extreme("_np_min", np.min, _over_axes, backward="_backward_np_min"),
    Truth("_np_any", np.any, _over_axes, "bool"),
    Truth("_np_all", np.all, _over_axes, "bool"),
    Search("argmax", np.argmax, _along()),
    Search("argmin", np.argmin, _along()),
    Search("argmax_channel", lambda x: x.argmax(1), lambda _: [{}]),
    Search("_npi_argmax", np.argmax, _one_axis_or_all, "int64"),
    Search("_npi_argmin", np.argmin, _one_axis_or_all, "int64"),
    Order("argsort", _order, _sorts, "float32"),
    Sort("sort", _order, _sorts, backward="_backward_topk"),
    Sort("topk", _order, _tops, backward="_backward_topk"),
    Cumsum("_np_cumsum", np.cumsum, _one_axis_or_all, backward="_backward_np_cumsum"),
]
