"""box_nms, on rows of a label, a score and a box."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from mxop._opinfo._expected import Expected
from mxop._opinfo._record import Array, Results, Shape, Table
from mxop._opinfo._thin import Thin

THRESHOLD = 0.2017  # which no overlap of boxes on whole numbers comes near


class BoxNms(Thin):
    dtypes: Sequence[str] = ("float32", "float64")
    needs_its_domain = True
    ranks = (3, 3)
    samples: Table = (((2, 21, 6), {}),)
    threaded: Table = (((3, 400, 6), {}),)
    shapes: Table = ((1, 1, 6), (3, 400, 6), (2, 40, 7))
    blocked: Table = ()
    checked_shape = (2, 64, 6)
    timed_shape = (1, 6000, 6)
    required: Table = (("overlap_thresh", THRESHOLD),)

    def usable(self, shape: Shape) -> Shape:
        return (*super().usable(shape[:2]), 6 + shape[2] % 2)

    def in_domain(self, x: Array) -> Array:
        """Labels lie between whole numbers, so that a small change leaves them as they are."""
        boxes = np.round(2 * x.clip(-9, 9))
        boxes[..., 0], boxes[..., 1] = abs(boxes[..., 0]) % 3 + 0.5, x[..., 1]
        boxes[..., 4:6] = boxes[..., 2:4] + abs(boxes[..., 4:6]) + 1
        return boxes

    def formula(self, x: Array, dy: Array, topk: int = -1, id_index: int = -1, **_: Any) -> Results:
        y, dx = np.full_like(x, -1), np.zeros_like(x)
        for batch, boxes in enumerate(x):
            order = np.argsort(-boxes[:, 1], kind="stable")[: (boxes[:, 1] > 0).sum()]
            areas, kept = (boxes[:, 4:6] - boxes[:, 2:4]).clip(0).prod(1), order[:0]
            for row in order[: topk if topk > 0 else None]:
                rivals = kept[(boxes[kept, 0] // 1 == boxes[row, 0] // 1) | (id_index < 0)]
                low = np.maximum(boxes[rivals, 2:4], boxes[row, 2:4])
                both = (np.minimum(boxes[rivals, 4:6], boxes[row, 4:6]) - low).clip(0).prod(1)
                if not (both / (areas[rivals] + areas[row] - both) > THRESHOLD).any():
                    kept = np.append(kept, row)
            y[batch, : len(kept)], dx[batch, kept] = boxes[kept], dy[batch, : len(kept)]
        return {"y": Expected(y, 0), "dx": Expected(dx, 0)}


RECORDS = [
    BoxNms(
        "_contrib_box_nms",
        "_contrib_box_nms backward",
        lambda _: [{}, {"id_index": 0}, {"topk": 9}],
    )
]
