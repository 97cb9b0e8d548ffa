"""A forward and a backward pass of the operators that lie between a model's matrix products."""

from __future__ import annotations

from typing import Any, Callable

from mxop._cli.bench.cases import Case

TOKENS = 8, 128, 1024


def _case(name: str, shape: tuple[int, ...] = TOKENS) -> Case:
    return Case(name, shape, against_torch=False, family="elementwise")


CASES = [
    *map(_case, ["gelu", "sigmoid", "tanh", "add_positions", "concat"]),
    _case("scale_channels", (8, 128, 32, 32)),
    _case("pick", (1024, 8000)),
]

SWEEP = [
    _case("gelu", (1001,)),
    _case("add_positions", (100_000, 1, 3)),
    _case("scale_channels", (64, 2048, 1, 2)),
    _case("concat", (1000, 1000, 1)),
    _case("concat", (2, 3, 4)),
    _case("pick", (32, 10)),
]


def mxnet_step(case: Case) -> Callable[[], object]:
    import mxnet as mx

    sym, shape = mx.sym, case.shape
    x, other = sym.var("x"), sym.var("other")
    graphs: dict[str, tuple[Any, tuple[int, ...]]] = {
        "gelu": (sym.LeakyReLU(x, act_type="gelu"), ()),
        "sigmoid": (sym.sigmoid(x), ()),
        "tanh": (sym.tanh(x), ()),
        "add_positions": (sym.broadcast_add(x, other), (1, *shape[1:])),
        "scale_channels": (sym.broadcast_mul(x, other), (*shape[:2], 1, 1)),
        "concat": (sym.concat(x, other, dim=-1), shape),
        "pick": (sym.pick(x, other), shape[:1]),
    }
    graph, other_shape = graphs[case.operator]
    arrays = [mx.nd.random.normal(shape=each) for each in (shape, other_shape) if each]
    has_indices = case.operator == "pick"
    if has_indices:
        arrays[1] = mx.nd.random.uniform(0, shape[1], other_shape).floor()
    for array in arrays[: 1 if has_indices else 2]:
        array.attach_grad()
    run = mx.nd.CachedOp(graph, [("static_alloc", True)])
    dy = mx.nd.random.normal(shape=run(*arrays).shape)

    def step() -> None:
        with mx.autograd.record():
            y = run(*arrays)
        y.backward(dy)

    return step
