"""CTCLoss, by products of a matrix of transitions."""

from __future__ import annotations

from typing import Any

import numpy as np

from mxop._opinfo._expected import Expected
from mxop._opinfo._record import (
    Arguments,
    Array,
    Inputs,
    Results,
    Rng,
    Shape,
    Spec,
    Table,
    both_passes,
)
from mxop._opinfo._thin import Thin


def _sequence(scores: Array, label: Array, blank: int) -> tuple[Array, Array]:
    """The loss, and its gradient."""
    chances = np.exp(scores - np.logaddexp.reduce(scores, 1, keepdims=True)).astype(np.longdouble)
    states = np.insert(np.full(len(label) + 1, blank), np.arange(1, len(label) + 1), label)
    count, emitted = len(states), chances[:, states]
    moves = np.eye(count) + np.eye(count, k=1) + np.eye(count, k=2) * (states[:, None] != states)
    before, after = np.zeros_like(emitted), np.zeros_like(emitted)
    before[0, :2], after[-1, -2:] = emitted[0, :2], 1
    for step in range(1, len(scores)):
        before[step] = before[step - 1] @ moves * emitted[step]
        after[-1 - step] = moves @ (after[-step] * emitted[-step])
    total = before[-1] @ after[-1]
    shares = before * after / total @ (states[:, None] == np.arange(scores.shape[1]))
    return -np.log(total), chances - shares


class CtcLoss(Thin):
    ranks = (3, 3)
    needs_its_domain = True
    samples: Table = (((9, 4, 21), {}),)
    threaded: Table = (((70, 9, 30), {}),)
    shapes: Table = ((2, 1, 2), (90, 3, 5), (12, 2, 403))
    blocked: Table = ()
    checked_shape = (12, 3, 10)
    timed_shape = (100, 32, 64)

    def usable(self, shape: Shape) -> Shape:
        return min(max(shape[0], 2), 40), min(max(shape[1], 1), 5), max(shape[2], 2)

    def in_domain(self, x: Array) -> Array:
        return np.fmod(x, 16)

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        """Every label can be spelled, and some are empty."""
        super().parameters(shape, dtype, arguments, rng)
        (steps, batch, symbols), is_last = shape, arguments["blank_label"] == "last"
        width = max(steps // 3, 1)
        labels = rng.integers(1, symbols, (batch, width)) - is_last
        lengths = rng.integers(arguments.pop("shortest", 0), width + 1, batch)
        if not arguments["use_label_lengths"]:
            return {
                "label": (np.where(np.arange(width) < lengths[:, None], labels, -is_last), dtype)
            }
        own_steps = rng.integers(2 * width - 1, steps + 1, batch)
        inputs = {"label": labels, "data_lengths": own_steps, "label_lengths": lengths}
        return {name: (each, dtype) for name, each in inputs.items()}

    def make_ordinary(self, spec: Spec) -> None:
        spec.arguments["shortest"] = 1

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        return shape[1:2], dtype

    def formula(self, x: Array, dy: Array, label: Array, blank_label: str, **given: Any) -> Results:
        is_last, y, dx = blank_label == "last", np.zeros_like(dy), np.zeros_like(x)
        steps = given.get("data_lengths", np.full(len(dy), len(x))).astype(int)
        lengths = given.get("label_lengths", (label != -is_last).sum(1)).astype(int)
        for k, own in enumerate(label.astype(int)):
            blank = is_last * (x.shape[2] - 1)
            y[k], dx[: steps[k], k] = _sequence(x[: steps[k], k], own[: lengths[k]], blank)
        return {"y": Expected(y, y + steps), "dx": Expected(dx * dy[:, None], abs(dy)[:, None])}


FORMS = [
    {"blank_label": blank, "use_data_lengths": has_lengths, "use_label_lengths": has_lengths}
    for blank in ("first", "last")
    for has_lengths in (False, True)
]
RECORDS = [CtcLoss(*both_passes("CTCLoss"), lambda _: FORMS)]
