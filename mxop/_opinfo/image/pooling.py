"""Pooling. A spec gives `window`, and perhaps `step` and `margin`, as one number for all axes."""

from __future__ import annotations

import itertools
import math
from typing import Any, Iterable, Iterator

import numpy as np

from mxop._opinfo._case import Case
from mxop._opinfo._expected import Expected
from mxop._opinfo._record import (
    Arguments,
    Array,
    Inputs,
    Record,
    Results,
    Rng,
    Shape,
    Spec,
    Table,
    both_passes,
)

Windows = Any  # along one axis: for each output, its inputs and what a mean divides by


def _pool(x: Array, dy: Array, is_max: bool, windows: list[Windows]) -> Results:
    y, y_scale, dx, dx_scale = (np.zeros_like(array) for array in (dy, dy, x, x))
    for output in np.ndindex(*dy.shape[2:]):
        parts, counts = zip(*(side[index] for side, index in zip(windows, output)))
        inside, at = x[(..., *parts)], (..., *output)
        flat = inside.reshape(*x.shape[:2], math.prod(inside.shape[2:]))
        if is_max:
            shares = np.arange(flat.shape[-1]) == flat.argmax(-1)[..., None]  # the first, or a NaN
            y[at] = flat.max(-1)
        else:
            shares = np.full(flat.shape, 1 / math.prod(counts))
            y[at], y_scale[at] = (flat * shares).sum(-1), (abs(flat) * shares).sum(-1)
        spread = np.where(shares, dy[at][..., None] * shares, 0).reshape(inside.shape)
        dx[(..., *parts)] += spread
        dx_scale[(..., *parts)] += abs(spread)
    return {"y": Expected(y, y_scale), "dx": Expected(dx, dx_scale)}


class Pooling(Record):
    stock = "Pooling"
    counted = both_passes("Pooling")
    dtypes = ("float32",)
    ranks = (3, 5)
    takes_any_data = False
    samples: Table = (((3, 4, 21), {}), ((2, 8, 7, 9), {"step": 2}))
    threaded: Table = (((5, 16, 30, 31), {"step": 2}), ((2, 24, 9, 20, 21), {"step": 2}))
    family = "layers"

    def __init__(self, name: str, pool_type: str) -> None:
        super().__init__(name)
        self.required = (("pool_type", pool_type), ("window", 3), ("margin", 1))

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        for own, name in ("window", "kernel"), ("step", "stride"), ("margin", "pad"):
            arguments[name] = (arguments.pop(own, 1),) * (len(shape) - 2)
        return {}

    @staticmethod
    def _windows(length: int, size: int, step: int, pad: int, given: Arguments) -> Windows:
        if given.get("global_pool"):
            return [(slice(None), length)]
        rounded = math.ceil if given.get("pooling_convention") == "full" else math.floor
        windows = []
        for index in range(rounded((length + 2 * pad - size) / step) + 1):
            begin, end = index * step - pad, min(index * step - pad + size, length + pad)
            inside = slice(max(begin, 0), min(end, length))
            counts_pad = given.get("count_include_pad", True)
            windows.append((inside, end - begin if counts_pad else inside.stop - inside.start))
        return windows

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        sizes = arguments["window"], arguments.get("step", 1), arguments["margin"]
        return (*shape[:2], *(len(self._windows(n, *sizes, arguments)) for n in shape[2:])), dtype

    def formula(self, x: Array, dy: Array, **given: Any) -> Results:
        sides = zip(x.shape[2:], given["kernel"], given["stride"], given["pad"])
        windows = [self._windows(n, size, step, pad, given) for n, size, step, pad in sides]
        return _pool(x, dy, given["pool_type"] == "max", windows)

    def usable(self, shape: Shape) -> Shape:
        return tuple(min(extent, 33 if len(shape) < 5 else 9) or 1 for extent in shape)

    def choices(self, shape: Shape) -> dict[str, Any]:
        return {
            "step": [1, 2],
            "pooling_convention": ["valid", "full"],
            "count_include_pad": [True, False],
            "global_pool": [False, False, True],
        }

    def make_ordinary(self, spec: Spec) -> None:
        spec.train = True  # or stock leaves unwritten what its backward pass reads
        spec.arguments["pooling_convention"] = "valid"  # or its two passes may count differently

    def cases(self) -> Iterator[Spec]:
        for window, step, rounding in itertools.product([2, 3, 5], [1, 2], ["valid", "full"]):
            sizes: Arguments = {"window": window, "step": step, "margin": (window - 1) // 2}
            yield self.spec((2, 16, 9, 12), pooling_convention=rounding, **sizes)
            yield self.spec((1, 3, 6, 5, 7), pooling_convention=rounding, **sizes)
        yield self.spec((1, 20, 30, 40, 8), global_pool=True)
        yield self.spec((3, 5, 40, 41), global_pool=True)
        yield self.spec(
            lambda rng: rng.integers(0, 3, (2, 24, 6, 7)), count_include_pad=False
        )  # ties
        if dict(self.required)["pool_type"] == "max":
            x = [[[np.nan, 1, 1, np.nan, -np.inf, -np.inf]]]
            known = {"y": [[[np.nan, np.nan, -np.inf]]], "dx": [[[1, 0, 0, 2, 3, 0]]]}
            yield self.spec(x, dy=[[[1, 2, 3]]], known=known, window=2, step=2, margin=0)

    def sweep(self) -> Iterable[Case]:
        yield self.row((32, 6, 24, 24), against_torch=False, window=2, step=2, margin=0)
        yield self.row((8, 960, 7, 7), against_torch=False, global_pool=True)


class AdaptivePooling(Record):
    stock = "contrib.AdaptiveAvgPooling2D"
    counted = both_passes("_contrib_AdaptiveAvgPooling2D")
    dtypes = ("float32",)
    ranks = (4, 4)
    takes_any_data = False
    required: Table = (("output_size", (3, 2)),)
    samples: Table = (((2, 3, 7, 9), {}),)
    threaded: Table = (((5, 16, 30, 31), {}),)
    blocked: Table = ()
    family = "layers"

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        return (*shape[:2], *arguments["output_size"]), dtype

    def formula(self, x: Array, dy: Array, output_size: Shape) -> Results:
        def windows(length: int, count: int) -> Windows:
            ends = ((i * length // count, -(-(i + 1) * length // count)) for i in range(count))
            return [(slice(begin, end), end - begin) for begin, end in ends]

        return _pool(x, dy, False, list(map(windows, x.shape[2:], output_size)))

    def usable(self, shape: Shape) -> Shape:
        return tuple(min(extent, 33) or 1 for extent in shape)

    def choices(self, shape: Shape) -> dict[str, Any]:
        return {"output_size": [(1, 1), (2, 3), (6, 6)]}

    def cases(self) -> Iterator[Spec]:
        for size in (1, 1), (6, 6), (20, 3):
            yield self.spec((2, 19, 13, 12), output_size=size)

    def sweep(self) -> Iterable[Case]:
        yield self.row((8, 128, 48, 48), against_torch=False, output_size=(6, 6))


RECORDS = [
    Pooling("max_pooling", "max"),
    Pooling("average_pooling", "avg"),
    AdaptivePooling("adaptive_pooling"),
]
