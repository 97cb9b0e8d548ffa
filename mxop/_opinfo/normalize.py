from __future__ import annotations

from typing import Iterable

from mxop._cli.bench.cases import Case
from mxop._opinfo._record import (
    Array,
    Forward,
    Record,
)

MEAN_AND_STD = ("mean", (0.485, 0.456, 0.406)), ("std", (0.229, 0.224, 0.225))


def normalized(x: Array) -> Array:
    import numpy as np

    mean, std = (np.reshape(values, (3, 1, 1)) for _, values in MEAN_AND_STD)
    return (x - mean) / std


def torch_mean_and_std(dtype: str) -> list[Array]:
    import torch

    tensors = (torch.tensor(values, dtype=getattr(torch, dtype)) for _, values in MEAN_AND_STD)
    return [tensor.view(3, 1, 1) for tensor in tensors]


class Normalize(Record):
    stock = "image.normalize"
    checked_arguments = timed_arguments = MEAN_AND_STD
    passes = 4

    def checked_output(self, x: Array) -> Array:
        return normalized(x)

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


RECORD = Normalize()
