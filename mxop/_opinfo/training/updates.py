"""The optimizers' operators. x is the weight, and y the new one."""

from __future__ import annotations

import itertools
from typing import Any, Iterable, Iterator, Sequence

import numpy as np

from mxop._opinfo._accuracy import GPU_FLOATS
from mxop._opinfo._case import Case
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
from mxop._opinfo.training._rules import step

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
            if self.rule == "lamb":  # of the weight, even if it has a master
                settings["norm"] = np.linalg.norm(given["x" + suffix])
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
        clipping: Arguments = {self.clip: 0.25}
        for dtype in self.dtypes:
            yield self.spec((2, 20_011), dtype)  # which is cut into segments, and shared
            yield self.spec((1,), dtype)
            yield self.spec((16,), dtype, **clipping)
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
