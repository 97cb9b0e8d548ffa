"""One step of each case in PyTorch."""

from __future__ import annotations

import math
from typing import Any, Callable

import torch
from torch.nn import functional

from mxop._bench.cases import MEAN, SAMPLE_NORMS, STD, Case
from mxop._bench.families import family

Step = Callable[[], object]


def make_step(case: Case) -> Step:
    if case.family:
        step: Step = family(case.family).torch_step(case)
        return step
    if case.operator == "clip":
        return _clip_step(case)
    x = _random(case.shape, case.dtype)
    parameters: list[Any] = []
    if case.operator == "l2":
        x = x.flatten({"instance": 1, "channel": 2, "spatial": 2}[case.mode])
        dim = 2 if case.mode == "spatial" else 1

        def forward() -> Any:
            return functional.normalize(x, dim=dim)
    elif case.operator == "batch_norm":
        x = _channels_second(x, case.axis % x.ndim)
        dtype = torch.float64 if case.dtype == "float64" else torch.float32
        mean, var, *parameters = (torch.ones(x.shape[1], dtype=dtype) for _ in range(4))

        def forward() -> Any:
            return functional.batch_norm(x, mean, var, *parameters, training=case.train)
    elif case.operator in SAMPLE_NORMS:
        parameters = [torch.ones(x.shape[case.axis], dtype=x.dtype) for _ in range(2)]

        def forward() -> Any:
            return _sample_norm(case, x, *parameters)
    elif case.operator == "normalize":
        mean, std = _mean_and_std(x.dtype)

        def forward() -> Any:
            return x.sub(mean).div_(std)
    else:
        mean, std = _mean_and_std(torch.float32)

        def forward() -> Any:
            y = x.movedim(-1, -3).contiguous().float().div_(255)
            return y if case.operator == "to_tensor" else y.sub_(mean).div_(std)

    if not case.train:
        return forward
    dy = torch.rand_like(x)
    leaves = [array.requires_grad_() for array in (x, *parameters)]
    return lambda: torch.autograd.grad(forward(), leaves, dy)


def _random(shape: tuple[int, ...], dtype: str) -> Any:
    values = torch.rand(shape) * 10
    return (values if dtype == "uint8" else values - 5).to(getattr(torch, dtype))


def _mean_and_std(dtype: Any) -> list[Any]:
    return [torch.tensor(values, dtype=dtype).view(3, 1, 1) for values in (MEAN, STD)]


def _sample_norm(case: Case, x: Any, gamma: Any, beta: Any) -> Any:
    if case.operator == "layer_norm":
        y = functional.layer_norm(x.movedim(case.axis, -1), gamma.shape, gamma, beta)
        return y.movedim(-1, case.axis)
    # One group per channel is quicker than PyTorch's instance_norm.
    groups = case.groups if case.operator == "group_norm" else len(gamma)
    return functional.group_norm(x, groups, gamma, beta)


def _channels_second(x: Any, axis: int) -> Any:
    """A view of the same memory, which is channels_last if the axis is the last of four."""
    if axis == x.ndim - 1:
        return x.movedim(-1, 1)
    return x.view(math.prod(x.shape[:axis]), x.shape[axis], -1)


def _clip_step(case: Case) -> Step:
    parameters = [torch.empty(size, requires_grad=True) for size in case.sizes]
    for parameter in parameters:
        parameter.grad = _random(parameter.shape, case.dtype)
    return lambda: torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
