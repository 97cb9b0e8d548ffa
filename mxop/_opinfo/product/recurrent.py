"""RNN. The reference has only a forward pass, and its gradients are taken from that."""

from __future__ import annotations

from typing import Any, Iterable, Iterator, Sequence

import numpy as np

from mxop._opinfo._case import Case
from mxop._opinfo._expected import Expected
from mxop._opinfo._record import Arguments, Array, Forward, Inputs, Results, Rng, Shape, Spec, Table
from mxop._opinfo._thin import Thin
from mxop._opinfo.product._tape import Node, concatenate

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}


def parameter_shapes(inputs: int, **given: Any) -> Iterator[Shape]:
    """The weights of each layer and direction, and then their biases."""
    units, sides = given["state_size"], 1 + given["bidirectional"]
    gates, width = GATES[given["mode"]] * units, given.get("projection_size") or units
    for index in range(given["num_layers"] * sides):
        yield from [(gates, inputs if index < sides else sides * width), (gates, width)]
        yield from [(width, units)] * bool(given.get("projection_size"))
    yield from [(gates,)] * (2 * given["num_layers"] * sides)


def _step(from_x: Node, from_h: Node, h: Node, c: Node, **given: Any) -> tuple[Node, Node]:
    mode = given["mode"]
    a, b = (each.split(GATES[mode]) for each in (from_x, from_h))
    if mode == "gru":
        reset, update = ((a[k] + b[k]).sigmoid() for k in (0, 1))
        return (update * -1 + 1) * (a[2] + reset * b[2]).tanh() + update * h, c
    gates = [first + second for first, second in zip(a, b)]
    if mode != "lstm":
        return gates[0].tanh() if mode == "rnn_tanh" else gates[0].clip(0, np.inf), c
    c = gates[1].sigmoid() * c + gates[0].sigmoid() * gates[2].tanh()
    c = c.clip(given.get("lstm_state_clip_min", -np.inf), given.get("lstm_state_clip_max", np.inf))
    return gates[3].sigmoid() * c.tanh(), c


def run_layers(
    x: Node,
    parameters: Node,
    state: Node,
    cell: Node,
    lengths: Array = None,
    masks: Sequence[Array] = (),
    **given: Any,
) -> list[Node]:
    """y, and the last states and cells. `masks` multiply the outputs of the first layers."""
    (steps, batch, inputs), sides = x.value.shape, 1 + given["bidirectional"]
    shapes = list(parameter_shapes(inputs, **given))
    ends = np.cumsum([0, *map(np.prod, shapes)])
    parts = [parameters[a:b].reshape(shape) for a, b, shape in zip(ends, ends[1:], shapes)]
    weights, biases = (iter([p for p in parts if p.value.ndim == rank]) for rank in (2, 1))
    is_going = (np.arange(steps)[:, None] < (steps if lengths is None else lengths))[..., None]
    is_going = np.broadcast_to(is_going, (steps, batch, 1))
    x, states, cells = x.where(is_going, 0), [], []
    for layer in range(given["num_layers"]):
        outputs = []
        for side in range(sides):
            h, c, ys = state[layer * sides + side], cell[layer * sides + side], {}
            from_x, recurrent = x.dense(next(weights), next(biases)), (next(weights), next(biases))
            projection = next(weights) if given.get("projection_size") else None
            for t in range(steps)[:: -1 if side else 1]:
                y, new = _step(from_x[t], h.dense(*recurrent), h, c, **given)
                y = y.dense(projection) if projection else y
                h, c = y.where(is_going[t], h), new.where(is_going[t], c)
                ys[t] = y.where(is_going[t], 0)[None]
            outputs.append(concatenate([ys[t] for t in range(steps)], 0))
            states.append(h[None])
            cells.append(c[None])
        x = concatenate(outputs, 2) * (masks[layer] if layer < len(masks) else 1)
    return [x, concatenate(states, 0), concatenate(cells, 0)]


class Recurrent(Thin):
    """Its last states are not outputs here. test_recurrent.py has them, and dropout."""

    is_thin = False
    dtypes: Sequence[str] = ("float32", "float64")
    epsilons = 64  # of the largest value in a result, since errors pass from step to step
    ranks = (3, 3)
    threaded: Table = (((3, 20, 40), {"state_size": 150}),)
    shapes: Table = ((1, 1, 1), (5, 7, 19))
    checked_shape = (4, 3, 16)
    finite_step = 1e-7
    family = "layers"
    detail = "{state_size} units"

    def __init__(self, mode: str) -> None:
        self.mode = mode
        super().__init__("RNN", "RNN backward", self._forms)
        self.name = mode
        self.learned: Sequence[str] = ("x", "parameters", "state", "cell")[: 3 + (mode == "lstm")]

    def _forms(self, _: Shape) -> list[Arguments]:
        forms: list[Arguments] = [
            {},
            {"num_layers": 3, "state_size": 16},
            {"bidirectional": True, "num_layers": 2, "state_size": 5},
            {"bidirectional": True, "num_layers": 2, "use_sequence_length": True},
        ]
        if self.mode == "lstm":
            forms += [{**form, "projection_size": 3} for form in forms[2:]]
            forms.append({"lstm_state_clip_min": -0.25, "lstm_state_clip_max": 0.5})
        plain = {"mode": self.mode, "state_size": 19, "num_layers": 1, "bidirectional": False}
        return [{**plain, **form} for form in forms]

    def stock_function(self, api: Any) -> Any:
        names = ["data", "parameters", "state", "state_cell"][: len(self.learned)]
        return lambda *inputs, **arguments: api.RNN(
            **dict(zip([*names, "sequence_length"], inputs)), **arguments
        )

    def usable(self, shape: Shape) -> Shape:
        return min(max(shape[0], 1), 6), min(max(shape[1], 1), 15), min(max(shape[2], 1), 400)

    def in_domain(self, x: Array) -> Array:
        return np.fmod(x, 4)

    def unpromised(self, spec: Spec, part: str) -> Iterable[str]:
        """A saturated gate's slope comes from its rounded output, as in stock."""
        return self.learned if spec.x.size > 2 else ()

    def make_ordinary(self, spec: Spec) -> None:
        """Stock gets only these right, and only in float32."""
        spec.dtype, spec.train = "float32", True
        spec.arguments["form"] %= 3

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        super().parameters(shape, dtype, arguments, rng)
        shapes = parameter_shapes(shape[2], **arguments)
        weights = [rng.normal(0, each[-1] ** -0.5 / 2, each).ravel() for each in shapes]
        count, units = (
            arguments["num_layers"] * (1 + arguments["bidirectional"]),
            arguments["state_size"],
        )
        widths = arguments.get("projection_size") or units, units
        states = (rng.normal(size=(count, shape[1], width)) / 2 for width in widths)
        inputs = dict(zip(self.learned[1:], [np.concatenate(weights), *states]))
        if arguments.get("use_sequence_length"):
            inputs["lengths"] = (shape[0] - np.arange(shape[1])) % (shape[0] + 1)
        return {name: (values, dtype) for name, values in inputs.items()}

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        own = self.own_arguments(shape, arguments)
        width = own.get("projection_size") or own["state_size"]
        return (*shape[:2], width * (1 + own["bidirectional"])), dtype

    def formula(self, dy: Array, **given: Any) -> Results:
        nodes = {name: Node(given.pop(name)) for name in self.learned}
        y, _, _ = run_layers(**{"cell": nodes["state"], **nodes, **given})
        y.backward(dy)
        results = {"y": y.value, **{f"d{name}": node.gradient for name, node in nodes.items()}}
        least = {name: 1 if name == "y" else abs(dy).max() / 4 for name in results}
        return {k: Expected(each, max(abs(each).max(), least[k])) for k, each in results.items()}

    def table(self) -> Iterable[Case]:
        if GATES[self.mode] > 1:
            for batch, units in (20, 200), (1, 40), (64, 40), (1, 600), (64, 600):
                yield self.row((35, batch, units), state_size=units)

    def sweep(self) -> Iterable[Case]:
        yield self.row((35, 8, 100), state_size=100)

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        import torch

        kind, _, activation = self.mode.partition("_")
        extra = {"nonlinearity": activation} if activation else {}
        layer = getattr(torch.nn, kind.upper())(x.shape[2], case.arguments["state_size"], **extra)
        return lambda: layer(x)[0], [x, *layer.parameters()]


RECORDS = list(map(Recurrent, GATES))
