"""MXOP_PRECISION=bfloat16, beside mxop in float32 and OpenVINO in bfloat16."""

from __future__ import annotations

import dataclasses
import functools
import os
from typing import Any, Callable

from mxop._cli.bench.families import programs, serving
from mxop._opinfo._case import Case

SETTINGS = {"MXOP_PRECISION": "bfloat16"}

_TRAINED = [
    Case("resnet50_v1b", (8, 3, 224, 224), against_torch=False),
    *(case for case in programs.CASES if case.operator in ("bert", "standard_rnn")),
]
CASES, SWEEP = (
    [dataclasses.replace(case, family="precision") for case in cases]
    for cases in (serving.CASES, _TRAINED)
)


def mxnet_step(case: Case) -> Callable[[], Any]:
    return (programs.mxnet_step if _is_trained(case) else serving.mxnet_step)(case)


def _is_trained(case: Case) -> bool:
    return any(case.operator == each.operator for each in _TRAINED)


def _in_float32(case: Case) -> Callable[[], Any]:
    from mxop._cli.bench.mxnet_steps import make_step
    from mxop._load import load

    os.environ["MXOP_PRECISION"] = "float32"
    load()
    return make_step(case, preallocated=False)


def _in_openvino(case: Case) -> Callable[[], Any] | None:
    load = functools.partial(serving.openvino_model, precision="bf16")
    return None if _is_trained(case) else serving.onnx_step(load, case)


PEERS = {"float32": _in_float32, "OpenVINO": _in_openvino}
