"""The optimizers' operators. x is the weight, and y the new one."""

from __future__ import annotations

import itertools
from typing import Any, Callable, Iterable, Iterator, Sequence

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
    "rmspropalex": {"gamma1": 0.75, "gamma2": 0.875, "epsilon": 2**-7},
    "adagrad": {"epsilon": 2**-7},
    "ftrl": {"lamda1": 0.5, "beta": 0.75},
    "ftml": {**ADAM, "t": 3},
    "lamb": {**ADAM, "bias_correction": True, "lower_bound": -1, "upper_bound": -1},
}
# A letter for each state, where a rule has other than one.
STATES = {"sgd": "", "rmspropalex": "vmd", "ftrl": "zn", "ftml": "dvz"}
STATES.update(dict.fromkeys(["adam", "adamw", "lamb"], "mv"))
# Those of each weight, besides or in the place of the usual lr and wd.
OWN_SETTINGS: dict[str, Arguments] = {
    "adamw": {"eta": (1, 0.5, 0.25)},
    "adagrad": {"wd": (0,)},
    "lamb": {"t": (1, 3, 900)},
}
OTHER_SHAPES = [(3, 5), (33,)]  # of the further weights in an operator that takes several


def _mean(old: Array, new: Array, size: Array, beta: float) -> Expected:
    return Expected(beta * old + (1 - beta) * new, abs(old) + size)


def _centered(w: Array, g: Expected, old: Any, lr: float, _: float, **own: float) -> list[Expected]:
    v = _mean(old[0], g.value**2, g.scale**2, own["gamma1"])
    m = _mean(old[1], g.value, g.scale, own["gamma1"])
    variance = v.value - m.value**2 + own["epsilon"]
    rate = lr / np.sqrt(variance)
    size = abs(old[2]) + rate * g.scale * (1 + (v.scale + m.scale**2) / variance)
    d = own["gamma2"] * old[2] - rate * g.value
    return [Expected(w + d, abs(w) + size), v, m, Expected(d, size)]


def _adagrad(w: Array, g: Expected, old: Any, lr: float, _: float, **own: float) -> list[Expected]:
    v = old[0] + g.value**2
    change = lr * g.value / np.sqrt(v + own["epsilon"])
    return [Expected(w - change, abs(w) + abs(change)), Expected(v, v)]


def _ftrl(w: Array, g: Expected, old: Any, lr: float, wd: float, **own: float) -> list[Expected]:
    n = old[1] + g.value**2
    z = old[0] + g.value - (np.sqrt(n) - np.sqrt(old[1])) * w / lr
    size, rate = abs(old[0]) + g.scale + np.sqrt(n) * abs(w) / lr, own["beta"] + np.sqrt(n)
    shrunk, rate = np.sign(z) * np.maximum(abs(z) - own["lamda1"], 0), 1 / (rate / lr + wd)
    return [Expected(-rate * shrunk, rate * size), Expected(z, size), Expected(n, n)]


def _ftml(w: Array, g: Expected, old: Any, lr: float, _: float, **own: float) -> list[Expected]:
    beta1, beta2, t = own["beta1"], own["beta2"], own["t"]
    v = _mean(old[1], g.value**2, g.scale**2, beta2)
    d = (1 - beta1**t) / lr * (np.sqrt(v.value / (1 - beta2**t)) + own["epsilon"])
    z = beta1 * old[2] + (1 - beta1) * g.value - (d - beta1 * old[0]) * w
    size = abs(old[2]) + g.scale + (d + old[0]) * abs(w)
    return [Expected(-z / d, size / d), Expected(d, d), v, Expected(z, size)]


def _lamb(w: Array, g: Expected, old: Any, lr: float, wd: float, **own: float) -> list[Expected]:
    beta1, beta2, t = own["beta1"], own["beta2"], own["t"] if own["bias_correction"] else np.inf
    m, v = _mean(old[0], g.value, g.scale, beta1), _mean(old[1], g.value**2, g.scale**2, beta2)
    rate = 1 / (1 - beta1**t) / (np.sqrt(v.value / (1 - beta2**t)) + own["epsilon"])
    u, norm = rate * m.value + wd * w, max(float(np.linalg.norm(w)), own["lower_bound"])
    norm = min(norm, own["upper_bound"]) if own["upper_bound"] >= 0 else norm
    lr *= norm / float(np.linalg.norm(u)) if norm and np.any(u) else 1
    return [Expected(w - lr * u, abs(w) + lr * (rate * m.scale + wd * abs(w))), m, v]


# Each gives the new w and the new states.
OTHER_RULES: dict[str, Callable[..., list[Expected]]] = {
    "rmspropalex": _centered,
    "adagrad": _adagrad,
    "ftrl": _ftrl,
    "ftml": _ftml,
    "lamb": _lamb,
}


def step(
    rule: str,
    w: Array,
    g: Array,
    m: Array = 0,
    v: Array = 0,
    third: Array = 0,
    *,
    lr: float,
    wd: float,
    eta: float = 1,
    rescale_grad: float = 1,
    clip_gradient: float = np.inf,
    in_place: bool = False,
    **settings: float,
) -> list[Expected]:
    """The new w, the scaled g, and the rule's new states, which are m, v and a third."""
    decay = wd * w
    g, size = rescale_grad * g, abs(rescale_grad * g)
    if rule in ("adam", "rmsprop", "rmspropalex", "ftml"):
        g, size = g + decay, size + abs(decay)
    g = np.clip(g, -clip_gradient, clip_gradient)
    if rule in OTHER_RULES:
        new, *states = OTHER_RULES[rule](w, Expected(g, size), (m, v, third), lr, wd, **settings)
        return [new, exact(g), *states]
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
        self.states = STATES.get(self.rule, "m")
        self.suffixes = ["", "1", "2"] if self.is_multi else [""]
        self.outputs = [f"y{suffix}" for suffix in self.suffixes]
        # Stock's AdamW refuses float64.
        unmixed = {"adamw": ["float32"], "lamb": ["float32", "float64"]}.get(self.rule, GPU_FLOATS)
        self.dtypes = ["float16"] if self.has_master else unmixed

        own = {"lr": (1 / 16, 1 / 8, 3 / 16), "wd": (1 / 16, 3 / 32, 1 / 8)}
        own.update(OWN_SETTINGS.get(self.rule, {}))
        # What the operator calls each of those, and clip_gradient.
        self.own_names = {key: f"{key}s" if self.is_multi else key for key in own}
        self.clip = "clip_grad" if self.rule == "ftml" else "clip_gradient"
        self.count_name = "num_tensors" if self.rule == "lamb" else "num_weights"
        arguments: Arguments = {self.count_name: 3} if self.is_multi else {}
        if self.rule == "lamb":
            self.own_names.update(lr="learning_rates", t="step_count")
        for key, values in own.items():
            arguments[self.own_names[key]] = values if self.is_multi else values[0]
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
                    rng.uniform(0.5, 1, own) * (0.5 if name == "m" and "v" in self.states else 1),
                    "float32" if self.has_master else dtype,
                )
        if self.rule == "adamw":
            inputs["rescale_grad"] = np.array([arguments.pop("rescale_grad")]), "float32"
        return inputs

    def formula(self, dy: Array, in_place: bool = False, **given: Any) -> Results:
        results = {}
        shared = [*SETTINGS[self.rule], "rescale_grad"]
        for k, suffix in enumerate(self.suffixes):
            settings = {key: given[key] for key in shared if key in given}
            settings["clip_gradient"] = given.get(self.clip, np.inf)
            for key, name in self.own_names.items():
                settings[key] = given[name][k] if self.is_multi else given[name]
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
        return {self.clip: [0.25, 64], "rescale_grad": [1, 0.5]}

    def cases(self) -> Iterator[Spec]:
        for dtype in self.dtypes:
            yield self.spec((2, 20_011), dtype)  # which is cut into segments, and shared
            yield self.spec((1,), dtype)
            yield self.spec((16,), dtype, **dict.fromkeys([self.clip], 0.25))
        if self.rule == "lamb":
            yield self.spec((40,), lower_bound=5, upper_bound=7, bias_correction=False)
            yield self.spec(np.zeros(5))

    def sweep(self) -> Iterable[Case]:
        yield self.row((1000, 2048), self.spec(()).dtype, train=False, against_torch=False)


class SparseAdaGrad(Update):
    """It takes only a row-sparse gradient, and works only in place."""

    takes_out = False
    blocked: Table = ()

    def stock_function(self, api: Any) -> Any:
        def in_place(x: Any, gradient: Any, history: Any, out: Any = None, **arguments: Any) -> Any:
            y = x.copy() if out is None else out
            return api.sparse.adagrad_update(
                y, gradient.tostype("row_sparse"), history, out=y, **arguments
            )

        return in_place


RECORDS = [
    Update(f"{prefix}{multi}{master}{rule}_update")
    for prefix, rule, multis, masters in [
        ("", "sgd", ["", "multi_"], ["", "mp_"]),
        ("", "sgd_mom", ["", "multi_"], ["", "mp_"]),
        ("", "nag_mom", [""], ["", "mp_"]),
        ("", "adam", [""], [""]),
        *(("", rule, [""], [""]) for rule in ("rmsprop", "rmspropalex", "ftrl", "ftml")),
        ("_", "lamb", ["multi_"], ["", "mp_"]),
        ("_", "adamw", ["", "multi_"], ["", "mp_"]),
    ]
    for multi, master in itertools.product(multis, masters)
]
RECORDS.append(SparseAdaGrad("_sparse_adagrad_update"))
