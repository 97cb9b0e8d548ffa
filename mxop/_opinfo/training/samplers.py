"""Samplers with almost no spread. Their draws are compared with stock's in their own test."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from mxop._opinfo._expected import exact
from mxop._opinfo._record import Arguments, Array, Results, Table
from mxop._opinfo._thin import Thin


class Sampler(Thin):
    """x only gives the shape."""

    learned: Sequence[str] = ()
    shapes: Table = ((3, 5, 7),)
    takes_out = False

    def __init__(self, name: str, form: Arguments) -> None:
        super().__init__(name, None, lambda _: [form])

    def stock_function(self, api: Any) -> Any:
        if self.name.endswith("_like"):
            return getattr(api.random, self.name[len("_random_") :])
        draw, is_numpys = super().stock_function(api), self.needs_numpy_shapes
        size = "size" if is_numpys else "shape"
        return lambda x, **given: draw(**{size: x.shape}, **given) + x.zeros_like()

    def formula(self, x: Array, **_: Any) -> Results:
        return {"y": exact(np.full_like(x, 3))}


RECORDS = [
    Sampler(pattern.format(name), form)
    for pattern in ("_random_{}", "_random_{}_like", "_npi_{}")
    for name, form in [
        ("uniform", {"low": 3, "high": 3.0000003}),
        ("normal", {"loc": 3, "scale": 1e-9}),
    ]
]
