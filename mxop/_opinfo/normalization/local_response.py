"""LRN."""

from __future__ import annotations

import numpy as np

from mxop._opinfo._expected import Expected
from mxop._opinfo._record import Array, Results, Spec, Table, both_passes
from mxop._opinfo.image.resize import OnImages


class LocalResponse(OnImages):
    is_thin = True
    shapes: Table = ((2, 19, 5, 7), (1, 2, 1, 1), (3, 5, 1, 9))

    def make_ordinary(self, spec: Spec) -> None:
        spec.x = np.tile(spec.x, (1, 2, 2, 2))  # as stock's gradient of one element is infinite

    def formula(
        self, x: Array, dy: Array, nsize: int, alpha: float, beta: float, knorm: float
    ) -> Results:
        channels = np.arange(x.shape[1])
        window = abs(channels[:, None] - channels) <= nsize // 2

        def mean(values: Array) -> Array:
            return np.einsum("kc,nchw->nkhw", window, values) / nsize

        s = knorm + alpha * mean(x * x)
        first, terms = dy * s**-beta, 2 * alpha * beta * dy * x * s ** (-beta - 1)
        dx = Expected(first - x * mean(terms), abs(first) + abs(x) * mean(abs(terms)))
        return {"y": Expected(x * s**-beta, abs(x) * s**-beta), "dx": dx}


FORMS = [
    {"nsize": nsize, "alpha": 0.25, "beta": beta, "knorm": 2}
    for nsize, beta in [(5, 0.75), (9, 0.625), (1, 0.5)]
]
RECORDS = [LocalResponse(*both_passes("LRN"), lambda _: FORMS)]
