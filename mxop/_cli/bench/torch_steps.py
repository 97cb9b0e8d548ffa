"""One step of each case in PyTorch."""

from __future__ import annotations

from typing import Any, Callable

import torch

from mxop._cli.bench.families import family
from mxop._opinfo import RECORDS
from mxop._opinfo._case import Case

Step = Callable[[], object]


def make_step(case: Case) -> Step:
    if not case.record:
        step: Step = family(case.family).torch_step(case) if case.family else _clip_step(case)
        return step
    forward, leaves = RECORDS[case.record].torch_forward(case, _random(case.shape, case.dtype))
    if not case.train:
        return forward
    x, y = leaves[0], forward()
    # A gradient of x's shape has x's layout too, as in MXNet.
    outputs = y if isinstance(y, tuple) else [y]
    heads = [torch.rand_like(x if part.shape == x.shape else part) for part in outputs]
    for leaf in leaves:
        leaf.requires_grad_()
    return lambda: torch.autograd.grad(forward(), leaves, heads)


def _random(shape: tuple[int, ...], dtype: str) -> Any:
    values = torch.rand(shape) * 10
    return (values if dtype == "uint8" else values - 5).to(getattr(torch, dtype))


def _clip_step(case: Case) -> Step:
    parameters = [torch.empty(size, requires_grad=True) for size in case.sizes]
    for parameter in parameters:
        parameter.grad = _random(parameter.shape, case.dtype)
    return lambda: torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
