"""Gathers and scatters, as single calls."""

from __future__ import annotations

import math
from typing import Any

from mxop._cli.bench.census import IMAGES, MATRIX, SEQUENCES, Census, Indices, Row, alike


def _reverse_each(torch: Any, x: Any, lengths: Any) -> Any:
    steps = torch.arange(len(x))[:, None]
    sources = torch.where(steps < lengths, lengths - 1 - steps, steps)
    return x[sources, torch.arange(x.shape[1])]


def _rows(images: Any, matrix: Any, sequences: Any, table: Any, tokens: Any) -> list[Row]:
    rows, columns = (Indices((length // 2,), length) for length in matrix)
    lengths = Indices(sequences[1:2], sequences[0] + 1, 1)
    pairs = Indices((2, math.prod(matrix) // 16), min(matrix))
    widths = (0, 0, 0, 0, 1, 1, 1, 1)
    return [
        Row(
            "SequenceReverse+",
            [sequences, lengths],
            lambda mx, x, n: mx.nd.SequenceReverse(x, n, True),
            _reverse_each,
        ),
        Row(
            "SequenceMask+",
            [sequences, lengths],
            lambda mx, x, n: mx.nd.SequenceMask(x, n, True),
            lambda torch, x, n: x * (torch.arange(len(x))[:, None] < n)[..., None],
        ),
        Row("flip+", [images], lambda _, x: x.flip(3), lambda _, x: x.flip(3)),
        alike("x[:, :16] = 0", [images], lambda _, x: x.__setitem__((slice(None), slice(16)), 0)),
        alike("x[rows]", [matrix, rows], lambda _, x, rows: x[rows]),
        Row(
            "take+", [matrix, rows], lambda _, x, i: x.take(i), lambda _, x, i: x.index_select(0, i)
        ),
        Row(
            "take along columns+",
            [matrix, columns],
            lambda _, x, i: x.take(i, axis=1),
            lambda _, x, i: x.index_select(1, i),
        ),
        Row(
            "gather_nd+",
            [matrix, pairs],
            lambda mx, x, i: mx.nd.gather_nd(x, i),
            lambda _, x, i: x[i[0], i[1]],
        ),
        Row(
            "pad with zeros+",
            [images],
            lambda _, x: x.pad("constant", widths),
            lambda torch, x: torch.nn.functional.pad(x, widths[4:]),
        ),
        Row(
            "reflecting pad+",
            [images],
            lambda _, x: x.pad("reflect", widths),
            lambda torch, x: torch.nn.functional.pad(x, widths[4:], "reflect"),
        ),
        Row(
            "depth_to_space+",
            [images],
            lambda _, x: x.depth_to_space(2),
            lambda torch, x: torch.pixel_shuffle(x, 2),
        ),
        Row(
            "Embedding+",
            [table, Indices(tokens, table[0])],
            lambda mx, x, i: mx.nd.Embedding(i, x, *table),
            lambda torch, x, i: torch.nn.functional.embedding(i, x),
        ),
        Row(
            "one_hot",
            [Indices(matrix[:1], matrix[1])],
            lambda _, i: i.one_hot(matrix[1]),
            lambda torch, i: torch.zeros(matrix).scatter_(1, i[:, None], 1),
        ),
    ]


_census = Census(
    "gathers",
    _rows(IMAGES, MATRIX, SEQUENCES, (32000, 256), (32, 128)),
    _rows((2, 20, 13, 17), (150, 70), (35, 5, 50), (1000, 50), (35, 5))
    + _rows((3, 36, 301, 403), (100_003, 37), (500, 67, 301), (200_000, 19), (100_000,)),
)
CASES, SWEEP = _census.table, _census.sweep
mxnet_step, torch_step = _census.mxnet_step, _census.torch_step
