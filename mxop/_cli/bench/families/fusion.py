"""BatchNorm and what follows it, as hybridized Gluon blocks: a forward and a backward pass."""

from __future__ import annotations

from typing import Any, Callable

from mxop._opinfo._case import Case

SYNC = "sync_batch_norm"


def _case(name: str, *shape: int, **more: Any) -> Case:
    return Case(name, shape, family="fusion", passes=8 if "add" in name else 5, **more)


CASES = [
    _case(SYNC, 32, 64, 56, 56),
    _case("batch_norm + relu", 32, 64, 56, 56),
    _case("batch_norm + clip", 32, 96, 28, 28),
    _case("batch_norm + add + relu", 32, 256, 28, 28),
    _case("batch_norm + prelu", 32, 64, 56, 56),
]
SWEEP = [
    _case("batch_norm + relu", 4096, 1024),
    _case("batch_norm + relu", 64, 512, 7, 7),
    _case("batch_norm + relu", 8, 3, 300, 300),
    _case("batch_norm + relu", 32, 64, 56, 56, dtype="float16"),
    _case("batch_norm + add + relu", 64, 2048, 4, 4),
]


def mxnet_step(case: Case) -> Callable[[], object]:
    import mxnet as mx
    from mxnet.gluon import contrib, nn

    channels, names = case.shape[1], case.operator.split(" + ")
    layers = {
        SYNC: lambda: contrib.nn.SyncBatchNorm(num_devices=1),
        "batch_norm": nn.BatchNorm,
        "relu": lambda: nn.Activation("relu"),
        "clip": lambda: nn.HybridLambda(lambda F, x: F.clip(x, 0, 6)),
        "prelu": lambda: nn.PReLU(in_channels=channels),
    }

    class Chain(nn.HybridBlock):
        def __init__(self) -> None:
            super().__init__()
            self.layers = nn.HybridSequential()
            self.layers.add(*(layers[name]() for name in names if name != "add"))

        def hybrid_forward(self, F: Any, x: Any, *shortcut: Any) -> Any:
            return self.layers[1](self.layers[0](x) + shortcut[0]) if shortcut else self.layers(x)

    block = Chain()
    block.cast(case.dtype)
    block.initialize()
    block.hybridize(static_alloc=True, static_shape=True)
    dy, *inputs = (
        mx.nd.random.normal(shape=case.shape).astype(case.dtype)
        for _ in range(2 + ("add" in names))
    )
    for array in inputs:
        array.attach_grad()

    def step() -> None:
        with mx.autograd.record():
            y = block(*inputs)
        y.backward(dy)

    return step


def torch_step(case: Case) -> Callable[[], object]:
    import torch
    from torch.nn import functional

    dtype, names = getattr(torch, case.dtype), case.operator.split(" + ")
    dy, x, shortcut = (torch.randn(case.shape, dtype=dtype) for _ in range(3))
    mean, var, gamma, beta = (torch.ones(case.shape[1]) for _ in range(4))
    slopes = torch.full(case.shape[1:2], 0.25, dtype=dtype)
    # In place where PyTorch's own models are.
    layers: dict[str, tuple[Callable[[Any], Any], list[Any]]] = {
        "batch_norm": (
            lambda y: functional.batch_norm(y, mean, var, gamma, beta, True),
            [gamma, beta],
        ),
        "add": (lambda y: y.add_(shortcut), [shortcut]),
        "relu": (torch.relu_, []),
        "clip": (lambda y: functional.relu6(y, inplace=True), []),
        "prelu": (lambda y: functional.prelu(y, slopes), [slopes]),
    }
    layers[SYNC] = layers["batch_norm"]
    leaves = [x, *(leaf for name in names for leaf in layers[name][1])]
    for leaf in leaves:
        leaf.requires_grad_()

    def step() -> None:
        y = x
        for name in names:
            y = layers[name][0](y)
        torch.autograd.grad(y, leaves, dy)

    return step
