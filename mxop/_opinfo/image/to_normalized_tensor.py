from __future__ import annotations

import dataclasses
import itertools
from typing import Any, Iterable, Iterator

import numpy as np

from mxop._opinfo._accuracy import FLOATS
from mxop._opinfo._case import Case
from mxop._opinfo._data import normal, uniform
from mxop._opinfo._expected import Expected, exact
from mxop._opinfo._record import (
    Arguments,
    Array,
    Forward,
    Results,
    Rng,
    Shape,
    Spec,
    Table,
)
from mxop._opinfo.image.normalize import (
    MEAN_AND_STD,
    Normalize,
    mean_and_std_choices,
    torch_mean_and_std,
)
from mxop._opinfo.image.to_tensor import SHAPES, ToTensor


class ToNormalizedTensor(ToTensor):
    stock = None
    counted = (None, None)
    checked_arguments = timed_arguments = MEAN_AND_STD
    samples: Table = (((3, 3, 3), {"mean": (1, 2, 3), "std": (4, 5, 6)}),)
    threaded: Table = (((200, 201, 3), {"mean": 0.3, "std": 0.7}),)
    spellings: Table = Normalize.spellings
    bad_calls: Table = (
        ({"x": ((3, 4), "uint8")}, {}, r"must have shape \(H, W, C\)"),
        ({}, {"mean": (1, 2, 3)}, "mean has 3 values.*5 channels"),
        ({}, {"std": 0}, "std must not be zero"),
    )

    def formula(self, x: Array, dy: Array, mean: Array = 0.0, std: Array = 1.0) -> Results:
        mean, std = (np.asarray(values, x.dtype).reshape(-1, 1, 1) for values in (mean, std))
        unit = np.moveaxis(x, -1, -3) / 255
        # The second term is for the reference's own rounding of x / 255.
        y_scale = abs((unit - mean) / std) + abs(unit / std) * 2**-20
        dx = np.moveaxis(dy / std, -3, -1) / 255
        return {"y": Expected((unit - mean) / std, y_scale), "dx": exact(dx)}

    def choices(self, shape: Shape) -> dict[str, Any]:
        return mean_and_std_choices(shape[-1])

    def cases(self) -> Iterator[Spec]:
        rng = np.random.default_rng(0)
        for shape, dtype in itertools.product(SHAPES, FLOATS):
            std = tuple(rng.uniform(0.1, 2, shape[-1]).tolist())
            yield self.spec(uniform(0, 255, shape), dtype, mean=0.45, std=std)
        for x, shift, scale in (3e38, -3e36, 10), (1e-40, 0, 1e-45), (1e38, 0, 3e38):
            yield self.spec(normal(x, 0, (2, 9, 2)), mean=(shift, 0), std=(scale, 1))

    def integer_cases(self, dtype: str, rng: Rng) -> Iterator[tuple[Array, Arguments, Array]]:
        for x, _, _ in super().integer_cases(dtype, rng):
            # With these, every step is exact.
            arguments = {"mean": 2 / 255, "std": 4 / 255}
            yield x, arguments, np.float32(np.moveaxis(x, -1, -3)) / 4 - 0.5

    def stock_function(self, api: Any) -> Any:
        def both(x: Array, out: Array = None, **arguments: object) -> Array:
            return api.image.normalize(api.image.to_tensor(x, out=out), out=out, **arguments)

        return both

    def sweep(self) -> Iterable[Case]:
        for case in super().sweep():
            yield dataclasses.replace(case, operator="to_tensor_then_normalize")
            yield dataclasses.replace(case, explicit=True)

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        to_tensor, leaves = super().torch_forward(case, x)
        mean, std = torch_mean_and_std("float32")
        return lambda: to_tensor().sub_(mean).div_(std), leaves


RECORDS = [ToNormalizedTensor()]
