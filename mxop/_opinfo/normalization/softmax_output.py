"""SoftmaxOutput, whose gradient comes from its labels and not from dy."""

from __future__ import annotations

import itertools
from typing import Iterable

import numpy as np

from mxop._opinfo._accuracy import least_normal
from mxop._opinfo._case import Case
from mxop._opinfo._expected import Expected
from mxop._opinfo._record import Arguments, Array, Inputs, Results, Rng, Shape
from mxop._opinfo._thin import Thin


def _options(_: Shape) -> list[Arguments]:
    layouts: list[Arguments] = [{"multi_output": True}, {"preserve_shape": True}]
    return [
        {**layout, "normalization": normalization, **others}
        for layout, normalization, others in itertools.product(
            layouts,
            ["null", "batch", "valid"],
            [{}, {"use_ignore": True, "ignore_label": 1, "grad_scale": 3, "smooth_alpha": 0.25}],
        )
    ]


class SoftmaxOutput(Thin):
    is_thin = False
    is_loss = True
    ranks = (2, 4)
    shapes = ((7, 10), (3, 19, 5, 7))

    def usable(self, shape: Shape) -> Shape:
        return tuple(max(extent, 2) for extent in shape)

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        super().parameters(shape, dtype, arguments, rng)
        axis = 1 if arguments.get("multi_output") else -1
        return {"label": (rng.integers(0, shape[axis], np.delete(shape, axis)), dtype)}

    def formula(
        self,
        x: Array,
        dy: Array,
        label: Array,
        normalization: str,
        multi_output: bool = False,
        preserve_shape: bool = False,
        use_ignore: bool = False,
        ignore_label: int = -1,
        grad_scale: float = 1,
        smooth_alpha: float = 0,
    ) -> Results:
        axis = 1 if multi_output else x.ndim - 1
        shifted = x - x.max(axis, keepdims=True)
        y = np.exp(shifted) / np.exp(shifted).sum(axis, keepdims=True)
        scale = y * (1 - shifted) + least_normal("float32")
        labels, smoothing = np.expand_dims(label, axis), 0 if multi_output else smooth_alpha
        is_right = labels == np.indices(x.shape)[axis]
        target = np.where(is_right, 1 - smoothing, smoothing / (x.shape[axis] - 1))
        count = {
            "null": label.size / len(x) if multi_output else 1,
            "batch": label.size,
            "valid": max((label != ignore_label).sum(), 1),
        }[normalization]
        factor = np.where(use_ignore & (labels == ignore_label), 0, grad_scale / count)
        dx = Expected((y - target) * factor, (scale + target) * factor)
        return {"y": Expected(y, scale), "dx": dx}

    def table(self) -> Iterable[Case]:
        yield self.row((2, 19, 384, 384), against_torch=False)


RECORDS = [SoftmaxOutput("SoftmaxOutput", "SoftmaxOutput backward", _options)]
