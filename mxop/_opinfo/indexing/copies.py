"""Concat and stack, which must be exact."""

from __future__ import annotations

from typing import Any, Iterable, Iterator, Mapping

import numpy as np

from mxop._opinfo._accuracy import (
    GPU_FLOATS,
)
from mxop._opinfo._case import Case
from mxop._opinfo._data import TOKENS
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
)
from mxop._opinfo._thin import Thin


class Concat(Record):
    """Joins x to parts that are as many times as long as a spec's `lengths` say."""

    stock = "concat"
    counted = ("Concat", "_backward_Concat")
    dtypes = GPU_FLOATS
    learned = ("x", "second", "third")
    required: Table = (("dim", 0),)
    samples: Table = (((3, 4, 21), {"dim": 1}),)
    threaded: Table = (((30, 7, 101), {"dim": 1}),)
    requested: Table = ({"dim": -1},)
    checked_shape = (2, 3, 64)
    family = "elementwise"

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        lengths = arguments.pop("lengths", (3, 2))
        shapes = [self._times(shape, arguments["dim"], length) for length in lengths]
        return {name: (rng.normal(size=s), dtype) for name, s in zip(self.learned[1:], shapes)}

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        return self._times(
            shape, arguments["dim"], 1 + sum(arguments.get("lengths", (3, 2)))
        ), dtype

    @staticmethod
    def _times(shape: Shape, dim: int, times: int) -> Shape:
        return tuple(n * times if axis == dim % len(shape) else n for axis, n in enumerate(shape))

    def formula(self, dy: Array, dim: int, **parts: Array) -> Results:
        cuts = np.cumsum([part.shape[dim] for part in parts.values()])
        results = dict(zip((f"d{name}" for name in parts), np.split(dy, cuts, dim)))
        results["y"] = np.concatenate(list(parts.values()), dim)
        return {name: Expected(values, 0) for name, values in results.items()}

    def serves(
        self, shapes: Mapping[str, Shape], dtype: str, requests: Mapping[str, str]
    ) -> tuple[bool, bool]:
        return (0 not in shapes["x"],) * 2

    def choices(self, shape: Shape) -> dict[str, Any]:
        return {"dim": range(-len(shape), len(shape))}

    def cases(self) -> Iterator[Spec]:
        for shape, dim, dtype in [
            ((20_011,), 0, "float32"),
            ((3, 5, 7), 0, "float32"),
            ((30, 7, 101), 1, "float32"),
            ((300, 50, 1), -1, "float32"),
            ((2, 1, 3, 2, 5), -2, "float32"),
            ((101, 203), 1, "float64"),
            ((2, 3, 4, 1), 3, "float16"),
            ((4, 5), 1, "float32"),
        ]:
            yield self.spec(shape, dtype, dim=dim)
            yield self.spec(shape, dtype, dim=dim, requests={"x": "add", "second": "null"})

    def table(self) -> Iterable[Case]:
        yield self.row(TOKENS, against_torch=False, dim=-1, lengths=(1,))

    def sweep(self) -> Iterable[Case]:
        for shape in (1000, 1000, 1), (2, 3, 4):
            yield self.row(shape, against_torch=False, dim=-1, lengths=(1,))


class RnnParamConcat(Concat):
    """Joins the parameters of a recurrent layer."""

    stock = "_internal._rnn_param_concat"
    counted = ("_rnn_param_concat", "_backward_Concat")
    ranks = (1, 1)
    samples: Table = (((21,), {}),)
    threaded: Table = (((20_011,), {}),)
    requested: Table = ()

    def cases(self) -> Iterator[Spec]:
        return (self.spec((20_011,), dtype) for dtype in self.dtypes)

    def table(self) -> Iterable[Case]:
        return ()

    def sweep(self) -> Iterable[Case]:
        yield self.row((160_000,), against_torch=False)


class Stack(Thin):
    dtypes = GPU_FLOATS
    learned = ("x", "second")

    def __init__(self, name: str, backward: str, join: Any) -> None:
        super().__init__(name, backward, lambda shape: [{"axis": k} for k in range(-1, len(shape))])
        self.join = join

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        super().parameters(shape, dtype, arguments, rng)
        return {"second": (rng.normal(size=shape), dtype)}

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        parts = [np.empty(shape, bool)] * 2
        return self.join(parts, **self.own_arguments(shape, arguments)).shape, dtype

    def formula(self, x: Array, dy: Array, second: Array, **own: Any) -> Results:
        is_first = self.join([np.ones(x.shape, bool), np.zeros(x.shape, bool)], **own)
        dx, dsecond = (dy[each].reshape(x.shape) for each in (is_first, ~is_first))
        results = {"y": self.join([x, second], **own), "dx": dx, "dsecond": dsecond}
        return {name: Expected(values, 0) for name, values in results.items()}


class FixedStack(Stack):
    """hstack and the like, which take no axis."""

    shapes: Table = ((21,), (3, 21), *Thin.shapes)
    takes_out = False

    def __init__(self, name: str) -> None:
        super().__init__(f"_npi_{name}", f"_backward_np_{name}", getattr(np, name))
        self.forms = lambda _: [{}]


RECORDS = [
    Concat("concat"),
    RnnParamConcat("rnn_param_concat"),
    Stack("stack", "_backward_stack", np.stack),
    Stack("_npi_stack", "_backward_stack", np.stack),
    Stack("_npi_concatenate", "_backward_np_concat", np.concatenate),
    *map(FixedStack, ["hstack", "column_stack", "dstack"]),
]
