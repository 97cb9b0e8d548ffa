"""dot, gemm2, matmul, tensordot and einsum, each as np.einsum."""

from __future__ import annotations

import string
from typing import Any, Callable, Iterable, Sequence

import numpy as np

from mxop._opinfo._case import Case
from mxop._opinfo._record import Arguments, Array, Inputs, Rng, Shape, Spec, Table, both_passes
from mxop._opinfo.product.products import Products

# The lengths of the axes that x does not have.
LENGTHS = {"p": 19, "q": 2, "r": 33, "s": 1}


class Dot(Products):
    """Each form is its subscripts, in which x is "abc", and the arguments that mean those."""

    learned: Sequence[str] = ("x", "other")
    threaded: Table = (((30, 70, 90), {}),)
    shapes: Table = ((1, 1, 1), (50, 1, 4), (3, 210, 17), (2, 16, 300))
    requested: Table = ({},)

    def __init__(self, name: str, forms: dict[str, Arguments]) -> None:
        listed = [{"means": subscripts, **arguments} for subscripts, arguments in forms.items()]
        super().__init__(name, both_passes(name)[1], lambda _: listed)

    def stock_function(self, api: Any) -> Callable[..., Any]:
        function = api.linalg.gemm2 if "gemm2" in self.name else super().stock_function(api)
        return lambda x, other, means, **arguments: function(x, other, **arguments)

    def make_ordinary(self, spec: Spec) -> None:
        if self.name == "_npi_matmul":  # whose gradient is wrong where both operands broadcast
            spec.arguments["form"] %= 3

    def _shapes(self, shape: Shape, arguments: Arguments) -> list[Shape]:
        """Of the other operand, and of the result."""
        lengths = {**LENGTHS, **dict(zip(string.ascii_lowercase, shape))}
        _, *rest = self.own_arguments(shape, arguments)["means"].replace("->", ",").split(",")
        return [tuple(lengths[letter] for letter in each) for each in rest]

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        other, _ = self._shapes(shape, arguments)
        super().parameters(shape, dtype, arguments, rng)
        return {"other": (rng.normal(size=other), dtype)}

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        return self._shapes(shape, arguments)[1], dtype

    def passes_of(self, x: Array, dy: Array, other: Array, means: str, **given: Any) -> Any:
        a, b, y = means.replace("->", ",").split(",")

        def product(subscripts: str, *factors: Array) -> Array:
            return np.einsum(subscripts, *factors, optimize=True) * given.get("alpha", 1)

        # The ones give a gradient the axes that only its input has.
        return {
            "y": product(means, x, other),
            "dx": product(f"{y},{b},{a}->{a}", dy, other, np.ones_like(x)),
            "dother": product(f"{y},{a},{b}->{b}", dy, x, np.ones_like(other)),
        }

    def sweep(self) -> Iterable[Case]:
        yield self.row((32, 128, 64), against_torch=False)


def _summing(a: Shape, b: Shape) -> Arguments:
    return {"a_axes_summed": a, "b_axes_summed": b}


RECORDS = [
    Dot(
        "dot",
        {
            "abc,cp->abp": {},
            "abc,c->ab": {},
            "abc,aqp->bcqp": {"transpose_a": True},
            "abc,qrc->abqr": {"transpose_b": True},
        },
    ),
    Dot(
        "_linalg_gemm2",
        {
            "abc,acp->abp": {},
            "abc,arb->acr": {"transpose_a": True, "transpose_b": True, "alpha": 0.5},
            "abc,cbp->abp": {"axis": 0},
        },
    ),
    Dot("_np_dot", {"abc,cp->abp": {}, "abc,c->ab": {}, "abc,qcp->abqp": {}}),
    Dot(
        "_npi_matmul",
        {"abc,acp->abp": {}, "abc,cr->abr": {}, "abc,c->ab": {}, "abc,qscp->qabp": {}},
    ),
    Dot(
        "_npi_tensordot",
        {"abc,pca->bp": _summing((0, -1), (2, 1)), "abc,qbr->acqr": _summing((1,), (1,))},
    ),
    Dot("_npi_tensordot_int_axes", {"abc,bcp->ap": {"axes": 2}, "abc,q->abcq": {"axes": 0}}),
    Dot(
        "_npi_einsum",
        {
            means: {"subscripts": written or means}
            for means, written in [
                ("abc,pbc->bap", ""),
                ("abc,abc->b", ""),
                ("abc,qcr->ra", ""),
                ("abc,acp->abp", "...ij, ...jk"),
            ]
        },
    ),
]
