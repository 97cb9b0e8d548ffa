"""The optimizers' operators. x is the weight, and y the new one."""

from __future__ import annotations

import itertools
from typing import Any, Iterable, Iterator, Sequence

import numpy as np

from mxop._opinfo._accuracy import GPU_FLOATS
from mxop._opinfo._case import Case
from mxop._opinfo._expected import Expected, exact
from mxop._opinfo._record import (
    Arguments,
    Array,
    Inputs,
    Record,
    Results,
    Rng,
    Shape,
    Spec,
    Table,
)

# The settings of each rule besides those that all have. These are exact in float32, in which stock
# holds them.
ADAM = {"beta1": 0.75, "beta2": 0.9375, "epsilon": 2**-7}
SETTINGS: dict[str, Arguments] = {
    "sgd": {},
    "sgd_mom": {"momentum": 0.875},
    "nag_mom": {"momentum": 0.875},
    "adam": ADAM,
    "adamw": ADAM,
    "rmsprop": {"gamma1": 0.75, "epsilon": 2**-7},
}
OTHER_SHAPES = [(3, 5), (33,)]  # of the further weights in an operator that takes several


def step(
    rule: str,
    w: Array,
    g: Array,
    m: Array = 0,
    v: Array = 0,
    *,
    lr: float,
    wd: float,
    eta: float = 1,
    rescale_grad: float = 1,
    clip_gradient: float = np.inf,
    in_place: bool = False,
    **settings: float,
) -> list[Expected]:
    """The new w, the scaled g, and the new m and v, if the rule has them."""
    decay = wd * w
    g, size = rescale_grad * g, abs(rescale_grad * g)
    if rule in ("adam", "rmsprop"):
        g, size = g + decay, size + abs(decay)
    g = np.clip(g, -clip_gradient, clip_gradient)
    if rule == "rmsprop":  # whose one state is a mean of squares
        squares = Expected(settings["gamma1"] * m + (1 - settings["gamma1"]) * g**2, m + size**2)
        rate = lr / np.sqrt(squares.value + settings["epsilon"])
        return [Expected(w - rate * g, abs(w) + rate * size), exact(g), squares]
    if rule in ("adam", "adamw"):
        beta1, beta2 = settings["beta1"], settings["beta2"]
        mean = Expected(beta1 * m + (1 - beta1) * g, abs(m) + size)
        variance = Expected(beta2 * v + (1 - beta2) * g**2, v + (1 - beta2) * size**2)
        rate = lr / (np.sqrt(variance.value) + settings["epsilon"])
        change = rate * mean.value if rule == "adam" else eta * (rate * mean.value + decay)
        return [Expected(w - change, abs(w) + rate * mean.scale), exact(g), mean, variance]
    momentum, change = settings.get("momentum", 0), lr * (g + decay)
    velocity = Expected(momentum * m - change, abs(m) + lr * (size + abs(decay)))
    total_change = momentum * velocity.value - change if rule == "nag_mom" else velocity.value
    new = Expected(w + total_change, abs(w) + velocity.scale)
    if rule == "nag_mom" and in_place:  # stock's momentum then decays by the new weight
        velocity = Expected(momentum * m - lr * (g + wd * new.value), velocity.scale)
    return [new, exact(g)] if rule == "sgd" else [new, exact(g), velocity]


class Update(Record):
    """The further weights, and their other arrays, have a number after their names."""

    learned = ()
    is_thin = True
    samples: Table = (((3, 4, 21), {}),)
    threaded: Table = (((2, 20_011), {}),)
    takes_any_data = False  # like stock's, the rules are worked out in the weights' own range
    # A gradient that has to be reordered is not left scaled, in stock either.
    blocked: Table = ({"rescale_grad": 1},)
    checked_shape = (2, 3, 64)
    family = "updates"

    def __init__(self, name: str) -> None:
        super().__init__(name.lstrip("_"))
        self.stock, self.counted = "_internal." * name.startswith("_") + name, (name, None)
        self.is_multi, self.has_master = "multi" in name, "mp_" in name
        self.rule = max((rule for rule in SETTINGS if rule in name), key=len)
        self.states = {"sgd": "", "adam": "mv", "adamw": "mv"}.get(self.rule, "m")
        self.suffixes = ["", "1", "2"] if self.is_multi else [""]
        self.outputs = [f"y{suffix}" for suffix in self.suffixes]
        # Stock's AdamW refuses float64.
        unmixed = ["float32"] if self.rule == "adamw" else GPU_FLOATS
        self.dtypes = ["float16"] if self.has_master else unmixed

        own = {"lr": (1 / 16, 1 / 8, 3 / 16), "wd": (1 / 16, 3 / 32, 1 / 8), "eta": (1, 0.5, 0.25)}
        self.own_names = list(own)[: 3 if self.rule == "adamw" else 2]
        arguments: Arguments = {key: own[key][0] for key in self.own_names}
        if self.is_multi:
            arguments = {"num_weights": 3, **{f"{key}s": own[key] for key in self.own_names}}
        self.required = list({**arguments, **SETTINGS[self.rule], "rescale_grad": 0.5}.items())

    @property
    def visible_outputs(self) -> Sequence[str]:
        return self.outputs

    def stock_function(self, api: Any) -> Any:
        function = super().stock_function(api)

        def with_outputs(*inputs: Any, out: Any = None, **arguments: Any) -> Any:
            """MXNet cannot work out the shapes of several."""
            if out is None:
                weights = inputs[:: len(inputs) // len(self.outputs)][: len(self.outputs)]
                out = list(map(api.zeros_like, weights))
            return function(*inputs, out=out, **arguments)

        return with_outputs if self.is_multi else function

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        inputs = {}
        for suffix, own in zip(self.suffixes, [shape, *OTHER_SHAPES]):
            for name in ["x", "gradient"][not suffix :]:
                inputs[name + suffix] = rng.normal(size=own), dtype
            for name in [*self.states, *["master"] * self.has_master]:
                inputs[name + suffix] = (
                    rng.uniform(0.5, 1, own),
                    "float32" if self.has_master else dtype,
                )
        if self.rule == "adamw":
            inputs["rescale_grad"] = np.array([arguments.pop("rescale_grad")]), "float32"
        return inputs

    def formula(self, dy: Array, in_place: bool = False, **given: Any) -> Results:
        results = {}
        shared = [*SETTINGS[self.rule], "rescale_grad", "clip_gradient"]
        for k, suffix in enumerate(self.suffixes):
            settings = {key: given[key] for key in shared if key in given}
            for key in self.own_names:
                settings[key] = given[f"{key}s"][k] if self.is_multi else given[key]
            names = ["master" if self.has_master else "x", "gradient", *self.states]
            arrays = [given[name + suffix] for name in names]
            new = dict(
                zip(
                    names,
                    step(self.rule, *arrays, in_place=in_place or self.has_master, **settings),
                )
            )
            new["y"] = new[names[0]]
            new.pop("x", None)
            if self.name != "adamw_update":  # which leaves the scaled gradient in its input
                del new["gradient"]
            results.update({name + suffix: each for name, each in new.items()})
        return results

    def choices(self, shape: Shape) -> dict[str, Any]:
        return {"clip_gradient": [0.25, 64], "rescale_grad": [1, 0.5]}

    def cases(self) -> Iterator[Spec]:
        for dtype in self.dtypes:
            yield self.spec((2, 20_011), dtype)  # which is cut into segments, and shared
            yield self.spec((1,), dtype)
            yield self.spec((16,), dtype, clip_gradient=0.25)

    def sweep(self) -> Iterable[Case]:
        yield self.row((1000, 2048), self.spec(()).dtype, train=False, against_torch=False)


RECORDS = [
    Update(f"{prefix}{multi}{master}{rule}_update")
    for prefix, rule, multis, masters in [
        ("", "sgd", ["", "multi_"], ["", "mp_"]),
        ("", "sgd_mom", ["", "multi_"], ["", "mp_"]),
        ("", "nag_mom", [""], ["", "mp_"]),
        ("", "adam", [""], [""]),
        ("", "rmsprop", [""], [""]),
        ("_", "adamw", ["", "multi_"], ["", "mp_"]),
    ]
    for multi, master in itertools.product(multis, masters)
]
