"""Runs one forward and backward pass of an operator, and compares everything with the reference."""

from dataclasses import dataclass, field

import mxnet as mx
import numpy as np

import reference
from support import assert_close, compute_dtype, dtype_name, from_mx, to_mx

STOCK_NAMES = {
    "l2_normalization": "L2Normalization",
    "batch_norm": "BatchNorm",
    "normalize": "image.normalize",
    "to_tensor": "image.to_tensor",
}
GRADIENTS = {"x": "dx", "gamma": "dgamma", "beta": "dbeta"}


@dataclass
class Case:
    operator: str
    inputs: dict  # NDArrays, in the operator's order
    dy: mx.nd.NDArray
    arguments: dict = field(default_factory=dict)
    train: bool = True
    explicit: bool = False

    def function(self, api):
        name = f"mxop_{self.operator}" if self.explicit else STOCK_NAMES[self.operator]
        for part in name.split("."):
            api = getattr(api, part)
        return api

    def symbol(self):
        return self.function(mx.sym)(*map(mx.sym.var, self.inputs), **self.arguments)

    def expected(self):
        values = {name: from_mx(array) for name, array in self.inputs.items()}
        ignored = ("output_mean_var", "cudnn_off")
        arguments = {name: value for name, value in self.arguments.items() if name not in ignored}
        if self.operator == "batch_norm":
            arguments["train"] = self.train
        dy = from_mx(self.dy).astype(values["x"].dtype)
        with np.errstate(all="ignore"):
            return getattr(reference, self.operator)(dy=dy, **values, **arguments)


def make_case(operator, x, dtype="float32", dy=None, train=True, explicit=False, **arguments):
    """Fills in what is not given with seeded random values. x is values, or a shape."""
    rng = np.random.default_rng(1)
    x = rng.normal(0.5, 2, x) if isinstance(x, tuple) else np.asarray(x)
    inputs = {"x": to_mx(x, dtype)}
    if operator == "batch_norm":
        channels = x.shape[arguments.get("axis", 1)]
        for name, low in ("gamma", -2), ("beta", -2), ("moving_mean", -2), ("moving_var", 0.5):
            values = arguments.pop(name, rng.uniform(low, 2, channels))
            inputs[name] = to_mx(values, compute_dtype(dtype))
        arguments.setdefault("fix_gamma", False)
    if operator == "to_tensor":
        x, dtype = np.moveaxis(x, -1, -3), "float32"
    dy = to_mx(rng.normal(0.2, 1, x.shape) if dy is None else dy, dtype)
    return Case(operator, inputs, dy, arguments, train, explicit)


def _with_autograd(call):
    def run(case, gradients, requests):
        names = [name for name in gradients if requests[name] != "null"]
        mx.autograd.mark_variables(
            [case.inputs[name] for name in names],
            [gradients[name] for name in names],
            [requests[name] for name in names],
        )
        with mx.autograd.record(train_mode=case.train):
            outputs = call(case)
        outputs = list(outputs) if isinstance(outputs, (list, tuple)) else [outputs]
        if names:
            outputs[0].backward(case.dy, train_mode=case.train)
        return outputs

    return run


def _cached(*flags):
    def call(case):
        symbol = case.symbol()
        cached = mx.nd.CachedOp(symbol, [(flag, True) for flag in flags])
        return cached(*(case.inputs[name] for name in symbol.list_inputs()))

    return _with_autograd(call)


def _bind(case, gradients, requests):
    states = {name: array for name, array in case.inputs.items() if name not in gradients}
    arguments = {name: case.inputs[name] for name in gradients}
    executor = case.symbol().bind(mx.cpu(), arguments, gradients, requests, states)
    outputs = executor.forward(is_train=case.train)
    if set(requests.values()) != {"null"}:
        executor.backward([case.dy, *map(mx.nd.zeros_like, outputs[1:])], is_train=case.train)
    return outputs


# CachedOp is what a hybridized block runs.
FRONT_ENDS = {
    "imperative": _with_autograd(
        lambda case: case.function(mx.nd)(*case.inputs.values(), **case.arguments)
    ),
    "bind": _bind,
    "hybrid": _cached(),
    "static": _cached("static_alloc", "static_shape"),
}


def run(case, front_end="imperative", requests=None, gradients=None):
    """Returns every array that the pass may have written, by its name in the reference."""
    names = [name for name in GRADIENTS if name in case.inputs]
    requests = {name: (requests or {}).get(name, "write") for name in names}
    gradients = gradients or start_gradients(case)
    outputs = FRONT_ENDS[front_end](case, gradients, requests)
    results = dict(zip(("y", "mean", "invstd"), outputs))
    results.update({GRADIENTS[name]: gradients[name] for name in names})
    results.update({name: array for name, array in case.inputs.items() if name not in names})
    return results


def start_gradients(case):
    rng = np.random.default_rng(2)
    return {
        name: to_mx(rng.uniform(1, 2, array.shape), dtype_name(array))
        for name, array in case.inputs.items()
        if name in GRADIENTS
    }


def check(case, front_end="imperative", requests=None, gradients=None):
    expected = case.expected()
    x, dy = from_mx(case.inputs["x"]), from_mx(case.dy)
    gradients = gradients or start_gradients(case)
    for name, request in (requests or {}).items():
        before, change = from_mx(gradients[name]), expected[GRADIENTS[name]]
        if request == "null":
            expected[GRADIENTS[name]] = reference.Expected(before, 0)
        elif request == "add":
            total = reference.Expected(before + change.value, before + change.scale)
            expected[GRADIENTS[name]] = total
    results = run(case, front_end, requests, gradients)
    for name, array in results.items():
        assert_close(array, expected[name], name)
    np.testing.assert_array_equal(from_mx(case.inputs["x"]), x)
    np.testing.assert_array_equal(from_mx(case.dy), dy)
    return results
