"""Gathers and scatters. Their indices repeat, and lie outside the array wherever they may."""

from __future__ import annotations

import math
from typing import Any, Callable, Iterator, Sequence

import numpy as np

from mxop._opinfo._accuracy import GPU_FLOATS
from mxop._opinfo._expected import Expected
from mxop._opinfo._record import Arguments, Array, Inputs, Results, Rng, Shape, Spec, Table
from mxop._opinfo._thin import Forms, Thin

FILLS = "value", "constant_value"


class Gather(Thin):
    """`gather` does the same in numpy, and fills with zeros.

    A form's `index` is the shape of a second input, and its least and its largest value.
    """

    dtypes: Sequence[str] = GPU_FLOATS
    ranks = (2, 5)
    checked_arguments = (("is_ordinary", True),)  # the doctor also runs stock, which others crash

    def __init__(
        self,
        name: str,
        backward: str | None,
        gather: Callable[..., Array],
        forms: Forms,
        **fields: Any,
    ) -> None:
        super().__init__(name, backward, forms)
        self.gather = gather
        vars(self).update(fields)

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        super().parameters(shape, dtype, arguments, rng)
        is_ordinary = arguments.pop("is_ordinary", False)
        if "index" not in arguments:
            return {}
        size, least, most = arguments.pop("index")
        if is_ordinary:  # for the sequences a length of 1, and else the first place
            least = np.minimum(int(self.name.startswith("Sequence")), most)
        return {"index": (rng.integers(least, np.add(most, 1), size), "float32")}

    def make_ordinary(self, spec: Spec) -> None:
        spec.arguments["is_ordinary"] = True
        if self.name == "SequenceLast":  # without lengths, its gradient reads stale ones
            spec.arguments["form"] %= 2

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        own = dict(arguments)
        others = self.parameters(shape, dtype, own, np.random.default_rng(0))
        return self._sources(shape, *(values for values, _ in others.values()), **own).shape, dtype

    def _sources(self, size: Shape, *index: Array, **arguments: Any) -> Array:
        """The number in x of each element of y, from 1 on."""
        numbers = np.arange(1, math.prod(size) + 1).reshape(size)
        return self.gather(numbers, *(each.astype(int) for each in index), **arguments)

    def formula(self, x: Array, dy: Array, index: Array = None, **arguments: Any) -> Results:
        sources = self._sources(x.shape, *([] if index is None else [index]), **arguments)
        fill = sum(arguments.get(name, 0) for name in FILLS)
        dx, sizes = np.zeros((2, x.size + 1), x.dtype)
        np.add.at(dx, sources, dy)
        np.add.at(sizes, sources, abs(dy))
        return {
            "y": Expected(np.append(fill, x)[sources], 0),
            "dx": Expected(dx[1:].reshape(x.shape), sizes[1:].reshape(x.shape)),
        }


class Embedding(Gather):
    """x stands for the weights."""

    ranks = (2, 2)
    samples: Table = (((7, 21), {}),)
    threaded: Table = (((600, 134), {}),)
    shapes: Table = ((5, 1), (600, 134), (2, 18))
    blocked: Table = ()
    checked_shape = (12, 64)
    timed_shape = (8000, 256)

    def stock_function(self, api: Any) -> Any:
        return lambda x, index, **arguments: api.Embedding(index, x, **arguments)

    def cases(self) -> Iterator[Spec]:
        yield from super().cases()
        many: Arguments = {
            "index": (2050, 0, 0),
            "dy": np.ones((2050, 1)),
            "known": {"dx": [[2050]]},
        }
        yield self.spec((1, 1), "float16", **many)  # in which 2048 + 1 is 2048


class OneHot(Thin):
    learned = ()
    dtypes: Sequence[str] = GPU_FLOATS
    timed_shape = (128, 1024)

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        return (*shape, self.own_arguments(shape, arguments)["depth"]), "float32"

    def formula(
        self, x: Array, dy: Array, depth: int, on_value: float, off_value: float
    ) -> Results:
        is_on = np.trunc(x)[..., None] == np.arange(depth)
        return {"y": Expected(np.where(is_on, on_value, off_value), 0)}


class ScatterNd(Gather):
    """No place repeats, since the gradient of a value that is overwritten is not zero in stock."""

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        is_ordinary = arguments.get("is_ordinary")
        super().parameters(shape, dtype, arguments, rng)
        places = np.divmod(rng.permutation(3 * shape[0])[: shape[0]], 3)
        ends = np.array([[shape[0]], [3]]) * (not is_ordinary) * (np.arange(shape[0]) % 2)
        return {"index": (places - ends, "int32")}


class ScatterSetNd(ScatterNd):
    """Into an array of ones."""

    learned = ()
    takes_out = False

    def stock_function(self, api: Any) -> Any:
        def call(x: Any, index: Any, shape: Shape) -> Any:
            ones = api.ones(shape, dtype=x.dtype)
            return api._internal._scatter_set_nd(ones, x, index, shape=shape, out=ones)

        return call

    def formula(self, x: Array, dy: Array, index: Array = None, **arguments: Any) -> Results:
        return {"y": Expected(np.append(1, x)[self._sources(x.shape, index, **arguments)], 0)}


def _scatter(x: Array, index: Array, shape: Shape) -> Array:
    y = np.zeros(shape, x.dtype)
    y[tuple(index)] = x
    return y


def _takes(shape: Shape) -> list[Arguments]:
    return [
        {"axis": axis, "mode": mode, "index": ((3, 5), least, shape[axis] + beyond)}
        for axis in (0, 1, -1)
        for mode, least, beyond in [("clip", -9, 1), ("wrap", -shape[axis], 9), ("raise", 0, -1)]
    ]


def _picks(shape: Shape) -> list[Arguments]:
    return [
        {"axis": axis, "mode": mode, "index": (np.delete(shape, axis), -2, shape[axis] + 1)}
        for axis in (0, 1, -1)
        for mode in ("clip", "wrap")
    ]


def _pick(x: Array, index: Array, axis: int = -1, mode: Any = "clip") -> Array:
    places = np.take(np.arange(x.shape[axis]), index, mode=mode)
    return np.take_along_axis(x, np.expand_dims(places, axis), axis).squeeze(axis)


def _gathers_nd(shape: Shape) -> list[Arguments]:
    lengths = [np.reshape(shape[:axes], (-1, 1, 1)) for axes in (1, 2, len(shape))]
    return [{"index": ((len(each), 4, 5), -each, each - 1)} for each in lengths]


def _sequences(*axes: int, **others: Any) -> Forms:
    return lambda shape: (
        [
            {"axis": k, "use_sequence_length": True, "index": (shape[1 - k], 0, shape[k]), **others}
            for k in axes
        ]
        + [{"axis": axes[-1]}]
    )


def _for_each_sequence(change: Callable[[Array, int], Array], is_last: bool = False) -> Any:
    def gather(x: Array, index: Array = None, axis: int = 0, **_: Any) -> Array:
        lengths = [x.shape[axis]] * x.shape[1 - axis] if index is None else index
        parts = [change(*each) for each in zip(np.moveaxis(x, 1 - axis, 0), lengths)]
        return np.stack(parts, 0 if is_last else 1 - axis)

    return gather


def _pad(x: Array, pad_width: Any, mode: Any, **_: Any) -> Array:
    return np.pad(x, np.reshape(pad_width, (-1, 2)), mode)


def _pads(shape: Shape) -> list[Arguments]:
    widths = (0, 0, 0, 0, *(min(k, n - 1) for n in shape[2:] for k in (1, 3)))
    forms = [{"mode": mode, "pad_width": widths} for mode in ("edge", "reflect")]
    return [{"mode": "constant", "pad_width": widths, "constant_value": 1.5}, *forms]


def _numpy_pads(shape: Shape) -> list[Arguments]:
    """The first is wider than a short axis."""
    return [
        {
            "mode": mode,
            "pad_width": tuple(
                (k % 2, 3 * (k in axes)) if k in axes else (0, 0) for k in range(len(shape))
            ),
        }
        for mode in ("constant", "edge", "reflect", "symmetric")
        for axes in ([0], [1, len(shape) - 1])
    ]


VOLUMES = {
    "ranks": (4, 5),
    "samples": (((2, 3, 4, 21), {}),),
    "threaded": (((3, 5, 40, 71), {"form": 2}),),
    "blocked": (),
    "checked_shape": (2, 3, 8, 64),
    "timed_shape": (8, 64, 32, 32),
}


def _grown(shape: Shape) -> list[Arguments]:
    return [{"shape": (shape[0], 3, *shape[1:])}]


RECORDS = [
    Gather("take", "_backward_take", np.take, _takes),
    Gather("pick", "_backward_pick", _pick, _picks),
    Embedding(
        "Embedding",
        "_backward_Embedding",
        lambda x, index, **_: np.take(x, index, 0, mode="clip"),
        lambda n: [{"input_dim": n[0], "output_dim": n[1], "index": ((5, n[0]), -2, n[0] + 1)}],
    ),
    Gather("gather_nd", "_backward_gather_nd", lambda x, index: x[tuple(index)], _gathers_nd),
    ScatterNd("scatter_nd", "gather_nd", _scatter, _grown),
    ScatterSetNd("_scatter_set_nd", None, _scatter, _grown),
    OneHot("one_hot", None, lambda _: [{"depth": 3, "on_value": 2.5, "off_value": -1}]),
    Gather(
        "SequenceMask",
        "SequenceMask backward",
        _for_each_sequence(lambda steps, n: np.concatenate([steps[:n], 0 * steps[n:]])),
        _sequences(0, 1, value=-2),
    ),
    Gather(
        "SequenceReverse",
        "SequenceReverse backward",
        _for_each_sequence(lambda steps, n: np.concatenate([steps[:n][::-1], steps[n:]])),
        _sequences(0),
    ),
    Gather(
        "SequenceLast",
        "SequenceLast backward",
        _for_each_sequence(lambda steps, n: steps[n - 1] * (n > 0), is_last=True),
        _sequences(0, 1),
    ),
    Gather("Pad", "Pad backward", _pad, _pads, **VOLUMES),
    Gather("_npi_pad", "_npi_pad backward", _pad, _numpy_pads),
    Gather(
        "_np_roll",
        None,
        np.roll,
        lambda _: [
            {"shift": 1, "axis": -1},
            {"shift": -7, "axis": (0, 1)},
            {"shift": (2, -1), "axis": (-1, 0)},
        ],
    ),
]
