"""Operators whose output is made of elements of their input, and so is exact."""

from __future__ import annotations

import itertools
import math
from typing import Any, Callable, Iterable, Mapping, Sequence

import numpy as np

from mxop._opinfo._accuracy import GPU_FLOATS
from mxop._opinfo._case import Case
from mxop._opinfo._expected import Expected
from mxop._opinfo._record import Arguments, Array, Inputs, Results, Rng, Shape, Table
from mxop._opinfo._thin import Forms, Thin


class View(Thin):
    """`view` does the same in numpy. A form's `like` is the shape of a second input."""

    dtypes: Sequence[str] = GPU_FLOATS
    ranks = (2, 5)

    def __init__(
        self, name: str, backward: str | None, view: Callable[..., Array], forms: Forms
    ) -> None:
        super().__init__(name, backward, forms)
        self.view = view

    def usable(self, shape: Shape) -> Shape:
        return tuple(max(extent, 2) for extent in shape)

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        super().parameters(shape, dtype, arguments, rng)
        return {"like": (np.zeros(arguments.pop("like")), dtype)} if "like" in arguments else {}

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        own = self.own_arguments(shape, arguments)
        if "like" in own:
            own["like"] = np.empty(own["like"], bool)
        return self.view(np.empty(shape, bool), **own).shape, dtype

    def formula(self, x: Array, dy: Array, **arguments: Any) -> Results:
        sources = self.view(np.arange(x.size).reshape(x.shape), **arguments)
        dx, sizes = np.zeros_like(x), np.zeros_like(x)
        np.add.at(dx.reshape(-1), sources, dy)
        if np.unique(sources).size < sources.size:
            np.add.at(sizes.reshape(-1), sources, abs(dy))
        y = x.reshape(-1)[sources]
        parts = y if self.heads > 1 else [y]
        outputs = {name: Expected(part, 0) for name, part in zip(self.outputs, parts)}
        return {**outputs, "dx": Expected(dx, sizes)}

    def serves(
        self, shapes: Mapping[str, Shape], dtype: str, requests: Mapping[str, str]
    ) -> tuple[bool, bool]:
        return True, dtype != "float64" or not isinstance(self, Repetition)

    def table(self) -> Iterable[Case]:
        if self.name in ("transpose", "slice_axis", "SliceChannel", "UpSampling"):
            yield self.row(self.timed_shape, against_torch=False)


class Repetition(View):
    """Its gradient is a sum."""

    dtypes: Sequence[str] = ("float32",)


class Broadcasting(Repetition):
    samples: Table = (((3, 1, 21), {}),)
    threaded: Table = (((60, 1, 402), {}),)
    checked_shape = (2, 1, 64)
    timed_shape = (128, 1, 2048)

    def usable(self, shape: Shape) -> Shape:
        return tuple(1 if extent % 4 < 3 and extent < 9 else max(extent, 1) for extent in shape)


class Split(View):
    outputs = ("y", "second")
    heads = 2

    @property
    def takes_out(self) -> bool:
        return super().takes_out and not self.name.startswith("_npi")

    def usable(self, shape: Shape) -> Shape:
        return (max(shape[0], 1), *(max(extent - extent % 2, 2) for extent in shape[1:]))


class UpSampling(Repetition):
    ranks = (4, 4)
    samples: Table = (((2, 3, 4, 21), {}),)
    threaded: Table = (((3, 5, 40, 51), {}),)
    blocked: Table = ()
    checked_shape = (2, 3, 8, 64)
    timed_shape = (8, 64, 32, 32)


class Reshape(View):
    """Blocked data stays stock's."""

    blocked: Table = ()


class Blocks(View):
    """Between channels and blocks of 2 by 2 pixels."""

    ranks = (4, 4)
    samples: Table = (((2, 4, 4, 42), {}),)
    threaded: Table = (((3, 8, 40, 52), {}),)
    blocked: Table = ()
    checked_shape = (2, 4, 8, 64)
    timed_shape = (8, 64, 32, 32)

    def usable(self, shape: Shape) -> Shape:
        return tuple(max(n - n % step, step) for n, step in zip(shape, (1, 4, 2, 2)))


class Assignment(Thin):
    learned = ()
    dtypes: Sequence[str] = GPU_FLOATS
    ranks = (2, 5)
    usable = View.usable

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        super().parameters(shape, dtype, arguments, rng)
        if "scalar" in arguments:
            return {}
        return {"rhs": (rng.normal(size=_slice(np.empty(shape, bool), **arguments).shape), dtype)}

    def formula(
        self, x: Array, dy: Array, rhs: Any = None, scalar: Any = None, **at: Any
    ) -> Results:
        y = x.copy()
        _slice(y, **at)[...] = scalar if rhs is None else rhs
        return {"y": Expected(y, 0)}


class Fill(Thin):
    learned = ()

    def formula(self, x: Array, dy: Array) -> Results:
        return {"y": Expected(np.full_like(x, self.name == "ones_like"), 0)}


def _slice(x: Array, begin: Shape, end: Shape, step: Shape = ()) -> Array:
    return x[tuple(itertools.starmap(slice, itertools.zip_longest(begin, end, step)))]


def _slices(shape: Shape) -> list[Arguments]:
    everything = (None,) * len(shape)
    return [
        {"begin": (None, 1), "end": (None, None)},
        {"begin": (-2, 0), "end": (None, -1)},
        {"begin": everything, "end": everything, "step": (-1, 2, 1, -3, 1)[-len(shape) :]},
    ]


def _orders(shape: Shape) -> list[Arguments]:
    orders = list(itertools.permutations(range(len(shape))))
    return [{"axes": axes} for axes in orders[1 :: len(orders) // 8 + 1]] + [{}]


def _along_each_axis(first: int = 0, **others: Any) -> Forms:
    return lambda shape: [{"axis": axis, **others} for axis in (*range(first, len(shape)), -1)]


def _grown(shape: Shape) -> Shape:
    return tuple(3 if extent == 1 else extent for extent in shape)


def _ones(shape: Shape) -> list[Arguments]:
    axes = tuple(np.flatnonzero(np.array(shape) == 1).tolist())
    return [{"axis": axes, "size": (3,) * len(axes)}]


def _halves(x: Array, axis: int, **_: Any) -> Array:
    return np.stack(np.split(x, 2, axis))


def _depth_to_space(x: Array, block_size: int) -> Array:
    batch, channels, height, width = x.shape
    y = np.empty_like(x, shape=(batch, channels // 4, 2 * height, 2 * width))
    for k, part in enumerate(np.split(x, 4, 1)):
        y[:, :, k // 2 :: 2, k % 2 :: 2] = part
    return y


def _space_to_depth(x: Array, block_size: int) -> Array:
    return np.concatenate([x[:, :, k // 2 :: 2, k % 2 :: 2] for k in range(4)], 1)


RECORDS = [
    *(
        View(name, backward, np.flip, lambda shape: [*_along_each_axis()(shape), {"axis": (0, 1)}])
        for name, backward in [
            ("reverse", "_backward_reverse"),
            ("_npi_flip", "_backward_npi_flip"),
        ]
    ),
    Blocks("depth_to_space", "space_to_depth", _depth_to_space, lambda _: [{"block_size": 2}]),
    Blocks("space_to_depth", "depth_to_space", _space_to_depth, lambda _: [{"block_size": 2}]),
    Assignment("_slice_assign", None, _slices),
    Assignment(
        "_slice_assign_scalar", None, lambda shape: [{**at, "scalar": 1.5} for at in _slices(shape)]
    ),
    Fill("zeros_like", None),
    Fill("ones_like", None),
    View("slice", "_backward_slice", _slice, _slices),
    View(
        "slice_axis",
        "_backward_slice_axis",
        lambda x, axis, begin, end: np.delete(x, 0, axis),
        _along_each_axis(1, begin=1, end=None),
    ),
    View(
        "slice_like",
        "_backward_slice_like",
        lambda x, like: _slice(x, (), like.shape),
        lambda shape: [{"like": tuple(extent - 1 for extent in shape)}],
    ),
    View("transpose", None, np.transpose, _orders),
    View("_np_transpose", None, np.transpose, _orders),
    View(
        "_np_moveaxis",
        None,
        np.moveaxis,
        lambda _: [{"source": 0, "destination": -1}, {"source": (-1, 0), "destination": (0, 1)}],
    ),
    View(
        "SwapAxis",
        "SwapAxis backward",
        lambda x, dim1, dim2: x.swapaxes(dim1, dim2),
        lambda _: [{"dim1": 0, "dim2": 1}, {"dim1": -1, "dim2": 0}],
    ),
    Reshape(
        "Reshape",
        "_backward_reshape",
        lambda x, shape: x.reshape(shape),
        lambda shape: [{"shape": (math.prod(shape),)}, {"shape": (-1, shape[0])}],
    ),
    Reshape("expand_dims", "_backward_reshape", np.expand_dims, _along_each_axis()),
    Repetition(
        "repeat",
        "_backward_repeat",
        np.repeat,
        lambda shape: [*_along_each_axis(repeats=3)(shape), {"repeats": 2}],
    ),
    Repetition(
        "tile",
        "_backward_tile",
        lambda x, reps: np.tile(x, reps),
        lambda shape: [{"reps": (3,)}, {"reps": (2, *(1,) * (len(shape) - 2), 2)}],
    ),
    *(
        Broadcasting(name, backward, np.broadcast_to, lambda shape: [{"shape": _grown(shape)}])
        for name, backward in [
            ("broadcast_to", "_broadcast_backward"),
            ("_npi_broadcast_to", "_backward_np_broadcast_to"),
        ]
    ),
    Broadcasting(
        "broadcast_axis",
        "_broadcast_backward",
        lambda x, **_: np.broadcast_to(x, _grown(x.shape)),
        _ones,
    ),
    Broadcasting(
        "broadcast_like",
        "_broadcast_backward",
        lambda x, like: np.broadcast_to(x, like.shape),
        lambda shape: [{"like": _grown(shape)}],
    ),
    Split("SliceChannel", "SliceChannel backward", _halves, _along_each_axis(1, num_outputs=2)),
    Split(
        "_split_v2",
        "_split_v2_backward",
        _halves,
        lambda shape: [{"axis": 1, "indices": (0, shape[1] // 2)}],
    ),
    Split(
        "_npi_hsplit",
        "_npi_hsplit_backward",
        lambda x, **_: _halves(x, 1),
        lambda shape: [{"axis": 1, "indices": (0, shape[1] // 2)}],
    ),
    UpSampling(
        "UpSampling",
        "UpSampling backward",
        lambda x, scale, sample_type: x.repeat(scale, 2).repeat(scale, 3),
        lambda _: [{"scale": scale, "sample_type": "nearest"} for scale in (2, 3)],
    ),
]
