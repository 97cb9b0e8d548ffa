"""FullyConnected, batch_dot and the interleaved attention operators."""

from __future__ import annotations

import itertools
import math
from typing import Any, Callable, Iterable, Mapping, Sequence

import numpy as np

from mxop._opinfo._case import Case
from mxop._opinfo._expected import Expected
from mxop._opinfo._record import (
    Arguments,
    Array,
    Forward,
    Inputs,
    Results,
    Rng,
    Shape,
    Table,
    both_passes,
)
from mxop._opinfo._thin import Thin


class Products(Thin):
    """`passes_of` gives y and each gradient, as sums of products."""

    is_thin = False
    epsilons = 32  # as some hundred terms are added in a row, in float32
    ranks = (3, 3)
    family = "layers"
    passes_of: Callable[..., dict[str, Array]]

    def formula(self, **given: Any) -> Results:
        """The scale is that of a few terms, or else that of a sum which does not cancel."""
        arrays = {name: abs(each) for name, each in given.items() if isinstance(each, np.ndarray)}
        sizes = self.passes_of(**{**given, **arrays})
        return {name: Expected(each, sizes[name]) for name, each in self.passes_of(**given).items()}


class Dense(Products):
    learned = ("x", "weight", "bias")
    ranks = (2, 4)
    requested: Table = ({},)
    threaded: Table = (((62, 700), {"form": 1}), ((1000, 500), {"form": 2}))
    shapes: Table = (
        (4, 1),
        (5, 33),
        (23, 700),
        (3, 401),
        (60, 2600),
        (410, 24),
        (200, 3, 130),
        (4200, 9),
    )

    def __init__(self) -> None:
        widths = [(5, False), (210, True), (32, False), (1, True)]
        forms = [{"num_hidden": width, "flatten": flatten} for width, flatten in widths]
        super().__init__("FullyConnected", both_passes("FullyConnected")[1], lambda _: forms)

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        super().parameters(shape, dtype, arguments, rng)
        size = arguments["num_hidden"], math.prod(shape[1 if arguments["flatten"] else -1 :])
        return {"weight": (rng.normal(size=size), dtype), "bias": (rng.normal(size=size[0]), dtype)}

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        own = self.own_arguments(shape, arguments)
        return (*shape[: 1 if own["flatten"] else -1], own["num_hidden"]), dtype

    def passes_of(self, x: Array, dy: Array, weight: Array, bias: Array, **_: Any) -> Any:
        rows, heads = x.reshape(-1, weight.shape[1]), dy.reshape(-1, len(weight))
        y, dx = (rows @ weight.T + bias).reshape(dy.shape), (heads @ weight).reshape(x.shape)
        return {"y": y, "dx": dx, "dweight": heads.T @ rows, "dbias": heads.sum(0)}

    def serves(
        self, shapes: Mapping[str, Shape], dtype: str, requests: Mapping[str, str]
    ) -> tuple[bool, bool]:
        rows = math.prod(shapes["x"]) // shapes["weight"][1]
        outputs, inputs = shapes["weight"]
        size = outputs * inputs
        has_many_weights = size > 2**16 and rows <= 1024 and outputs >= 32 and 256 <= inputs <= 8192
        has_few_dots = rows <= 32 and 2 <= outputs <= 8 and inputs >= 256
        is_one_dot_each = outputs == 1 and inputs >= 256 and rows >= 32 and rows * inputs > 2**16
        is_tall = rows > 1024 and 2 < outputs <= 1024 and inputs < 48
        suits_convolutions = has_many_weights or has_few_dots or is_one_dot_each or is_tall
        # Stock keeps some layers with long sums, and some wide ones with very short sums.
        is_long = inputs > 1024 and (outputs < 64 or inputs > 3200)
        if is_long or outputs > 2048 or (outputs == 1 and rows * inputs > 2**17):
            return suits_convolutions, False
        is_small = rows <= 1024 and size <= 16_384
        most_rows = 2**19 if inputs + outputs <= 96 else 4096
        is_middling = (4 if size <= 2**18 else 16) <= rows <= most_rows and rows * size <= 2**29
        is_batch = 8 <= rows <= (64 if outputs < 128 else 160)
        is_short = outputs >= 1024 and inputs <= 16 and rows >= 64
        forward = suits_convolutions or ((is_small or is_batch) and not is_short)
        return forward, is_small or is_middling or requests["weight"] == "null"

    def table(self) -> Iterable[Case]:
        yield from (self.row((rows, 1024), num_hidden=1024) for rows in (32, 1024))

    def sweep(self) -> Iterable[Case]:
        for rows, inputs, outputs in (32, 40, 160), (700, 200, 10_000), (1024, 256, 1024):
            yield self.row((rows, inputs), num_hidden=outputs)

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        import torch

        layer = torch.nn.Linear(case.shape[1], case.arguments["num_hidden"])
        return lambda: layer(x), [x, *layer.parameters()]


class BatchDot(Products):
    learned = ("x", "other")
    ranks = (3, 4)
    threaded: Table = (((3, 70, 90), {}), ((40, 7, 90), {"form": 3}))
    shapes: Table = ((1, 1, 1), (50, 1, 4), (3, 210, 17), (2, 2, 16, 400))

    def __init__(self) -> None:
        flags = itertools.product([False, True], repeat=2)
        forms = [{"transpose_a": a, "transpose_b": b, "columns": 19 + 13 * a} for a, b in flags]
        super().__init__("batch_dot", "batch_dot", lambda _: forms)

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        super().parameters(shape, dtype, arguments, rng)
        sides = shape[-1 - arguments["transpose_a"]], arguments.pop("columns")
        size = *shape[:-2], *sides[:: -1 if arguments["transpose_b"] else 1]
        return {"other": (rng.normal(size=size), dtype)}

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        own = self.own_arguments(shape, arguments)
        return (*shape[:-2], shape[own["transpose_a"] - 2], own["columns"]), dtype

    def passes_of(
        self, x: Array, dy: Array, other: Array, transpose_a: bool, transpose_b: bool
    ) -> Any:
        def turned(array: Array, turns: bool = True) -> Array:
            return array.swapaxes(-1, -2) if turns else array

        a, b = turned(x, transpose_a), turned(other, transpose_b)
        dx, dother = turned(dy @ turned(b), transpose_a), turned(turned(a) @ dy, transpose_b)
        return {"y": a @ b, "dx": dx, "dother": dother}

    def table(self) -> Iterable[Case]:
        yield self.row((32, 128, 64), columns=128)

    def sweep(self) -> Iterable[Case]:
        yield self.row((1600, 1, 4), columns=30)

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        import torch

        other = torch.randn(len(x), x.shape[2], case.arguments["columns"], requires_grad=True)
        return lambda: x @ other, [x, other]


class Attention(Products):
    """x is (length, batch, heads * parts * width), with the `parts` of each head side by side."""

    samples: Table = (((3, 4, 36), {}),)
    threaded: Table = (((70, 3, 108), {}),)
    shapes: Table = ((1, 1, 12), (9, 2, 36), (40, 3, 192))
    blocked: Table = ()
    checked_shape = (6, 2, 48)
    timed_shape = (128, 8, 768)
    OTHER_LENGTH = 11

    def __init__(self, kind: str) -> None:
        name = f"_contrib_interleaved_matmul_{kind}"
        super().__init__(name, both_passes(name)[1], lambda _: [{"heads": 2}, {"heads": 1}])
        self.is_self, self.gives_scores = kind.startswith("self"), kind.endswith("qk")
        self.serves_inference_executors = not self.is_self
        self.parts = 3 if self.is_self else 1 if self.gives_scores else 2
        self.learned: Sequence[str] = ("x",) if kind == "selfatt_qk" else ("x", "other")

    def usable(self, shape: Shape) -> Shape:
        return min(max(shape[0], 1), 70), min(max(shape[1], 1), 9), max(shape[2] // 12, 1) * 12

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        super().parameters(shape, dtype, arguments, rng)
        (length, batch, width), others = shape, shape[0] if self.is_self else self.OTHER_LENGTH
        keys, scores = (others, batch, 2 * width), (batch * arguments["heads"], others, length)
        size = keys if self.gives_scores else scores
        return {name: (rng.normal(size=size), dtype) for name in self.learned[1:]}

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        (length, batch, width), others = shape, shape[0] if self.is_self else self.OTHER_LENGTH
        scores = batch * self.own_arguments(shape, arguments)["heads"], length, others
        return scores if self.gives_scores else (others, batch, width // self.parts), dtype

    def passes_of(self, x: Array, dy: Array, heads: int, other: Array = None) -> Any:
        def part(array: Array, index: int, parts: int) -> Array:
            """A view of shape (batch * heads, length, width)."""
            split = array.reshape(len(array), array.shape[1] * heads, parts, -1)
            return split[:, :, index].swapaxes(0, 1)

        y, dx = np.zeros_like(dy), np.zeros_like(x)
        dother = dx if other is None else np.zeros_like(other)
        if self.gives_scores:
            keys_at = (1, 3) if self.is_self else (0, 2)
            queries, keys = part(x, 0, self.parts), part(x if self.is_self else other, *keys_at)
            scale = queries.shape[2] ** -0.5
            y = queries @ keys.swapaxes(1, 2) * scale
            part(dx, 0, self.parts)[:] = dy @ keys * scale
            part(dother, *keys_at)[:] = dy.swapaxes(1, 2) @ queries * scale
        else:
            values, dys = part(x, -1, self.parts), part(dy, 0, 1)
            part(y, 0, 1)[:] = other @ values
            part(dx, -1, self.parts)[:] = other.swapaxes(1, 2) @ dys
            dother = dys @ values.swapaxes(1, 2)
        return {"y": y, "dx": dx, "dother": dother}

    def sweep(self) -> Iterable[Case]:
        yield self.row(self.timed_shape, against_torch=False, heads=4)


RECORDS = [
    Dense(),
    BatchDot(),
    *map(Attention, ["selfatt_qk", "selfatt_valatt", "encdec_qk", "encdec_valatt"]),
]
