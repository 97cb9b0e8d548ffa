"""A row of the benchmark."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

ITEM_BYTES = {"uint8": 1, "float16": 2, "float32": 4, "float64": 8}


@dataclass(frozen=True)
class Case:
    operator: str
    shape: tuple[int, ...]  # for clip: the number of arrays and the size of each
    dtype: str = "float32"
    detail: str = ""  # of the label
    model: str = ""
    train: bool = True
    blocked: bool = False  # in MKLDNN's layout, as after a convolution
    against_torch: bool = True
    data: str = ""  # a kind that is slow to get right: see mxnet_steps
    family: str = ""  # the module of `families` that makes its steps
    record: str = ""  # the operator's, in mxop._opinfo
    arguments: dict[str, Any] = field(default_factory=dict)
    explicit: bool = False  # under mxop, it calls mxop_NAME and not stock's function
    passes: int = 0  # the fewest reads and writes of a full-size array

    @property
    def label(self) -> str:
        if self.operator == "clip" and not self.family:
            return "clip " + (self.model or "{} arrays of {}".format(*self.shape))
        words = [self.model or self.operator, str(self.shape), self.detail]
        words += [self.dtype] * (self.dtype != "float32") + ["blocked"] * self.blocked
        return " ".join(filter(None, [*words, self.data, "" if self.train else "inference"]))

    @property
    def sizes(self) -> list[int]:
        """The sizes of the arrays to clip."""
        return resnet50_sizes() if self.model else [self.shape[1]] * self.shape[0]

    @property
    def least_bytes(self) -> int:
        size = math.prod(self.shape) if self.shape else sum(self.sizes)
        return size * ITEM_BYTES[self.dtype] * self.passes

    @property
    def has_output(self) -> bool:
        return bool(self.record) and not self.family


def resnet50_sizes() -> list[int]:
    """The sizes of its 161 parameters."""

    def convolution(inputs: int, outputs: int, kernel: int) -> list[int]:
        return [inputs * outputs * kernel**2, outputs, outputs]

    sizes, inputs = convolution(3, 64, 7), 64
    for width, blocks in (64, 3), (128, 4), (256, 6), (512, 3):
        sizes += convolution(inputs, 4 * width, 1)
        for _ in range(blocks):
            sizes += convolution(inputs, width, 1) + convolution(width, width, 3)
            sizes += convolution(width, 4 * width, 1)
            inputs = 4 * width
    return [*sizes, inputs * 1000, 1000]
