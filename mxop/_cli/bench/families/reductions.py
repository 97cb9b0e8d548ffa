"""The operators whose records name this table: both passes of a block, hybridized statically."""

from __future__ import annotations

from typing import Any, Callable

from mxop._cli.bench.cases import Case
from mxop._opinfo import RECORDS, rows_of

CASES, SWEEP = rows_of(family="reductions")


def mxnet_step(case: Case) -> Callable[[], object]:
    import mxnet as mx

    function = RECORDS[case.record].stock_function
    block = mx.gluon.nn.HybridLambda(lambda api, x: function(api)(x, **case.arguments))
    block.hybridize(static_alloc=True, static_shape=True)
    x = mx.nd.random.uniform(-5, 5, case.shape).astype(case.dtype)
    x.attach_grad()

    def forward() -> Any:
        with mx.autograd.record():
            y = block(x)
        return y if isinstance(y, list) else [y]

    heads = [mx.nd.random.uniform(shape=y.shape).astype(case.dtype) for y in forward()]
    return lambda: mx.autograd.backward(forward(), heads)
