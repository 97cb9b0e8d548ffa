"""One forward and backward pass of an operator, as plain values. Needs no MXNet."""

from dataclasses import dataclass, field

import numpy as np

import reference
from accuracy import compute_dtype

GRADIENTS = {"x": "dx", "gamma": "dgamma", "beta": "dbeta"}
PARAMETER_LOWS = {"gamma": -2, "beta": -2, "moving_mean": -2, "moving_var": 0.5}
SAMPLE_NORMS = ["layer_norm", "instance_norm", "group_norm"]
TRANSPOSING = ["to_tensor", "to_normalized_tensor"]


@dataclass
class Spec:
    operator: str
    x: object  # a shape, values, or a function from a random generator to values
    dtype: str = "float32"
    dy: object = None  # values or such a function
    train: bool = True
    requests: dict = field(default_factory=dict)
    known: object = None  # y to three digits, worked out by hand
    arguments: dict = field(default_factory=dict)  # the operator's, and its parameters

    def __str__(self):
        data = self.x.__name__ if callable(self.x) else self.x
        words = [self.operator, data, self.dtype, *([] if self.train else ["inference"])]
        words += [f"{name}={value}" for name, value in {**self.arguments, **self.requests}.items()]
        return " ".join(str(word)[:32] for word in words)

    def values(self):
        """Returns the inputs and dy as (values, dtype), and the operator's arguments.

        What is not given is seeded and random.
        """
        rng, arguments = np.random.default_rng(1), dict(self.arguments)
        x = rng.normal(0.5, 2, self.x) if isinstance(self.x, tuple) else _made(self.x, rng)
        inputs = {"x": (x, self.dtype)}
        if self.operator == "batch_norm":
            channels = x.shape[arguments.get("axis", 1)]
            for name, low in PARAMETER_LOWS.items():
                values = arguments.pop(name, rng.uniform(low, 2, channels))
                inputs[name] = (np.asarray(values), compute_dtype(self.dtype))
            arguments.setdefault("fix_gamma", False)
        if self.operator in SAMPLE_NORMS:
            length = parameter_length(self.operator, x.shape, arguments)
            length = x.shape[1] if arguments.pop("per_channel", False) else length
            for name in "gamma", "beta":
                inputs[name] = (
                    np.asarray(arguments.pop(name, rng.uniform(-2, 2, length))),
                    self.dtype,
                )
        transposes = self.operator in TRANSPOSING
        shape = np.moveaxis(x, -1, -3).shape if transposes else x.shape
        dy = rng.normal(0.2, 1, shape) if self.dy is None else _made(self.dy, rng)
        return inputs, (dy, "float32" if transposes else self.dtype), arguments


def parameter_length(operator, shape, arguments):
    if operator == "group_norm":
        return arguments.get("num_groups", 1)
    return shape[arguments.get("axis", -1 if operator == "layer_norm" else 1)]


def _made(values, rng):
    return np.asarray(values(rng) if callable(values) else values)


def spec(operator, x, dtype="float32", dy=None, train=True, requests=None, known=None, **arguments):
    return Spec(operator, x, dtype, dy, train, requests or {}, known, arguments)


def expected_results(operator, inputs, dy, train, arguments):
    """Takes the exact values that the operator was given."""
    ignored = ("output_mean_var", "cudnn_off", "updates_in_backward")
    arguments = {name: value for name, value in arguments.items() if name not in ignored}
    if operator == "batch_norm":
        arguments["train"] = train
    with np.errstate(all="ignore"):
        return getattr(reference, operator)(dy=dy.astype(inputs["x"].dtype), **inputs, **arguments)


def after_request(request, before, change):
    if request == "null":
        return reference.Expected(before, 0)
    if request == "add":
        return reference.Expected(before + change.value, before + change.scale)
    return change


def may_use_cudnn(operator, arguments):
    off = arguments.get("cudnn_off") or arguments.get("use_global_stats")
    return operator == "batch_norm" and not off
