"""Other people's programs, in training and, as the sweep, in prediction."""

from __future__ import annotations

import dataclasses
from typing import Callable

from mxop._opinfo._case import Case

SHAPES = {
    "resnet34_v1b": (4, 3, 160, 160),
    "yolo3": (2, 3, 256, 256),
    "fast_scnn": (2, 3, 384, 384),
    "mobilenetv3_large": (8, 3, 160, 160),
    "resnest14": (4, 3, 160, 160),
    "faster_rcnn": (1, 3, 192, 256),
    "deeplab": (2, 3, 96, 96),
    "pose": (2, 3, 256, 192),
    "r2plus1d": (1, 3, 8, 56, 56),
    "dcgan": (16, 3, 64, 64),
    "jpeg_epoch": (32, 375, 500, 3),
    "http_server": (8, 375, 500, 3),
    "arcface": (4, 3, 112, 112),
    "bert": (8, 128),
    "translator": (16, 24),
    "standard_rnn": (35, 20),
    "deepar": (32, 24),
    "mq_cnn": (32, 24),
    "ts_transformer": (32, 24),
    "gru": (32, 35),
    "wide_and_deep": (2048, 200_000),
}
CASES = [
    Case(name, shape, against_torch=False, family="programs") for name, shape in SHAPES.items()
]
SWEEP = [dataclasses.replace(case, train=False) for case in CASES]


def mxnet_step(case: Case) -> Callable[[], object]:
    from mxop._cli.bench.programs import program_for

    program = program_for(case.operator, case.shape)
    step = program.train if case.train else program.predict
    step()  # which builds the graph
    return step
