from __future__ import annotations

import itertools
from typing import Iterable, Iterator

import numpy as np

from mxop._opinfo._accuracy import FLOATS
from mxop._opinfo._case import Case
from mxop._opinfo._data import uniform
from mxop._opinfo._expected import exact
from mxop._opinfo._record import (
    Arguments,
    Array,
    Forward,
    Record,
    Results,
    Rng,
    Shape,
    Spec,
    Table,
    both_passes,
)

SHAPES = [(1, 1, 1), (70, 71, 1), (5, 7, 2), (3, 99, 101, 3), (40, 41, 4), (2, 9, 8, 101)]


class ToTensor(Record):
    stock: str | None = "image.to_tensor"
    counted: tuple[str | None, str | None] = both_passes("_image_to_tensor")
    has_explicit_name = on_gpus = True
    checked_shape = (2, 64, 64, 3)
    inference_passes = 5  # it reads a byte and writes four
    ranks = (3, 4)
    takes_integers = True
    finite_step = 100  # it returns float32, but it is linear, so a long step is exact
    samples: Table = (((3, 3, 3), {}),)
    threaded: Table = (((200, 201, 3), {}),)
    blocked: Table = ()
    bad_calls: Table = (
        ({"x": ((3, 4), "uint8")}, {}, r"data must have shape \(H, W, C\)"),
        ({"x": ((3, 4, 1), "bool")}, {}, "data must have .*bool"),
    )

    def formula(self, x: Array, dy: Array) -> Results:
        return {
            "y": exact(np.moveaxis(x, -1, -3) / 255),
            "dx": exact(np.moveaxis(dy, -3, -1) / 255),
        }

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        return (*shape[:-3], shape[-1], *shape[-3:-1]), "float32"

    def make_ordinary(self, spec: Spec) -> None:
        spec.requests["x"] = "null"  # stock's gradient is wrong

    def launch_cases(self, dtype: str, width: int, lanes: int) -> Iterator[Spec]:
        yield self.spec((2, 100, width, 3), dtype)

    def cases(self) -> Iterator[Spec]:
        for shape, dtype in itertools.product(SHAPES, FLOATS):
            yield self.spec(uniform(0, 255, shape), dtype)

    def integer_cases(self, dtype: str, rng: Rng) -> Iterator[tuple[Array, Arguments, Array]]:
        for shape in SHAPES:
            x = rng.integers(0, 256, shape).astype(dtype)
            yield x, {}, (np.moveaxis(x, -1, -3) / 255).astype(np.float32)

    def sweep(self) -> Iterable[Case]:
        yield self.row((224, 224, 3), "uint8", train=False, against_torch=False)
        yield self.row((64, 224, 224, 3), "uint8", train=False)

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        return lambda: x.movedim(-1, -3).contiguous().float().div_(255), []


RECORDS = [ToTensor()]
