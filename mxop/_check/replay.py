"""Runs a saved call again, on whichever kernels this process has."""

from __future__ import annotations

import json
from typing import Any, Callable, Dict

import mxnet as mx
import numpy as np

from mxop._check.calls import Call
from mxop._patches.functions import handle_of

Arrays = Dict[str, Any]
Step = Callable[[], Arrays]


def results(call: Call, arrays: Arrays, seed: int = 0) -> Arrays:
    """Its outputs, its gradients, and the inputs as it leaves them, each by a name for the user."""
    step = prepare(call, arrays)
    mx.random.seed(seed)
    found = step()
    mx.nd.waitall()
    return found


def prepare(call: Call, arrays: Arrays) -> Step:
    inputs = [
        _laid_out(arrays[f"input {k}"], f"input {k}" in call.blocked)
        for k in range(len(call.names))
    ]
    goes_back = call.backward_trains is not None
    gradients = {
        name: mx.nd.zeros(array.shape, dtype=array.dtype, stype=stype)
        for name, array, stype in zip(call.names, inputs, call.gradients)
        if stype
    }
    heads = {int(name[5:]): array for name, array in arrays.items() if name.startswith("head ")}
    run = (_in_executor if call.kind == "executor" else _with_autograd)(
        call, inputs, gradients, heads
    )

    def step() -> Arrays:
        return {
            **{f"output {k}": output for k, output in enumerate(run())},
            **{f"the gradient of {name}": array for name, array in gradients.items() if goes_back},
            **{f"the state {name}": array for name, array in zip(call.names, inputs)},
        }

    return step


def _laid_out(array: Any, is_blocked: bool) -> Any:
    """A copy. A convolution that multiplies by one makes it blocked, as the program's was."""
    if not is_blocked or array.ndim != 4 or array.dtype != np.float32:
        return array.copy()
    channels = array.shape[1]
    ones = mx.nd.ones((channels, 1, 1, 1))
    return mx.nd.Convolution(
        array, ones, kernel=(1, 1), num_filter=channels, num_group=channels, no_bias=True
    )


def _in_executor(
    call: Call, inputs: list[Any], gradients: Arrays, heads: dict[int, Any]
) -> Callable[[], Any]:
    symbol, arrays = mx.sym.load_json(json.dumps(call.graph)), dict(zip(call.names, inputs))
    arguments = [arrays[name] for name in symbol.list_arguments()]
    states = [arrays[name] for name in symbol.list_auxiliary_states()]
    requests = dict.fromkeys(gradients, "write")
    executor = symbol.bind(mx.cpu(), arguments, gradients or None, requests, states)

    def run() -> Any:
        outputs = executor.forward(call.is_training)
        if call.backward_trains is not None:
            executor.backward([heads[k] for k in sorted(heads)] or None, call.backward_trains)
        return outputs

    return run


def _with_autograd(
    call: Call, inputs: list[Any], gradients: Arrays, heads: dict[int, Any]
) -> Callable[[], Any]:
    for name, array in zip(call.names, inputs):
        if name in gradients:
            mx.autograd.mark_variables(array, gradients[name])
    forward = _block(call, inputs) if call.kind == "block" else _operator(call, inputs)
    scope = mx.autograd.record if call.is_recording else mx.autograd.pause

    def run() -> Any:
        with scope(call.is_training):
            outputs = forward()
        outputs = outputs if isinstance(outputs, list) else [outputs]
        if call.backward_trains is not None:
            mx.autograd.backward(
                [outputs[k] for k in heads], list(heads.values()), train_mode=call.backward_trains
            )
        return outputs

    return run


def _block(call: Call, inputs: list[Any]) -> Callable[[], Any]:
    graph = mx.nd.CachedOp(mx.sym.load_json(json.dumps(call.graph)), call.flags)
    if call.constants and hasattr(graph, "constants"):
        graph.constants = set(call.constants)
    return lambda: graph(*inputs)


def _operator(call: Call, inputs: list[Any]) -> Callable[[], Any]:
    (node,) = call.nodes()
    handle = handle_of(node["op"])
    keys, values = list(node["attrs"]), list(node["attrs"].values())
    out = [inputs[k] for k in call.outs] or None
    invoke = mx.nd.register._imperative_invoke
    return lambda: invoke(handle.value, inputs[: call.operands], keys, values, out, False, False)
