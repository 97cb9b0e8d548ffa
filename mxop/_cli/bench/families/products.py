"""Products of matrices and of tensors, as single calls."""

from __future__ import annotations

from typing import Any

from mxop._cli.bench.census import Census, Row


def _rows(batch: int, heads: int, length: int, width: int, large: int, small: int) -> list[Row]:
    tokens, stack = (batch, length, heads, width), (batch, heads, length, width)
    turned, square = (batch, heads, width, length), (large, large)
    return [
        Row(
            "np.einsum+",
            [tokens, tokens],
            lambda mx, a, b: mx.np.einsum("bihd,bjhd->bhij", a, b),
            lambda torch, a, b: torch.einsum("bihd,bjhd->bhij", a, b),
        ),
        Row("np.matmul+", [stack, turned], lambda mx, a, b: mx.np.matmul(a, b), _matmul),
        Row("gemm2+", [stack, turned], lambda mx, a, b: mx.nd.linalg.gemm2(a, b), _matmul),
        Row(
            "np.tensordot+",
            [tokens, (heads, width, small)],
            lambda mx, a, b: mx.np.tensordot(a, b, 2),
            lambda torch, a, b: torch.tensordot(a, b, 2),
        ),
        Row("dot+", [(32, small), (small, small)], lambda mx, a, b: mx.nd.dot(a, b), _matmul),
        Row("dot+", [square, square], lambda mx, a, b: mx.nd.dot(a, b), _matmul),
        Row("np.dot+", [square, square], lambda mx, a, b: mx.np.dot(a, b), _matmul),
        Row(
            "FullyConnected+",
            [square, square],
            lambda mx, x, w: mx.nd.FullyConnected(x, w, num_hidden=large, no_bias=True),
            lambda _, x, w: x @ w.T,
        ),
    ]


def _matmul(_: object, a: Any, b: Any) -> Any:
    return a @ b


_census = Census(
    "products",
    _rows(8, 6, 128, 64, 1024, 256),
    _rows(3, 2, 19, 10, 75, 30) + _rows(2, 7, 601, 40, 1500, 1001),
)
CASES, SWEEP = _census.table, _census.sweep
mxnet_step, torch_step = _census.mxnet_step, _census.torch_step
