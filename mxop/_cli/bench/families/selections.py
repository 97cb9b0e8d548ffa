"""The largest, its index, sorting and running sums, as single calls."""

from __future__ import annotations

from typing import Any

from mxop._cli.bench.census import IMAGES, MATRIX, SCORES, SEQUENCES, Census, Row


def _rows(
    images: Any, matrix: Any, scores: Any, sequences: Any, boxes: Any, count: int
) -> list[Row]:
    return [
        Row("np.any", [matrix], lambda _, x: x.any(1), lambda _, x: x.any(1)),
        Row("np.var+", [matrix], lambda _, x: x.var(1), lambda _, x: x.var(1, correction=0)),
        Row("max over time+", [sequences], lambda _, x: x.max(0), lambda _, x: x.max(0).values),
        Row("max+", [scores], lambda _, x: x.max(1), lambda _, x: x.max(1).values),
        Row("cumsum", [matrix], lambda mx, x: mx.nd.cumsum(x, 1), lambda _, x: x.cumsum(1)),
        Row("topk", [scores], lambda _, x: x.topk(k=5, ret_typ="both"), lambda _, x: x.topk(5)),
        Row("argmax", [scores], lambda _, x: x.argmax(1), lambda _, x: x.argmax(1)),
        Row("argmax over channels", [images], lambda _, x: x.argmax(1), lambda _, x: x.argmax(1)),
        Row("argsort", [boxes], lambda _, x: x.argsort(), lambda _, x: x.argsort()),
        Row("sort", [(count,)], lambda _, x: x.sort(), lambda _, x: x.sort()),
    ]


_census = Census(
    "selections",
    _rows(IMAGES, MATRIX, SCORES, SEQUENCES, (8, 8732), 200_000),
    _rows((2, 21, 13, 17), (150, 70), (32, 10), (35, 5, 50), (100, 37), 1000)
    + _rows(
        (3, 19, 301, 403), (100_003, 37), (4, 1_000_003), (500, 67, 301), (1, 120_000), 3_000_000
    ),
)
CASES, SWEEP = _census.table, _census.sweep
mxnet_step, torch_step = _census.mxnet_step, _census.torch_step
