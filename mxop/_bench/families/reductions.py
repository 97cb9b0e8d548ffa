"""softmax, log_softmax, norm and moments: both passes of a block that is hybridized statically."""

from __future__ import annotations

from typing import Any, Callable

from mxop._bench.cases import Case

PASSES = {"softmax": 5, "log_softmax": 5, "norm": 3, "moments": 3}


def _case(operator: str, shape: tuple[int, ...], axis: int, dtype: str = "float32") -> Case:
    words = f"axis {axis}"
    return Case(
        operator, shape, dtype, axis=axis, data=words, family="reductions", passes=PASSES[operator]
    )


CASES = [
    _case("log_softmax", (1024, 8000), 1),
    _case("softmax", (8, 21, 128, 128), 1),
    _case("norm", (4096, 1024), 1),
    _case("moments", (4096, 1024), 1),
]
SWEEP = [
    _case("softmax", (32, 8, 128, 128), -1),  # attention
    _case("softmax", (32, 8, 128, 128), -1, "float16"),
    _case("softmax", (512, 3, 49, 49), -1),
    _case("log_softmax", (100_000, 10), 1),  # ten classes
    _case("log_softmax", (32, 250_000), 1),  # a large vocabulary
    _case("log_softmax", (1024, 1001), 1, "float64"),
    _case("softmax", (4096, 1024), 0),
    *(
        _case(operator, shape, axis)
        for operator in ("norm", "moments")
        for shape, axis in [
            ((400_000, 10), 1),
            ((4096, 1024), 0),
            ((8, 64, 96, 96), 1),
            ((4_000_037,), 0),
        ]
    ),
]


def mxnet_step(case: Case) -> Callable[[], object]:
    import mxnet as mx

    axis = {"axes": (case.axis,)} if case.operator == "moments" else {"axis": case.axis}
    block = mx.gluon.nn.HybridLambda(lambda api, x: getattr(api, case.operator)(x, **axis))
    block.hybridize(static_alloc=True, static_shape=True)
    x = mx.nd.random.uniform(-5, 5, case.shape).astype(case.dtype)
    x.attach_grad()

    def forward() -> Any:
        with mx.autograd.record():
            y = block(x)
        return y if case.operator == "moments" else [y]

    heads = [mx.nd.random.uniform(shape=y.shape).astype(case.dtype) for y in forward()]
    return lambda: mx.autograd.backward(forward(), heads)


def torch_step(case: Case) -> Callable[[], object]:
    import torch

    x = (torch.rand(case.shape) * 10 - 5).to(getattr(torch, case.dtype)).requires_grad_()

    def forward() -> Any:
        if case.operator == "moments":
            return torch.var_mean(x, case.axis, correction=0)
        function = (
            torch.linalg.vector_norm if case.operator == "norm" else getattr(torch, case.operator)
        )
        return [function(x, dim=case.axis)]

    heads = [torch.rand_like(y) for y in forward()]
    return lambda: torch.autograd.grad(forward(), [x], heads)
