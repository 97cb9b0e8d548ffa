"""Runs one forward and backward pass of an operator, and compares everything with its record."""

import contextlib
from collections import Counter
from dataclasses import dataclass, field

import mxnet as mx
import numpy as np
import pytest

import mxop
from gluon_utils import clip_global_norm
from mxop._opinfo import RECORDS
from mxop._opinfo._accuracy import CUDNN_EPSILONS, LARGEST, assert_clipped
from mxop._opinfo._expected import after_request, clipped
from mxop._opinfo._record import Record, both_passes

from support import assert_close, dtype_name, from_mx, on_gpu, to_mx


@contextlib.contextmanager
def served():
    """Afterwards, the calls that mxop served meanwhile, by name."""
    before, counts = Counter(mxop.status()["ran"]), Counter()
    yield counts
    counts.update(Counter(mxop.status()["ran"]) - before)


@dataclass
class Case:
    record: Record
    inputs: dict  # NDArrays, in the operator's order
    dy: mx.nd.NDArray
    arguments: dict = field(default_factory=dict)
    train: bool = True
    explicit: bool = False

    @property
    def is_explicit(self):
        return (self.explicit or not self.record.stock) and self.record.has_explicit_name

    @property
    def counted(self):
        """What mxop.status() counts the two passes as."""
        return both_passes(f"mxop_{self.record.name}") if self.is_explicit else self.record.counted

    def function(self, api):
        if self.is_explicit:
            return getattr(api, f"mxop_{self.record.name}")
        return self.record.stock_function(api)

    def mode(self):
        return mx.np_shape(mx.is_np_shape() or self.record.needs_numpy_shapes)

    @contextlib.contextmanager
    def assert_served(self, requests=None):
        """Of the forward pass, and of the backward pass if any of `requests` asks for it."""
        with served() as counts:
            yield
        shapes = {name: array.shape for name, array in self.inputs.items()}
        requests = requests or dict.fromkeys(self.record.learned, "null")
        serves = self.record.serves(shapes, dtype_name(self.inputs["x"]), requests)
        has_run = True, set(requests.values()) - {"null"}
        chains = both_passes("fused chain") if self.record.joins_chains else ("fused layer", None)
        for name, chain, *conditions in zip(self.counted, chains, serves, has_run):
            if name and all(conditions):
                assert counts[name] or counts[chain], f"mxop did not serve {name}"

    def symbol(self):
        return self.function(mx.sym)(*map(mx.sym.var, self.inputs), **self.arguments)

    def call(self, x=None, out=None):
        """Returns the outputs. `out` is for the first."""
        given, *parameters = self.inputs.values()
        arguments, others = dict(self.arguments), self.record.visible_outputs[1:]
        if out is not None:
            shapes = [self.expected()[name].value.shape for name in others]
            arguments["out"] = [out, *(mx.nd.zeros(shape, dtype=out.dtype) for shape in shapes)]
        with self.mode(), mx.autograd.train_mode() if self.train else mx.autograd.predict_mode():
            return _listed(
                self.function(mx.nd)(given if x is None else x, *parameters, **arguments)
            )

    def heads(self):
        if self.record.heads == 1:
            return [self.dy]
        return [to_mx(part, dtype_name(self.dy)) for part in from_mx(self.dy)]

    def expected(self):
        values = {name: from_mx(array) for name, array in self.inputs.items()}
        dy, dtype = from_mx(self.dy), dtype_name(self.dy)
        arguments = {**self.arguments, "unbiased": True} if self.uses_cudnn() else self.arguments
        return self.record.expected(values, dy, self.train, arguments, dtype)

    def uses_cudnn(self):
        return on_gpu() and self.record.may_use_cudnn(self.arguments)

    def epsilons(self):
        return CUDNN_EPSILONS if self.uses_cudnn() else self.record.epsilons


def _listed(outputs):
    return list(outputs) if isinstance(outputs, (list, tuple)) else [outputs]


def case_of(given, explicit=False):
    if on_gpu() and not given.record.on_gpus:
        pytest.skip("it is for the CPU only")
    inputs, dy, arguments = given.values()
    arrays = {name: to_mx(*values) for name, values in inputs.items()}
    return Case(given.record, arrays, to_mx(*dy), arguments, given.train, explicit)


def make_case(operator, *arguments, explicit=False, **named):
    """Takes a record's name, and the arguments of its `spec`."""
    return case_of(RECORDS[operator].spec(*arguments, **named), explicit)


def _with_autograd(call):
    def run(case, gradients, requests):
        names = [name for name in gradients if requests[name] != "null"]
        mx.autograd.mark_variables(
            [case.inputs[name] for name in names],
            [gradients[name] for name in names],
            [requests[name] for name in names],
        )
        with mx.autograd.record(train_mode=case.train) if gradients else contextlib.nullcontext():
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


def front_ends_of(record):
    """The operators that have no gradient are the optimizers', which do not work as symbols."""
    return list(FRONT_ENDS) if record.learned else ["imperative"]


def _all_requests(case, requests):
    return {name: (requests or {}).get(name, "write") for name in case.record.learned}


def run(case, front_end="imperative", requests=None, gradients=None):
    """Returns every array that the pass may have written, by its name in the formula."""
    requests, gradients = _all_requests(case, requests), gradients or start_gradients(case)
    with case.mode():
        outputs = FRONT_ENDS[front_end](case, gradients, requests)
    results = dict(zip(case.record.outputs, outputs))
    results.update({f"d{name}": gradients[name] for name in requests})
    results.update({name: array for name, array in case.inputs.items() if name not in requests})
    return results


def start_gradients(case):
    rng, learned = (
        np.random.default_rng(2),
        {name: case.inputs[name] for name in case.record.learned},
    )
    return {name: to_mx(rng.uniform(1, 2, a.shape), dtype_name(a)) for name, a in learned.items()}


def check(case, front_end="imperative", requests=None, gradients=None, poisoned=False):
    """Also checks that mxop served the passes, and that they changed no other array.

    If the case is `poisoned` with NaN or infinity, either may stand for the other.
    """
    expected, requests = case.expected(), _all_requests(case, requests)
    if not (set(requests.values()) - {"null"} or case.uses_cudnn()):  # so moving statistics stay
        expected = {name: each for name, each in expected.items() if "moving" not in name}
    read_only = case.inputs.keys() - expected.keys() - {"gamma"}  # which fix_gamma overwrites
    inputs, dy = {name: from_mx(case.inputs[name]) for name in read_only}, from_mx(case.dy)
    gradients = gradients or start_gradients(case)
    for name, request in requests.items():
        before = from_mx(gradients[name]) if request != "write" else None
        expected[f"d{name}"] = after_request(request, before, expected[f"d{name}"])
    only_predicts = front_end == "bind" and set(requests.values()) == {"null"}
    is_stocks = only_predicts and not case.record.serves_inference_executors
    with contextlib.nullcontext() if is_stocks else case.assert_served(requests):
        results = run(case, front_end, requests, gradients)
    for name, array in results.items():
        if name not in inputs:
            assert_close(array, expected[name], name, case.epsilons(), poisoned)
    for name, values in inputs.items():
        np.testing.assert_array_equal(from_mx(case.inputs[name]), values, name)
    np.testing.assert_array_equal(from_mx(case.dy), dy)
    return results


def check_output(case, out, x=None, poisoned=False):
    """A forward pass into `out`, on another array with the values of x if that is given."""
    expected = case.expected()["y"]
    with case.assert_served():
        case.call(x, out)
    assert_close(out, expected, "y", case.epsilons(), poisoned)


def check_clip(arrays, max_norm):
    before = list(map(from_mx, arrays))
    expected = clipped(before, max_norm)
    if on_gpu() and expected[0] > LARGEST["float64"]:  # a limit that docs/operators.md states
        expected = clipped(before, np.inf)
    with served() as counts:
        norm = clip_global_norm(arrays, max_norm)
    assert counts["clip_global_norm"], "mxop did not serve clip_global_norm"
    assert_clipped(norm, map(from_mx, arrays), list(map(dtype_name, arrays)), *expected)
