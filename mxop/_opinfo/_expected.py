"""A right value, with the size that its rounding errors are relative to."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

Array = Any


class Expected(NamedTuple):
    value: Array
    scale: Array  # the size of the terms that the value is made of


def exact(value: Array) -> Expected:
    return Expected(value, np.abs(value))


def total(terms: Array, sizes: Array, axes: Any) -> Expected:
    """Roundings in a sum mostly cancel, so its scale is far below the sum of the terms' sizes."""
    value, typical = terms.sum(axes), np.sqrt((sizes**2).sum(axes))
    return Expected(value, np.minimum(abs(value) + 2 * typical, sizes.sum(axes)))


def parameter_gradients(
    dy: Array, unit: Array, unit_scale: Array, axes: Any
) -> tuple[Expected, Expected]:
    """An error in the mean is the same in every term of dgamma, so it follows dbeta."""
    dgamma, dbeta = total(dy * unit, abs(dy) * unit_scale, axes), total(dy, abs(dy), axes)
    shared = dbeta.scale * (unit_scale - abs(unit)).max(axes, initial=0)
    whole = (abs(dy) * unit_scale).sum(axes)
    return Expected(dgamma.value, np.minimum(dgamma.scale + shared, whole)), dbeta


def after_request(request: str | None, before: Array, change: Expected) -> Expected:
    if request == "null":
        return Expected(before, 0)
    if request == "add":
        return Expected(before + change.value, before + change.scale)
    return change


def clipped(arrays: list[Array], max_norm: float) -> tuple[float, list[Expected]]:
    """The results of clip_global_norm, which is no operator and so has no record."""
    norm = np.sqrt(sum((array.astype(np.longdouble) ** 2).sum() for array in arrays))
    factor = min(1, max_norm / (norm + 1e-8))
    return norm, [exact(array * factor) for array in arrays]
