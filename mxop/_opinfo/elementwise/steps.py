"""Rounding, comparisons and casts, whose results are exact."""

from __future__ import annotations

from typing import Any, Callable, Iterator, Sequence

import numpy as np

from mxop._opinfo._expected import Expected
from mxop._opinfo._record import Arguments, Array, Inputs, Results, Rng, Shape, Spec, Table
from mxop._opinfo._thin import Thin

ROUNDINGS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in ("floor", "ceil", "trunc")},
    "fix": np.trunc,
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "rint": lambda x: np.ceil(x - 0.5),  # halves go down
}
# By their names in numpy.
COMPARISONS = "equal", "not_equal", "greater", "greater_equal", "less", "less_equal"


class Step(Thin):
    """It has no gradient. `other` is None, "scalar" or "array"."""

    learned: Sequence[str] = ()
    joins_chains = True
    shapes: Table = ((3, 5, 7),)

    def __init__(self, name: str, function: Callable[..., Array], other: str | None = None) -> None:
        form = {"scalar": 0.5, "is_int": False} if other == "scalar" else {}
        super().__init__(name, None, lambda _: [form])
        self.function, self.other = function, other
        self.gives_booleans = bool(other) and name.startswith("_np")

    @property
    def takes_out(self) -> bool:
        return not self.gives_booleans

    def in_domain(self, x: Array) -> Array:
        """Quarters, so that there are ties."""
        return np.round(np.fmod(x, 16) * 4) / 4

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        return shape, "bool" if self.gives_booleans else dtype

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        super().parameters(shape, dtype, arguments, rng)
        broadcasts = self.name.startswith(("broadcast", "_np"))
        other = rng.integers(-2, 3, (1, *shape[1:]) if broadcasts else shape) / 2
        return {"other": (other, dtype)} if self.other == "array" else {}

    def formula(self, x: Array, dy: Array, **given: Any) -> Results:
        others = [given[name] for name in ("other", "scalar") if name in given]
        return {"y": Expected(self.function(x, *others).astype(float), 0)}

    def cases(self) -> Iterator[Spec]:
        yield from super().cases()
        yield self.spec([-np.inf, np.inf, np.nan, 0.49999997, -0.49999997, 2**23 + 1, -3e38])


class Mask(Thin):
    """np.where between two numbers."""

    learned: Sequence[str] = ()
    in_domain = Step.in_domain

    def stock_function(self, api: Any) -> Any:
        where = super().stock_function(api)
        return lambda x, numbers, **named: where(x, x=numbers[0], y=numbers[1], **named)

    def formula(self, x: Array, dy: Array, numbers: Any) -> Results:
        return {"y": Expected(np.where(x, *numbers), 0)}


class Cast(Thin):
    """Every pair of dtypes is compared with stock's in a test of its own."""

    shapes: Table = ((3, 5, 7), (6, 34, 402))
    takes_out = False

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        return shape, self.own_arguments(shape, arguments)["dtype"]

    def stock_function(self, api: Any) -> Any:
        return api.Cast

    def serves(self, shapes: Any, dtype: str, requests: Any) -> tuple[bool, bool]:
        return 0 not in shapes["x"], 0 not in shapes["x"] and requests["x"] != "add"

    def formula(self, x: Array, dy: Array, dtype: str) -> Results:
        return {"y": Expected(x, 0), "dx": Expected(dy, 0)}


def _records() -> Iterator[Thin]:
    for name, function in ROUNDINGS.items():
        yield from (
            Step(each, function) for each in [name, f"_npi_{name}"][: 1 + (name != "round")]
        )
    for name in COMPARISONS:
        function, classic = getattr(np, name), name.replace("less", "lesser")
        for each in f"_{classic}", f"broadcast_{classic}", f"_npi_{name}":
            yield Step(each, function, "array")
        for each in f"_{classic}_scalar", f"_npi_{name}_scalar":
            yield Step(each, function, "scalar")
    for name in "logical_and", "logical_or":
        yield Step(f"broadcast_{name}", getattr(np, name), "array")
    yield Step("logical_not", np.logical_not)
    yield Mask("_npi_where_scalar2", None, lambda _: [{"numbers": (0.5, -100)}])
    yield Cast("Cast", "_backward_cast", lambda _: [{"dtype": "float64"}])


RECORDS = list(_records())
