"""Arithmetic, functions of one value, where and add_n, under all their names."""

from __future__ import annotations

import itertools
import math
from typing import Any, Callable, Iterable, Iterator, Sequence

import numpy as np

from mxop._opinfo._accuracy import EPSILON, least_normal
from mxop._opinfo._case import Case
from mxop._opinfo._data import TOKENS
from mxop._opinfo._expected import Expected, total
from mxop._opinfo._record import Arguments, Array, Inputs, Results, Rng, Shape, Spec, Table
from mxop._opinfo._thin import Thin

# A result below the normal numbers may be flushed to zero.
FLUSHED = least_normal("float32") / EPSILON["float32"] / 3.5


def _sigmoid(x: Array) -> Array:
    return np.exp(-np.logaddexp(0, -x))


def _log_gamma(x: Array) -> Array:
    def of_number(number: float) -> float:
        return math.inf if number <= 0 and not number % 1 > 0 else math.lgamma(number)

    return np.vectorize(of_number, [float])(x)


def _digamma(x: Array) -> Array:
    """For x above -40, from the slope of log-gamma far to the right. Poles are stock's +inf."""
    far = x + 1000
    slope = np.log(far) - 1 / (2 * far) - 1 / (12 * far**2) - sum(1 / (x + k) for k in range(1000))
    return np.where((x <= 0) & (x % 1 == 0), np.inf, slope)


def _selu(x: Array, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Any:
    y, slope = FUNCTIONS["elu"](x, alpha)
    return y * scale, slope * scale


def _smooth_l1(x: Array, sigma: float) -> Any:
    is_far = abs(x) > sigma**-2
    y = np.where(is_far, abs(x) - 0.5 / sigma**2, (sigma * x) ** 2 / 2)
    return y, np.where(is_far, np.sign(x), sigma**2 * x)


def _whole_quotient(a: Array, b: Array) -> Array:
    """As in stock, the quotient is first rounded to float32."""
    return np.floor(np.float32(a / b))


# Each gives y, and its slope by each operand.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: (a + b, 1, 1),
    "sub": lambda a, b: (a - b, 1, -1),
    "mul": lambda a, b: (a * b, b, a),
    "div": lambda a, b: (a / b, 1 / b, -a / b / b),
    "power": lambda a, b: (a**b, b * a ** (b - 1), a**b * np.log(a)),
    "mod": lambda a, b: (np.where(b == 0, 0, np.mod(a, b)), 1, -_whole_quotient(a, b)),
    "maximum": lambda a, b: (np.maximum(a, b), a >= b, a < b),
    "minimum": lambda a, b: (np.minimum(a, b), a <= b, a > b),
    "negative": lambda x: (-x, -1),
    "abs": lambda x: (abs(x), np.sign(x)),
    "square": lambda x: (x * x, 2 * x),
    "reciprocal": lambda x: (1 / x, -1 / x / x),
    "sqrt": lambda x: (np.sqrt(x), 0.5 / np.sqrt(x)),
    "rsqrt": lambda x: (1 / np.sqrt(x), -0.5 / np.sqrt(x) / x),
    "exp": lambda x: (np.exp(x), np.exp(x)),
    "log": lambda x: (np.log(x), 1 / x),
    "log2": lambda x: (np.log2(x), 1 / x / np.log(2)),
    "log10": lambda x: (np.log10(x), 1 / x / np.log(10)),
    "log1p": lambda x: (np.log1p(x), 1 / (1 + x)),
    "expm1": lambda x: (np.expm1(x), np.exp(x)),
    "sign": lambda x: (1.0 * (x > 0) - (x < 0), 0),
    "sin": lambda x: (np.sin(x), np.cos(x)),
    "cos": lambda x: (np.cos(x), -np.sin(x)),
    "tan": lambda x: (np.tan(x), np.cos(x) ** -2),
    "arcsin": lambda x: (np.arcsin(x), (1 - x * x) ** -0.5),
    "arccos": lambda x: (np.arccos(x), -((1 - x * x) ** -0.5)),
    "arctan": lambda x: (np.arctan(x), 1 / (1 + x * x)),
    "sinh": lambda x: (np.sinh(x), np.cosh(x)),
    "cosh": lambda x: (np.cosh(x), np.sinh(x)),
    "arcsinh": lambda x: (np.arcsinh(x), 1 / np.hypot(x, 1)),
    "arccosh": lambda x: (np.arccosh(x), (x * x - 1) ** -0.5),
    "arctanh": lambda x: (np.arctanh(x), 1 / (1 - x * x)),
    "erf": lambda x: (np.vectorize(math.erf, [float])(x), 2 * np.exp(-x * x) / np.sqrt(np.pi)),
    "gammaln": lambda x: (_log_gamma(x), _digamma(x)),
    "smooth_l1": _smooth_l1,
    "elu": lambda x, b=0.25: (
        np.where(x > 0, x, b * np.expm1(x)),
        np.where(x > 0, 1, b * np.exp(x)),
    ),
    "selu": _selu,
    "relu": lambda x: (np.maximum(x, 0), x > 0),
    "sigmoid": lambda x: (_sigmoid(x), _sigmoid(x) * _sigmoid(-x)),
    "tanh": lambda x: (np.tanh(x), 1 - np.tanh(x) ** 2),
    "softrelu": lambda x: (np.logaddexp(0, x), _sigmoid(x)),
    "softsign": lambda x: (x / (1 + abs(x)), (1 + abs(x)) ** -2),
}
OF_POSITIVES = (
    "div",
    "mod",
    "power",
    "arccosh",
    "reciprocal",
    "sqrt",
    "rsqrt",
    "log",
    "log2",
    "log10",
    "log1p",
    "gammaln",
)
OF_FRACTIONS = "arcsin", "arccos", "arctanh"
OF_BOUNDED_SLOPES = (
    *("relu", "sigmoid", "tanh", "softrelu", "softsign", "gelu", "elu", "selu"),
    *("sin", "cos", "arctan", "arcsinh", "erf"),
)


def _whole_range(_: Rng) -> Array:
    sizes = np.concatenate([np.linspace(0, 16, 17_001), np.geomspace(1e-44, 3e38, 2000)])
    return np.concatenate([sizes, -sizes])


class Map(Thin):
    epsilons = 3.5  # which makes 4 with the output's rounding
    joins_chains = True

    def __init__(self, function: str, name: str, backward: str | None = None) -> None:
        super().__init__(name, backward, self.forms_for)
        self.function = function
        # Or their slopes overflow.
        self.needs_its_domain = function in ("expm1", "sinh", "cosh", "arccosh", "arctanh")

    def forms_for(self, shape: Shape) -> list[Arguments]:
        return [{}]

    def in_domain(self, x: Array) -> Array:
        bounded = np.fmod(x, 0.9375 if self.function in OF_FRACTIONS else 16)
        least = 0.125 + (self.function == "arccosh")
        return abs(bounded) + least if self.function in OF_POSITIVES else bounded


class Unary(Map):
    def formula(self, x: Array, dy: Array, act_type: str = "") -> Results:
        y, slope = FUNCTIONS[self.function](x)
        # These take the slope from y, or from a square, which has been rounded.
        scale = abs(dy * (1 if self.function in ("sigmoid", "tanh", "selu", "erf") else slope))
        scale *= 2 if self.function == "tan" else 1  # which squares the error of y
        return {"y": Expected(y, abs(y) + FLUSHED), "dx": Expected(dy * slope, scale + FLUSHED)}

    def unpromised(self, spec: Spec, part: str) -> Iterator[str]:
        if self.function == "exp" and spec.x.size > 10:
            yield "x"  # the slope is y, which may have overflowed

    def cases(self) -> Iterator[Spec]:
        is_bounded = self.function in OF_BOUNDED_SLOPES
        yield self.spec((3, 5, 7))
        yield self.spec(_whole_range, requests={} if is_bounded else {"x": "null"})
        if self.function not in ("relu", "gelu"):
            yield self.spec([-np.inf, np.inf, np.nan], requests={"x": "null"})

    def table(self) -> Iterable[Case]:
        if self.name in ("gelu", "sigmoid", "tanh"):
            yield self.row(TOKENS, against_torch=False)


class Activation(Unary):
    def __init__(self, act_type: str) -> None:
        super().__init__(act_type, "Activation", "_backward_Activation")
        self.name, self.required = f"activation_{act_type}", (("act_type", act_type),)


class Curve(Unary):
    def __init__(self, act_type: str) -> None:
        super().__init__(act_type, "LeakyReLU", "LeakyReLU backward")
        self.name, self.required = act_type, (("act_type", act_type),)
        self.agrees_with_stock = act_type != "selu"  # whose gradient is wrong below zero


class Gelu(Curve):
    def formula(self, x: Array, dy: Array, act_type: str = "") -> Results:
        near = np.clip(x, -40, 40).astype(float)  # beyond which the tails are zero in float64
        below = np.vectorize(math.erfc, [float])(-near / math.sqrt(2)) / 2
        y = np.maximum(x, -40) * below
        slope = below + near * np.exp(-(near**2) / 2) / math.sqrt(2 * math.pi)
        # In the left tail, one rounding of x changes the result x^2 times as much.
        scale = abs(y) * (1 + near.clip(-15, 0) ** 2 / 7) + FLUSHED
        return {"y": Expected(y, scale), "dx": Expected(dy * slope, abs(dy))}

    def cases(self) -> Iterator[Spec]:
        yield from super().cases()
        known = {"y": [0, np.inf, np.nan], "dx": [0, 1, np.nan]}
        yield self.spec([-np.inf, np.inf, np.nan], dy=[1, 1, 1], known=known)


class WithScalar(Map):
    shapes: Table = ((3, 5, 7),)

    def forms_for(self, shape: Shape) -> list[Arguments]:
        exponents = [2, 1.75, -1, 0.5, -0.5, 1, 3, -0.75]
        numbers = [1.75, -3] if "_power" not in self.name else exponents
        numbers = [1.75, 0.5] if "rpower" in self.name else numbers
        return [{"scalar": number, "is_int": False} for number in numbers]

    def formula(self, x: Array, dy: Array, scalar: float, is_int: bool) -> Results:
        is_reversed = self.name.replace("_npi", "").startswith("_r")
        a, b = (scalar, x) if is_reversed else (x, scalar)
        y, *slopes = FUNCTIONS[self.function](a, b)
        dx = dy * slopes[is_reversed]
        return {"y": Expected(y, abs(y)), "dx": Expected(dx, abs(dx))}


class DivSqrtDim(Thin):
    def formula(self, x: Array, dy: Array) -> Results:
        y, dx = (each / math.sqrt(x.shape[-1]) for each in (x, dy))
        return {"y": Expected(y, abs(y) + FLUSHED), "dx": Expected(dx, abs(dx) + FLUSHED)}


def summed_to(shape: Shape, terms: Array) -> Expected:
    """Each term is rounded to float32, where it may be denormal."""
    axes = tuple(np.flatnonzero(np.array(shape) == 1))
    sums = total(terms, abs(terms) + least_normal("float32"), axes)
    return Expected(*(part.reshape(shape) for part in sums))


class Binary(Map):
    """The other operand has the shape of x, but for 1 on the axes that a spec calls `summed`."""

    learned: Sequence[str] = ("x", "other")
    requested: Table = ({},)
    shapes: Table = ((33, 1031), (3, 5, 7, 9))

    def stock_function(self, api: Any) -> Any:
        function = super().stock_function(api)
        if self.name != "elemwise_add":
            return function
        # MXNet's graphs go wrong if one array is the gradient of two of their inputs.
        return lambda x, other, **named: function(api.identity(x), api.identity(other), **named)

    def forms_for(self, shape: Shape) -> list[Arguments]:
        if not self.name.startswith(("broadcast", "_npi")):
            return [{"summed": ()}]
        ranges = [range(*pair) for pair in itertools.combinations(range(len(shape) + 1), 2)]
        return [{"summed": tuple(axes)} for axes in [*ranges, (), range(0, len(shape), 2)]]

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        super().parameters(shape, dtype, arguments, rng)
        summed = arguments.pop("summed")
        other = [1 if axis in summed else extent for axis, extent in enumerate(shape)]
        return {"other": (rng.uniform(0.25, 2, other) * rng.choice([-1, 1], other), dtype)}

    def formula(self, x: Array, dy: Array, other: Array) -> Results:
        y, slope, other_slope = FUNCTIONS[self.function](x, other)
        dx, dother = dy * slope, summed_to(other.shape, dy * other_slope)
        # b - 1 is rounded, which counts log(a) times.
        gain = 1 + np.nan_to_num(abs(np.log(x)), posinf=0) if self.function == "power" else 1
        return {"y": Expected(y, abs(y)), "dx": Expected(dx, abs(dx) * gain), "dother": dother}

    def table(self) -> Iterable[Case]:
        if self.name == "broadcast_add":
            yield self.row(TOKENS, against_torch=False, summed=(0,))  # positions
        if self.name == "broadcast_mul":
            yield self.row((8, 128, 32, 32), against_torch=False, summed=(2, 3))  # channels' scales

    def sweep(self) -> Iterable[Case]:
        yield from super().sweep()
        if self.name == "broadcast_mul":
            yield self.row((100_000, 1, 3), against_torch=False)
            yield self.row((64, 2048, 1, 2), against_torch=False, summed=(2, 3))


class Where(Thin):
    joins_chains = True
    learned = ("x", "other")

    def stock_function(self, api: Any) -> Any:
        where = super().stock_function(api)
        return lambda x, other, condition, **named: where(condition, x, other, **named)

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        super().parameters(shape, dtype, arguments, rng)
        condition = rng.integers(-1, 2, shape[:1] if arguments.pop("by_rows", False) else shape)
        return {"other": (rng.normal(size=shape), dtype), "condition": (condition, dtype)}

    def formula(self, x: Array, dy: Array, other: Array, condition: Array) -> Results:
        holds = condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)) != 0
        results = {"y": (x, other), "dx": (dy, 0), "dother": (0, dy)}
        return {name: Expected(np.where(holds, *pair), 0) for name, pair in results.items()}


class WhereWithScalar(Thin):
    """x is the operand that is an array."""

    joins_chains = True
    agrees_with_stock = False  # whose gradient goes to the other elements
    shapes: Table = ((3, 5, 7),)

    def __init__(self, side: str) -> None:
        forms: list[Arguments] = [{"scalar": -1.5}, {"scalar": 0}]
        super().__init__(f"_npi_where_{side}", "_backward_np_where_lscalar", lambda _: forms)

    def stock_function(self, api: Any) -> Any:
        where = super().stock_function(api)
        return lambda x, condition, **named: where(condition, x, **named)

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        super().parameters(shape, dtype, arguments, rng)
        return {"condition": (rng.integers(-1, 2, shape[1:] or shape), dtype)}

    def formula(self, x: Array, dy: Array, condition: Array, scalar: float) -> Results:
        keeps = (condition != 0) == self.name.endswith("rscalar")
        return {"y": Expected(np.where(keeps, x, scalar), 0), "dx": Expected(dy * keeps, 0)}


class AddN(Thin):
    """Up to nine terms are added at once, and more in turns."""

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        super().parameters(shape, dtype, arguments, rng)
        others = range(1, arguments["num_args"])
        return {f"term{k}": (rng.normal(size=shape), dtype) for k in others}

    def formula(self, dy: Array, num_args: int, **terms: Array) -> Results:
        stack = np.stack(list(terms.values()))
        return {"y": Expected(stack.sum(0), abs(stack).sum(0)), "dx": Expected(dy, 0)}


def _records() -> Iterator[Thin]:
    # The function, and how the names of numpy mode and of the form with a scalar spell it.
    for function, numpy, scalar in [
        ("add", "add", "plus"),
        ("sub", "subtract", "minus"),
        ("mul", "multiply", "mul"),
        ("div", "true_divide", "div"),
        ("power", "power", "power"),
        ("mod", "mod", "mod"),
        ("maximum", None, "maximum"),
        ("minimum", None, "minimum"),
    ]:
        is_linear = function in ("add", "sub")
        name = (
            f"elemwise_{function}" if function in ("add", "sub", "mul", "div") else f"_{function}"
        )
        yield Binary(function, name, None if function == "add" else f"_backward_{function}")
        yield Binary(function, f"broadcast_{function}", f"_backward_broadcast_{function}")
        backward = None if is_linear else f"_backward_{function}_scalar"
        yield WithScalar(function, f"_{scalar}_scalar", backward)
        if numpy:
            yield Binary(function, f"_npi_{numpy}", f"_backward_npi_broadcast_{function}")
            yield WithScalar(function, f"_npi_{numpy}_scalar", backward)
    for name in "_rminus_scalar", "_npi_rsubtract_scalar":
        yield WithScalar("sub", name)
    for name in "_rdiv_scalar", "_npi_rtrue_divide_scalar":
        yield WithScalar("div", name, "_backward_rdiv_scalar")
    for name in "_rpower_scalar", "_npi_rpower_scalar":
        yield WithScalar("power", name, "_backward_rpower_scalar")
    yield WithScalar("smooth_l1", "smooth_l1", "_backward_smooth_l1")
    accumulation = Binary("add", "_grad_add")
    accumulation.learned, accumulation.requested = (), ()
    yield accumulation

    for function in "negative", "exp":
        yield from (Unary(function, prefix + function) for prefix in ("", "_npi_"))
    in_both_modes = (
        *("square", "reciprocal", "sqrt", "log", "log2", "log10", "log1p", "expm1", "sign"),
        *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh"),
        *("arcsinh", "arccosh", "arctanh"),
    )
    for function, other_names in {
        "abs": ["_npi_absolute"],
        **{name: [] for name in ("rsqrt", "softsign", "erf", "gammaln")},
        **{name: [f"_npi_{name}"] for name in in_both_modes},
        **{name: [f"_npx_{name}"] for name in ("relu", "sigmoid")},
    }.items():
        yield from (Unary(function, n, f"_backward_{function}") for n in [function, *other_names])
    yield from map(Activation, ["relu", "sigmoid", "tanh", "softrelu", "softsign"])
    yield from (Gelu("gelu"), Curve("elu"), Curve("selu"))
    yield Where("where", "_backward_where", lambda _: [{}, {"by_rows": True}])
    yield Where("_npi_where", "_backward_np_where")
    yield from map(WhereWithScalar, ["lscalar", "rscalar"])
    yield DivSqrtDim("_contrib_div_sqrt_dim", None)
    yield AddN("add_n", None, lambda _: [{"num_args": count} for count in (3, 9, 10, 20)])


RECORDS = list(_records())
