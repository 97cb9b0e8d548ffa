"""Casts, comparisons and the less common functions, as single calls."""

from __future__ import annotations

from typing import Any

from mxop._cli.bench.census import IMAGES, MATRIX, Census, Row, alike


def _function(name: str, shape: Any, in_torch: str = "", positive: bool = False) -> Row:
    return Row(
        f"{name}+",
        [shape],
        lambda mx, x: getattr(mx.nd, name)(x),
        lambda torch, x: getattr(torch, in_torch or name)(x),
        abs if positive else None,
    )


def _as(dtype: str) -> Any:
    return lambda x: (abs(x) * 40).astype(dtype)


def _rows(images: Any, matrix: Any) -> list[Row]:
    return [
        Row("cast to float16", [images], lambda _, x: x.astype("float16"), lambda _, x: x.half()),
        Row(
            "cast from bytes",
            [images],
            lambda _, x: x.astype("float32"),
            lambda _, x: x.float(),
            _as("uint8"),
        ),
        alike("floor", [matrix], lambda _, x: x.floor()),
        Row(
            "smooth_l1+",
            [matrix],
            lambda mx, x: mx.nd.smooth_l1(x, scalar=1),
            lambda torch, x: torch.nn.functional.smooth_l1_loss(
                x, x.new_zeros(()).expand_as(x), reduction="none"
            ),
        ),
        _function("log1p", matrix, positive=True),
        _function("sin", matrix),
        _function("erf", matrix),
        _function("gammaln", matrix, "lgamma", positive=True),
        Row(
            "ELU+",
            [images],
            lambda mx, x: mx.nd.LeakyReLU(x, act_type="elu", slope=1),
            lambda torch, x: torch.nn.functional.elu(x),
        ),
        alike("float64 arithmetic", [matrix] * 2, lambda _, x, y: x * y + 1)._replace(
            prepare=_as("float64")
        ),
        alike("x > row", [matrix, (1, matrix[1])], lambda _, x, row: x > row),
        alike("x == 0", [matrix], lambda _, x: x == 0),
        Row(
            "normal samples",
            [matrix],
            lambda mx, x: mx.nd.random.normal(shape=matrix),
            lambda torch, x: torch.randn(matrix),
        ),
        Row(
            "uniform samples",
            [matrix],
            lambda mx, x: mx.nd.random.uniform(shape=matrix),
            lambda torch, x: torch.rand(matrix),
        ),
    ]


_census = Census(
    "maps",
    _rows(IMAGES, MATRIX),
    _rows((2, 21, 13, 17), (150, 70)) + _rows((3, 19, 301, 403), (100_003, 37)),
)
CASES, SWEEP = _census.table, _census.sweep
mxnet_step, torch_step = _census.mxnet_step, _census.torch_step
