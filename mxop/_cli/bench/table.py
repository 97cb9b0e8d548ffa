"""The benchmark's first table: the operators whose records name no other, clipping, and models."""

from __future__ import annotations

from mxop._opinfo import rows_of
from mxop._opinfo._case import Case

COPY = Case("copy", (50_000_000,), against_torch=False, passes=2)


def _model(name: str, *shape: int, train: bool = True) -> Case:
    return Case("model", shape, model=name, train=train, against_torch=False)


TABLE, SWEEP = rows_of(family="")
TABLE += [
    Case("clip", (), model="resnet50", passes=3),
    Case("clip", (500, 256), passes=3),
    _model("resnet18_v1", 8, 3, 112, 112),
]
SWEEP += [
    Case("clip", (1, 4), against_torch=False, passes=3),
    Case("clip", (5000, 256), passes=3),
    Case("clip", (1, 30_000_000), passes=3),
    _model("resnet18_v1", 8, 3, 112, 112, train=False),
    _model("mobilenetv2_1.0", 1, 3, 224, 224, train=False),
    _model("mobilenetv2_1.0", 8, 3, 112, 112),
    _model("sequence_mlp", 32, 128, 256, train=False),
    _model("sequence_mlp", 32, 128, 256),
    _model("embedding_mlp", 4096, 256),
]
