"""One step of an optimizer, beside PyTorch's fused ones."""

from __future__ import annotations

from typing import Any, Callable

from mxop._opinfo import rows_of
from mxop._opinfo._case import Case, resnet50_sizes

RESNET50 = "of ResNet-50"
PASSES = {"adam": 7, "adadelta": 7, "adamax": 7, "ftrl": 7, "ftml": 9, "lamb": 10}  # or else 5
WITH_MOMENTUM = "sgd", "nag"
ONLY_IN_MXNET = "lamb", "ftrl", "ftml"
IN_TORCH = {"sgd": "SGD", "nag": "SGD", "rmsprop": "RMSprop"}


def _case(optimizer: str, shape: tuple[int, ...] = (), dtype: str = "float32") -> Case:
    """`shape` is the number of arrays and the size of each, or else they are ResNet-50's."""
    return Case(
        optimizer,
        shape or (sum(resnet50_sizes()),),
        dtype,
        detail="" if shape else RESNET50,
        family="updates",
        passes=PASSES.get(optimizer, 5),
        against_torch=dtype != "float16" and optimizer not in ONLY_IN_MXNET,
    )


CASES = [_case("sgd"), _case("adam"), _case("adam", (500, 256))]

SWEEP = [
    *map(_case, ["nag", "rmsprop", "adagrad", "adadelta", "adamax"]),
    *map(_case, ONLY_IN_MXNET),
    _case("adadelta", (500, 256)),
    _case("sgd", (500, 256)),
    _case("adam", (1, 30_000_001)),
    _case("adam", (5000, 17)),
    _case("adam", (40, 250_000), "float64"),
    _case("sgd", dtype="float16"),
    *rows_of(family="updates")[1],
]


def _sizes(case: Case) -> list[int]:
    return resnet50_sizes() if case.detail == RESNET50 else [case.shape[1]] * case.shape[0]


def mxnet_step(case: Case) -> Callable[[], object]:
    import mxnet as mx
    import numpy as np

    generator, parameters = np.random.default_rng(0), []
    for index, size in enumerate(_sizes(case)):
        parameter = mx.gluon.Parameter(f"weight{index}", shape=size, dtype=case.dtype)
        parameter.initialize(init="ones")
        parameter.grad()[:] = generator.standard_normal(size, np.float32).astype(case.dtype)
        parameters.append(parameter)
    settings = {"learning_rate": 1e-3, "wd": 1e-4, "multi_precision": True}
    settings.update({"momentum": 0.9} if case.operator in WITH_MOMENTUM else {})
    trainer = mx.gluon.Trainer(parameters, case.operator, settings)
    weights = [parameter.data() for parameter in parameters]

    def step() -> None:
        for weight in weights:
            weight._fresh_grad = True  # as a backward pass leaves it
        trainer.step(1)

    return step


def torch_step(case: Case) -> Callable[[], object]:
    import torch

    dtype = getattr(torch, case.dtype)
    weights = [torch.ones(size, dtype=dtype, requires_grad=True) for size in _sizes(case)]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    settings: dict[str, Any] = {"lr": 1e-3, "weight_decay": 1e-4}
    settings["fused" if case.operator in ("sgd", "nag", "adam", "adagrad") else "foreach"] = True
    if case.operator in WITH_MOMENTUM:
        settings.update(momentum=0.9, nesterov=case.operator == "nag")
    optimizer = getattr(torch.optim, IN_TORCH.get(case.operator, case.operator.title()))(
        weights, **settings
    )
    return lambda: optimizer.step()
