"""Runs one forward and backward pass of an operator, and compares everything with the reference."""

from dataclasses import dataclass, field

import mxnet as mx
import numpy as np

from gluon_utils import clip_global_norm

import reference
from accuracy import ARITHMETIC_EPSILONS, CUDNN_EPSILONS, LARGEST, assert_clipped
from specs import GRADIENTS, OPERATORS, after_request, expected_results, record_of, spec
from support import assert_close, dtype_name, from_mx, on_gpu, to_mx

STOCK_NAMES = {name: record_of(name).stock or f"mxop_{name}" for name in OPERATORS}


@dataclass
class Case:
    operator: str
    inputs: dict  # NDArrays, in the operator's order
    dy: mx.nd.NDArray
    arguments: dict = field(default_factory=dict)
    train: bool = True
    explicit: bool = False

    @property
    def record(self):
        return record_of(self.operator)

    def function(self, api):
        explicit = self.explicit or (on_gpu() and self.record.stock_serves_gpus)
        if explicit or not self.record.stock:
            return getattr(api, f"mxop_{self.operator}")
        return self.record.stock_function(api)

    def symbol(self):
        return self.function(mx.sym)(*map(mx.sym.var, self.inputs), **self.arguments)

    def call(self, x=None, out=None):
        """Returns the outputs. `out` is for the first."""
        given, *parameters = self.inputs.values()
        if out is not None and self.record.heads > 1:
            out = [out, *map(mx.nd.zeros_like, self.heads()[1:])]
        with mx.autograd.train_mode() if self.train else mx.autograd.predict_mode():
            x = given if x is None else x
            return _listed(self.function(mx.nd)(x, *parameters, out=out, **self.arguments))

    def heads(self):
        if self.record.heads == 1:
            return [self.dy]
        return [to_mx(part, dtype_name(self.dy)) for part in from_mx(self.dy)]

    def expected(self):
        values = {name: from_mx(array) for name, array in self.inputs.items()}
        dy, dtype = from_mx(self.dy), dtype_name(self.dy)
        arguments = {**self.arguments, "unbiased": True} if self.uses_cudnn() else self.arguments
        return expected_results(self.operator, values, dy, self.train, arguments, dtype)

    def uses_cudnn(self):
        return on_gpu() and self.record.may_use_cudnn(self.arguments)

    def epsilons(self):
        return CUDNN_EPSILONS if self.uses_cudnn() else ARITHMETIC_EPSILONS


def _listed(outputs):
    return list(outputs) if isinstance(outputs, (list, tuple)) else [outputs]


def case_of(given, explicit=False):
    inputs, dy, arguments = given.values()
    arrays = {name: to_mx(*values) for name, values in inputs.items()}
    return Case(given.operator, arrays, to_mx(*dy), arguments, given.train, explicit)


def make_case(*arguments, explicit=False, **named):
    """Takes the arguments of specs.spec."""
    return case_of(spec(*arguments, **named), explicit)


def _with_autograd(call):
    def run(case, gradients, requests):
        names = [name for name in gradients if requests[name] != "null"]
        mx.autograd.mark_variables(
            [case.inputs[name] for name in names],
            [gradients[name] for name in names],
            [requests[name] for name in names],
        )
        with mx.autograd.record(train_mode=case.train):
            outputs = _listed(call(case))
        if names:
            mx.autograd.backward(outputs[: case.record.heads], case.heads(), train_mode=case.train)
        return outputs

    return run


def _cached(*flags):
    def call(case):
        symbol = case.symbol()
        cached = mx.nd.CachedOp(symbol, [(flag, True) for flag in flags])
        return cached(*(case.inputs[name] for name in symbol.list_inputs()))

    return _with_autograd(call)


def _bind(case, gradients, requests):
    symbol = case.symbol()
    states = {name: case.inputs[name] for name in symbol.list_auxiliary_states()}
    arguments = {name: case.inputs[name] for name in symbol.list_arguments()}
    executor = symbol.bind(mx.current_context(), arguments, gradients, requests, states)
    outputs = executor.forward(is_train=case.train)
    if set(requests.values()) != {"null"}:
        others = map(mx.nd.zeros_like, outputs[case.record.heads :])
        executor.backward([*case.heads(), *others], is_train=case.train)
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
    results = dict(zip(case.record.outputs, outputs))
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


def check(case, front_end="imperative", requests=None, gradients=None, poisoned=False):
    """If the case is `poisoned` with NaN or infinity, either may stand for the other."""
    expected = case.expected()
    has_backward = any(
        (requests or {}).get(name) != "null" for name in GRADIENTS.keys() & case.inputs
    )
    if not (has_backward or case.uses_cudnn()):  # so the moving statistics stay
        expected = {name: each for name, each in expected.items() if "moving" not in name}
    read_only = case.inputs.keys() - expected.keys() - {"gamma"}  # which fix_gamma overwrites
    inputs, dy = {name: from_mx(case.inputs[name]) for name in read_only}, from_mx(case.dy)
    gradients = gradients or start_gradients(case)
    for name, request in (requests or {}).items():
        gradient = GRADIENTS[name]
        expected[gradient] = after_request(request, from_mx(gradients[name]), expected[gradient])
    results = run(case, front_end, requests, gradients)
    for name, array in results.items():
        if name not in inputs:
            assert_close(array, expected[name], name, case.epsilons(), poisoned)
    for name, values in inputs.items():
        np.testing.assert_array_equal(from_mx(case.inputs[name]), values, name)
    np.testing.assert_array_equal(from_mx(case.dy), dy)
    return results


def check_clip(arrays, max_norm):
    before = list(map(from_mx, arrays))
    expected = reference.clip_global_norm(before, max_norm)
    if on_gpu() and expected[0] > LARGEST["float64"]:  # a limit that docs/reference.md states
        expected = reference.clip_global_norm(before, np.inf)
    norm = clip_global_norm(arrays, max_norm)
    assert_clipped(norm, map(from_mx, arrays), list(map(dtype_name, arrays)), *expected)
