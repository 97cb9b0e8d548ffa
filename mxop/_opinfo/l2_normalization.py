from __future__ import annotations

from typing import Iterable

from mxop._cli.bench.cases import Case
from mxop._opinfo._record import (
    Array,
    Forward,
    Record,
)


class L2Normalization(Record):
    stock = "L2Normalization"
    short_name = "l2"
    detail = "{mode}"
    timed_arguments = (("mode", "instance"),)

    def checked_output(self, x: Array) -> Array:
        return x / (x * x).sum((1, 2, 3), keepdims=True) ** 0.5

    def table(self) -> Iterable[Case]:
        yield self.row((512, 100_000), "float16")
        yield from map(self.row, [(512, 100_000), (4096, 512)])
        yield self.row((32, 512, 38, 38), mode="channel")

    def sweep(self) -> Iterable[Case]:
        yield self.row((2, 4), against_torch=False)
        yield from map(self.row, [(1, 10_000_019), (1_000_000, 3), (16_384, 512), (163_840, 512)])
        yield self.row((200_000, 17), "float16")
        yield self.row((4099, 1001), "float64")
        for shape in (16, 3, 224, 224), (8, 256, 64, 64), (20_000, 32, 5), (20_000, 3, 2):
            yield self.row(shape, mode="channel")
        yield self.row((64, 512, 7, 7), mode="spatial")
        for data in "zero rows", "tiny gradients":
            yield self.row((1024, 768), data=data, eps=1e-20)
        for data in "NaN", "huge values":
            yield self.row((20_000, 32), data=data, eps=1e-20)

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        from torch.nn import functional

        mode = case.arguments["mode"]
        x = x.flatten(1 if mode == "instance" else 2)
        return lambda: functional.normalize(x, dim=2 if mode == "spatial" else 1), [x]


RECORD = L2Normalization()
