"""sum, mean, var and std, and the gradient of prod."""

from __future__ import annotations

import itertools
from typing import Iterable, Iterator, Mapping, Sequence

import numpy as np

from mxop._opinfo._case import Case
from mxop._opinfo._expected import Expected, exact, total
from mxop._opinfo._record import Arguments, Array, Results, Shape, Spec, Table
from mxop._opinfo._thin import Thin


def _sets_of_axes(shape: Shape) -> list[Arguments]:
    axes = range(len(shape))
    sets = [each for count in axes for each in itertools.combinations(axes, count + 1)]
    return [{"axis": each, "keepdims": True} for each in sets[:: len(sets) // 16 + 1]]


class Sum(Thin):
    dtypes: Sequence[str] = ("float16", "float32")
    is_thin = False
    epsilons = 1
    threaded: Table = tuple(((6, 34, 402), {"form": form}) for form in (0, 2, 4, 6))

    def __init__(self, name: str, backward: str) -> None:
        super().__init__(name, backward, _sets_of_axes)

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        axes = self.own_arguments(shape, arguments)["axis"]
        return tuple(1 if axis in axes else n for axis, n in enumerate(shape)), dtype

    def formula(self, x: Array, dy: Array, axis: Shape, keepdims: bool) -> Results:
        count = x.size / dy.size if "mean" in self.name else 1
        y = Expected(*(part.reshape(dy.shape) / count for part in total(x, abs(x), axis)))
        return {"y": y, "dx": exact(np.broadcast_to(dy / count, x.shape))}

    def cases(self) -> Iterator[Spec]:
        yield from super().cases()
        is_mean = "mean" in self.name
        yield self.spec([2**30, 1, -(2**30)], known=[1 / 3 if is_mean else 1])
        yield self.spec([40_000, 40_000, -20_000], "float16", known=[20_000 if is_mean else 60_000])
        yield self.spec(np.full(70_000, 0.5), "float16", known=[0.5 if is_mean else 35_000])

    def table(self) -> Iterable[Case]:
        if self.name == "sum":
            yield self.row((8, 2, 128, 1024), against_torch=False, axis=(1,))
        if self.name == "mean":
            yield self.row((8, 128, 32, 32), against_torch=False, axis=(2, 3))


class Product(Thin):
    """Stock's gradient is right unless a product is zero."""

    dtypes: Sequence[str] = ("float32", "float64")
    ranks = (2, 3)
    shapes: Table = ((2, 6, 4), (5, 3))
    threaded: Table = (((6, 3, 402), {}),)
    timed_shape = (100_000, 3)

    def __init__(self) -> None:
        super().__init__("prod", "_backward_prod", lambda _: [{"axis": 1, "keepdims": True}])
        self.counted, self.epsilons = (None, "_backward_prod"), 16

    def usable(self, shape: Shape) -> Shape:
        return (max(shape[0], 1), min(max(shape[1], 2), 4), *shape[2:])

    def in_domain(self, x: Array) -> Array:
        return np.where(np.arange(x.size).reshape(x.shape) % 5, np.fmod(x, 2), 0)

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        return (shape[0], 1, *shape[2:]), dtype

    def formula(self, x: Array, dy: Array, axis: int, keepdims: bool) -> Results:
        others = [np.delete(x, k, 1).prod(1) for k in range(x.shape[1])]
        return {"y": exact(x.prod(1, keepdims=True)), "dx": exact(dy * np.stack(others, 1))}

    def serves(
        self, shapes: Mapping[str, Shape], dtype: str, requests: Mapping[str, str]
    ) -> tuple[bool, bool]:
        return False, False  # it depends on the values

    def cases(self) -> Iterator[Spec]:
        yield from super().cases()
        yield self.spec([[3, 0], [0, 0]], dy=[[1], [1]], known={"dx": [[0, 3], [0, 0]]})


class Variance(Sum):
    """Stock's gradient is zero. Ours is made of other operators, and so rounds several times."""

    dtypes = ("float32", "float64")
    is_thin = True
    agrees_with_stock = False
    epsilons = 8
    finite_step = 1e-6
    ranks = (2, 5)

    def __init__(self, name: str) -> None:
        Thin.__init__(
            self,
            name,
            None,
            lambda shape: [{**each, "ddof": k % 2} for k, each in enumerate(_sets_of_axes(shape))],
        )

    def usable(self, shape: Shape) -> Shape:
        return tuple(max(extent, 2) for extent in shape)

    def formula(self, x: Array, dy: Array, axis: Shape, keepdims: bool, ddof: int = 0) -> Results:
        centred, free = x - x.mean(axis, keepdims=True), x.size / dy.size - ddof
        y, slope = (centred**2).sum(axis, keepdims=True) / free, 2 * dy / free
        if "std" in self.name:
            y = np.sqrt(y)
            slope = slope / (2 * np.where(y, y, 1))
        sizes = abs(x) + abs(x).mean(axis, keepdims=True)
        return {"y": exact(y), "dx": Expected(slope * centred, abs(slope) * sizes)}

    def cases(self) -> Iterator[Spec]:
        return Thin.cases(self)


RECORDS = [
    Variance("_npi_var"),
    Variance("_npi_std"),
    Sum("sum", "_backward_sum"),
    Sum("mean", "_backward_mean"),
    Sum("_np_sum", "_backward_np_sum"),
    Sum("_npi_mean", "_backward_np_mean"),
    Product(),
]
