from __future__ import annotations

import itertools
from typing import Any, Iterable, Iterator

import numpy as np

from mxop._opinfo._accuracy import EPSILON, GPU_FLOATS, LARGEST, compute_dtype, least_normal
from mxop._opinfo._case import Case
from mxop._opinfo._data import HUGE_ROWS, flag_spellings, scaled_at
from mxop._opinfo._expected import Expected
from mxop._opinfo._record import (
    Arguments,
    Array,
    Forward,
    Results,
    Shape,
    Spec,
    Table,
    both_passes,
)
from mxop._opinfo.reduction._reduction import Reduction, axes_of, reduced_shape


class Norm(Reduction):
    stock = "norm"
    counted = both_passes("norm")
    checked_arguments = (("axis", 1),)
    samples: Table = (((3, 70), {"axis": 1}), ((3, 5, 4, 2), {"axis": (0, 2), "ord": 1}))
    threaded: Table = (((500_003,), {}), ((9, 50, 7, 30), {"axis": (0, 2)}))
    blocked: Table = ({"axis": 1},)
    spellings: Table = (
        ("axis", 2, ["2", " 2", np.int64(2), -2, (2,), [2], "(2L,)"]),
        ("axis", (1, 3), [[1, 3], (3, 1), (-1, 1), "( 1,3, )"]),
        ("axis", None, [(), "None"]),
        ("ord", 1, ["1", np.int8(1)]),
        *flag_spellings("keepdims"),
    )
    unclear: Table = (("axis", "last", "expect Shape"), ("ord", "fro", "expect int"))
    bad_calls: Table = (
        ({}, {"axis": 4}, "axis 4 is out of range"),
        ({}, {"axis": (1, -3)}, "axis must not name an axis twice"),
        ({}, {"ord": 3}, "ord must be 1 or 2, but is 3"),
    )

    def formula(
        self,
        x: Array,
        dy: Array,
        y_dtype: str,
        axis: Any = None,
        ord: int = 2,
        keepdims: bool = False,
        out_dtype: Any = None,
    ) -> Results:
        axes = axes_of(axis, x.ndim)
        y = (abs(x) ** ord).sum(axes, keepdims=True) ** (1 / ord)
        head = dy.reshape(y.shape)
        dx = np.where(y == 0, 0, head * (x / y)) if ord == 2 else head * (1.0 * (x > 0) - (x < 0))
        y = y.reshape(dy.shape)
        # out_dtype does not widen the arithmetic.
        arithmetic = "float64" if x.dtype == np.longdouble else "float32"
        coarser = max(1, EPSILON[arithmetic] / EPSILON[compute_dtype(y_dtype)])
        return {"y": Expected(y, y * coarser), "dx": Expected(dx, abs(dx))}

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        shape = reduced_shape(shape, arguments.get("axis"), arguments.get("keepdims"))
        return shape, arguments.get("out_dtype") or dtype

    def choices(self, shape: Shape) -> dict[str, Any]:
        choices = super().choices(shape)
        choices["axis"].append(None)
        return {**choices, "ord": [2, 1], "out_dtype": [None, None, None, *GPU_FLOATS]}

    def unpromised(self, spec: Spec, part: str) -> Iterator[str]:
        arithmetic = compute_dtype(spec.dtype)
        is_rounded = spec.dy.dtype == "float64" != arithmetic
        if (
            is_rounded
            and not least_normal(arithmetic) * 1e6 < spec.dy.size < LARGEST[arithmetic] / 10
        ):
            yield "x"

    def make_ordinary(self, spec: Spec) -> None:
        spec.arguments["out_dtype"] = None  # which needs MXNET_SAFE_ACCUMULATION in stock

    def huge(self, length: int) -> tuple[Shape, Arguments, Array] | None:
        return (3, -1), {"axis": 1, "out_dtype": "float32"}, HUGE_ROWS * length**0.5

    def cases(self) -> Iterator[Spec]:
        for order in 1, 2:
            yield from self.shared_cases(ord=order)
            yield self.spec([0, 0], ord=order, known={"y": [0], "dx": [0, 0]})
            yield self.spec(scaled_at((9, 40), slice(0, 9, 2), 0), axis=1, ord=order)
        for dtype, out_dtype in itertools.permutations(GPU_FLOATS, 2):
            yield self.spec((600, 5), dtype, axis=1, out_dtype=out_dtype)
        yield self.spec(np.ones(4096), "float16", known=[64])
        yield self.spec(np.ones(4096), "float16", ord=1, known=[4096])
        yield self.spec([3e38, 3e38], ord=1, out_dtype="float64", known=[6e38])
        for dtype, size in (
            ("float32", 1e-40),
            ("float32", 6e37),
            ("float64", 1e-310),
            ("float64", 3e307),
        ):
            known = {"y": [5 * size], "dx": [0.6, 0.8]}
            yield self.spec([3 * size, 4 * size], dtype, dy=[1], known=known)
        # The gradient is right even where the norm does not fit.
        yield self.spec([48e3, 64e3], "float16", dy=[1], known={"y": [np.inf], "dx": [0.6, 0.8]})

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        import torch

        return lambda: torch.linalg.vector_norm(x, dim=case.arguments["axis"]), [x]


class NumpyNorm(Norm):
    """Numpy mode's linalg.norm of vectors. tests/ops/test_reductions.py has its other forms."""

    stock = "numpy.linalg.norm"
    counted = both_passes("_npi_norm")
    has_explicit_name = on_gpus = takes_out = False
    needs_numpy_shapes = True
    required: Table = (("axis", 0), ("keepdims", True))
    samples: Table = Norm.samples[:1]
    threaded: Table = Norm.threaded[:1]
    spellings: Table = ()
    unclear: Table = ()
    bad_calls: Table = ()

    def choices(self, shape: Shape) -> dict[str, Any]:
        return {"axis": range(-len(shape), len(shape)), "ord": [2, 1]}

    def make_ordinary(self, spec: Spec) -> None:
        pass

    def huge(self, length: int) -> None:
        return None

    def cases(self) -> Iterator[Spec]:
        for dtype, order in itertools.product(GPU_FLOATS, [1, 2]):
            yield self.spec((3, 5, 21), dtype, axis=1, ord=order)
        yield self.spec(np.ones(4096), "float16", known=[64])

    def table(self) -> Iterable[Case]:
        return ()

    def sweep(self) -> Iterable[Case]:
        yield self.row((4096, 1024), axis=1)


RECORDS = [Norm(), NumpyNorm("numpy_norm")]
