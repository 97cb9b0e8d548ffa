from __future__ import annotations

import itertools
from typing import Any, Iterable, Iterator

import numpy as np

from mxop._opinfo._accuracy import FLOATS, INTEGERS
from mxop._opinfo._case import Case
from mxop._opinfo._data import TWO, launch_shapes_by_axis, normal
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

SHAPES = [
    (1, 1, 1),
    (3, 5, 7),
    (4, 1, 1),
    (3, 224, 224),
    (2, 13, 9, 3),
    (40, 3, 2, 2),
    (2, 1100, 1, 1),
]
ONE_TWO_FOUR = [
    (1, 2, 4),
    [1.0, 2.0, 4.0],
    tuple(np.array([1, 2, 4], "float32")),
    np.array([1.0, 2, 4]),
    np.array([1, 2, 4]),
    np.array([[[1]], [[2]], [[4]]], "float32"),
    "(1,2,4,)",
]


def mean_and_std_choices(channels: int) -> dict[str, Any]:
    each = tuple(np.linspace(0.5, 3, max(channels, 1)).tolist())
    return {"mean": [0.0, 0.7, each], "std": [0.25, -3.0, each]}


MEAN_AND_STD = ("mean", (0.485, 0.456, 0.406)), ("std", (0.229, 0.224, 0.225))


def torch_mean_and_std(dtype: str) -> list[Array]:
    import torch

    tensors = (torch.tensor(values, dtype=getattr(torch, dtype)) for _, values in MEAN_AND_STD)
    return [tensor.view(3, 1, 1) for tensor in tensors]


class Normalize(Record):
    stock = "image.normalize"
    counted = both_passes("_image_normalize")
    has_explicit_name = on_gpus = True
    checked_arguments = timed_arguments = MEAN_AND_STD
    passes = 4
    ranks = (3, 4)
    takes_integers = True
    samples: Table = (((2, 3, 5, 7), {"mean": (1, 2, 3), "std": (4, 5, 6)}),)
    threaded: Table = (((3, 200, 201), {"mean": 0.3, "std": 0.7}),)
    streamed: Table = (((5, 3, 317, 319), "float64", {"mean": (1, 2, 3), "std": (4, 5, 6)}),)
    lean: Table = ({},)
    spellings: Table = (
        *((name, 2, [*TWO, (2,), [2], np.array([2.0])]) for name in ("mean", "std")),
        *((name, (1, 2, 4), ONE_TWO_FOUR) for name in ("mean", "std")),
    )
    unclear: Table = (
        ("mean", "\n[1. 1. 1.]\n<NDArray 3 @cpu(0)>", "made of numbers"),
        ("mean", np.ones(2000), "made of numbers"),  # which numpy prints with a gap
        ("std", {"red": 1}, "made of numbers"),
        ("std", "[1.0f, 2.0f, 4.0f]", "expect tuple of <float>"),
    )
    bad_calls: Table = (
        ({"x": ((3, 4), "float32")}, {}, r"data must have shape \(C, H, W\)"),
        ({"x": ((3, 4, 4), "bool")}, {}, "data must have .*bool"),
        ({}, {"std": 0}, "std must not be zero"),
        ({}, {"std": (1, 0, 1)}, "std must not be zero"),
        ({}, {"std": (1, 2)}, "std has 2 values.*3 channels"),
        ({}, {"mean": (1, 2, 3, 4)}, "mean has 4 values"),
        ({}, {"mean": ()}, "mean must not be empty"),
        ({}, {"mean": "red"}, "mean must be made of numbers"),
        ({}, {"mean": np.nan}, "mean must be finite"),
    )

    def formula(self, x: Array, dy: Array, mean: Array = 0.0, std: Array = 1.0) -> Results:
        mean, std = (np.asarray(values, x.dtype).reshape(-1, 1, 1) for values in (mean, std))
        return {"y": exact((x - mean) / std), "dx": exact(dy / std)}

    def choices(self, shape: Shape) -> dict[str, Any]:
        return mean_and_std_choices(shape[-3])

    def make_ordinary(self, spec: Spec) -> None:
        if spec.dtype in INTEGERS:
            spec.arguments.update(mean=1, std=2)
            spec.requests["x"] = "null"

    def huge(self, length: int) -> tuple[Shape, Arguments, Array]:
        return (3, -1, 1), {"mean": (0, 1, 3), "std": (1, 2, 4)}, [1, 0.5, 0.75]

    def launch_cases(self, dtype: str, width: int, lanes: int) -> Iterator[Spec]:
        for shape in launch_shapes_by_axis(width, lanes):
            yield self.spec((*shape, 1), dtype, mean=0.3, std=tuple(range(1, shape[1] + 1)))

    def cases(self) -> Iterator[Spec]:
        rng = np.random.default_rng(0)
        for shape, dtype in itertools.product(SHAPES, FLOATS):
            mean, std = (tuple(rng.uniform(low, 2, shape[-3]).tolist()) for low in (-2, 0.1))
            for arguments in (
                {"mean": mean, "std": std},
                {"mean": -0.3, "std": std},
                {"mean": mean},
                {},
            ):
                yield self.spec(shape, dtype, **arguments)
        for x, shift, scale in (3e38, -3e38, 10), (1e-40, 0, 1e-42), (1e38, 0, 3e38), (1, 0.5, -2):
            yield self.spec(normal(x, 0, (1, 2, 9)), mean=shift, std=scale)

    def integer_cases(self, dtype: str, rng: Rng) -> Iterator[tuple[Array, Arguments, Array]]:
        x, mean = rng.integers(10, 127, (2, 6, 5, 7)).astype(dtype), np.arange(6)
        truncated = ((x - mean.reshape(6, 1, 1)) // 3).astype(dtype)
        yield x, {"mean": tuple(mean.tolist()), "std": 3}, truncated

    def table(self) -> Iterable[Case]:
        # MXNet's own overhead is as long as PyTorch's whole step on one image.
        yield self.row((3, 224, 224), against_torch=False)
        yield self.row((64, 3, 224, 224))

    def sweep(self) -> Iterable[Case]:
        yield self.row((3, 2, 2), against_torch=False)
        yield self.row((1024, 3, 32, 32), "float16")

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        mean, std = torch_mean_and_std(case.dtype)
        return lambda: x.sub(mean).div_(std), [x]


RECORDS = [Normalize()]
