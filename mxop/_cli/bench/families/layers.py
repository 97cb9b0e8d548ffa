"""Three layers of a kind in a row, hybridized, on plain data: a forward and a backward pass."""

from __future__ import annotations

from typing import Any, Callable

from mxop._opinfo import rows_of
from mxop._opinfo._case import Case

COUNT = 3


def _case(name: str, *shape: int, **arguments: Any) -> Case:
    detail = " ".join(f"{key} {value}" for key, value in arguments.items())
    return Case(name, shape, detail=detail, family="layers", arguments=arguments)


CASES = [
    _case("3x3", 16, 64, 32, 32),
    _case("3x3", 16, 128, 16, 16),
    _case("3x3", 16, 256, 8, 8),
    _case("3x3", 4, 64, 112, 112),
    _case("3x3", 8, 512, 7, 7),
    _case("3x3", 4, 128, 48, 48, dilation=2),
    _case("3x3", 8, 128, 28, 28, groups=32),
    _case("3x3", 8, 128, 56, 56, groups=128),
    _case("max pooling 3/2", 16, 64, 64, 64),
    *rows_of(family="layers")[0],
]
SWEEP = [
    _case("3x3", 1, 64, 56, 56),
    _case("3x3", 1, 512, 7, 7),
    _case("3x3", 2, 27, 33, 35),
    _case("3x3", 4, 58, 28, 28, groups=58),
    *rows_of(family="layers")[1],
]


def mxnet_step(case: Case) -> Callable[[], object]:
    import mxnet as mx
    from mxnet.gluon import nn

    given, width = case.arguments, case.shape[1]
    layers = {
        "3x3": lambda: nn.Conv2D(width, 3, padding=given.get("dilation", 1), **given),
        "max pooling 3/2": lambda: nn.MaxPool2D(3, 2, 1),
    }
    net = nn.HybridSequential()
    net.add(*(layers[case.operator]() for _ in range(COUNT)))
    net.initialize(mx.init.Xavier())
    net.hybridize(static_alloc=True, static_shape=True)
    x = mx.nd.random.normal(shape=case.shape)
    x.attach_grad()

    def forward() -> Any:
        with mx.autograd.record():
            return net(x)

    dy = mx.nd.random.normal(shape=forward().shape)
    return lambda: forward().backward(dy)


def torch_step(case: Case) -> Callable[[], object]:
    """In the quicker of its two layouts."""
    import timeit

    import torch
    from torch import nn

    given, width = case.arguments, case.shape[1]
    layers = {
        "3x3": lambda: nn.Conv2d(width, width, 3, padding=given.get("dilation", 1), **given),
        "max pooling 3/2": lambda: nn.MaxPool2d(3, 2, 1),
    }

    def step_in(layout: Any) -> Callable[[], object]:
        net = nn.Sequential(*(layers[case.operator]() for _ in range(COUNT))).to(
            memory_format=layout
        )
        x = torch.randn(case.shape).to(memory_format=layout).requires_grad_()
        dy = torch.randn_like(net(x))
        return lambda: torch.autograd.grad(net(x), [x, *net.parameters()], dy)

    steps = map(step_in, [torch.contiguous_format, torch.channels_last])
    return min(steps, key=lambda step: min(timeit.repeat(step, repeat=3, number=1)))
