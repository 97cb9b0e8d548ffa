"""Runs one forward and backward pass of an operator, and compares everything with the reference."""

from dataclasses import dataclass, field

import mxnet as mx
import numpy as np

from gluon_utils import clip_global_norm

import reference
from accuracy import ARITHMETIC_EPSILONS, CUDNN_EPSILONS, LARGEST, assert_clipped
from specs import GRADIENTS, after_request, expected_results, may_use_cudnn, spec
from support import assert_close, dtype_name, from_mx, on_gpu, to_mx

STOCK_NAMES = {
    "l2_normalization": "L2Normalization",
    "batch_norm": "BatchNorm",
    "layer_norm": "LayerNorm",
    "instance_norm": "InstanceNorm",
    "group_norm": "GroupNorm",
    "normalize": "image.normalize",
    "to_tensor": "image.to_tensor",
    "to_normalized_tensor": "mxop_to_normalized_tensor",  # stock has none
}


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
        return expected_results(self.operator, values, from_mx(self.dy), self.train, self.arguments)

    def epsilons(self):
        cudnn = on_gpu() and may_use_cudnn(self.operator, self.arguments)
        return CUDNN_EPSILONS if cudnn else ARITHMETIC_EPSILONS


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
    executor = case.symbol().bind(mx.current_context(), arguments, gradients, requests, states)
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
    results = dict(
        zip(("y", "mean", "invstd" if case.operator == "batch_norm" else "std"), outputs)
    )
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
    x, dy = from_mx(case.inputs["x"]), from_mx(case.dy)
    gradients = gradients or start_gradients(case)
    for name, request in (requests or {}).items():
        gradient = GRADIENTS[name]
        expected[gradient] = after_request(request, from_mx(gradients[name]), expected[gradient])
    results = run(case, front_end, requests, gradients)
    for name, array in results.items():
        assert_close(array, expected[name], name, case.epsilons(), poisoned)
    np.testing.assert_array_equal(from_mx(case.inputs["x"]), x)
    np.testing.assert_array_equal(from_mx(case.dy), dy)
    return results


def check_clip(arrays, max_norm):
    before = list(map(from_mx, arrays))
    expected = reference.clip_global_norm(before, max_norm)
    if on_gpu() and expected[0] > LARGEST["float64"]:  # a limit that docs/reference.md states
        expected = reference.clip_global_norm(before, np.inf)
    norm = clip_global_norm(arrays, max_norm)
    assert_clipped(norm, map(from_mx, arrays), list(map(dtype_name, arrays)), *expected)
