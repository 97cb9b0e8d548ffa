"""Sampling, LRN, CTC, and changes to a photograph, as single calls."""

from __future__ import annotations

from typing import Any

import numpy as np

from mxop._cli.bench.census import IMAGES, Census, Indices, Row


def _ctc(torch: Any, x: Any, labels: Any) -> Any:
    steps, lengths = (torch.full(labels.shape[:1], each) for each in (len(x), labels.shape[1]))
    return torch.nn.functional.ctc_loss(x.log_softmax(2), labels, steps, lengths, reduction="none")


def _resize(torch: Any, x: Any) -> Any:
    return torch.nn.functional.interpolate(x.permute(2, 0, 1)[None], (224, 224), mode="bilinear")


def _to_bytes(x: Any) -> Any:
    return (abs(x) * 60).astype("uint8")


def _rows(images: Any, photograph: Any, scores: Any) -> list[Row]:
    return [
        Row("flip", [photograph], lambda mx, x: mx.nd.image.flip_left_right(x), _flip, _to_bytes),
        Row("resize", [photograph], lambda mx, x: mx.nd.image.resize(x, 224), _resize, _to_bytes),
        Row(
            "BilinearSampler+",
            [images, (images[0], 2, *images[2:])],
            lambda mx, x, grid: mx.nd.BilinearSampler(x, grid),
            lambda torch, x, grid: torch.nn.functional.grid_sample(
                x, grid.permute(0, 2, 3, 1), align_corners=True
            ),
            np.tanh,
        ),
        Row(
            "LRN+",
            [images],
            lambda mx, x: mx.nd.LRN(x, nsize=5),
            lambda torch, x: torch.nn.functional.local_response_norm(x, 5, k=2),
        ),
        Row(
            "CTC+",
            [scores, Indices((scores[1], scores[0] // 5), scores[2], 1)],
            lambda mx, x, labels: mx.nd.CTCLoss(x, labels),
            _ctc,
        ),
    ]


def _flip(_: object, x: Any) -> Any:
    return x.flip(1)


_census = Census(
    "others",
    _rows(IMAGES, (375, 500, 3), (100, 32, 64)),
    _rows((2, 3, 13, 17), (40, 41, 3), (26, 3, 11))
    + _rows((1, 19, 301, 403), (1201, 1603, 3), (400, 7, 5000)),
)
CASES, SWEEP = _census.table, _census.sweep
mxnet_step, torch_step = _census.mxnet_step, _census.torch_step
