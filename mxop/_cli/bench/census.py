"""Tables of single calls, each written as a program would in MXNet and in PyTorch."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import numpy as np

from mxop._opinfo._case import Case

IMAGES, MATRIX, SCORES, SEQUENCES = (8, 64, 56, 56), (2048, 512), (64, 32000), (128, 32, 256)


class Indices(NamedTuple):
    """An input of random integers from `least` up to `end`."""

    shape: tuple[int, ...]
    end: int
    least: int = 0


class Row(NamedTuple):
    """Each function takes its library, and then the inputs: shapes of random floats, or Indices.

    A name that ends in + is timed with the gradients of the floats. "np." means numpy mode.
    """

    name: str
    inputs: list[Any]
    mxnet: Callable[..., Any]
    torch: Callable[..., Any] | None
    prepare: Callable[[Any], Any] | None = None  # changes the floats' values, or their dtype


def alike(name: str, inputs: list[Any], function: Callable[..., Any]) -> Row:
    """A row that is written in the same way in both libraries."""
    return Row(name, inputs, function, function)


class Census:
    """Gives a module of `families` its members."""

    def __init__(self, family: str, table: list[Row], sweep: list[Row]) -> None:
        self.rows: dict[str, Row] = {}
        self.table, self.sweep = (
            [self._case(family, row) for row in rows] for rows in (table, sweep)
        )

    def _case(self, family: str, row: Row) -> Case:
        first = row.inputs[0]
        shape = first.shape if isinstance(first, Indices) else first
        case = Case(row.name, shape, against_torch=bool(row.torch), family=family)
        self.rows[case.label] = row
        return case

    def _values(self, case: Case) -> list[Any]:
        rng, row = np.random.default_rng(0), self.rows[case.label]
        return [
            rng.integers(each.least, each.end, each.shape)
            if isinstance(each, Indices)
            else (row.prepare or np.asarray)(rng.standard_normal(each, np.float32))
            for each in row.inputs
        ]

    def mxnet_step(self, case: Case) -> Callable[[], object]:
        import mxnet as mx

        row, values, is_numpy = self.rows[case.label], self._values(case), "np." in case.operator
        mx.npx.set_np(is_numpy, is_numpy)
        # MXNet's programs keep their indices in float32.
        dtypes = ["float32" if each.dtype == np.int64 else each.dtype for each in values]
        array = (mx.np if is_numpy else mx.nd).array
        inputs = [array(each, dtype=dtype) for each, dtype in zip(values, dtypes)]
        if not row.name.endswith("+"):
            return lambda: row.mxnet(mx, *inputs)
        for given, each in zip(inputs, values):
            if each.dtype == np.float32:
                given.attach_grad()

        def forward() -> Any:
            with mx.autograd.record():
                return row.mxnet(mx, *inputs)

        dy = forward().detach() + 1
        return lambda: forward().backward(dy)

    def torch_step(self, case: Case) -> Callable[[], object]:
        import torch

        function, inputs = self.rows[case.label].torch, list(map(torch.tensor, self._values(case)))
        assert function
        if not case.operator.endswith("+"):
            return lambda: function(torch, *inputs)
        leaves = [each.requires_grad_() for each in inputs if each.is_floating_point()]
        dy = function(torch, *inputs).detach() + 1
        return lambda: torch.autograd.grad(function(torch, *inputs), leaves, dy)
