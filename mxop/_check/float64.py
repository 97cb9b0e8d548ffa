"""A saved call in float64, whose results on stock's kernels stand for the truth."""

from __future__ import annotations

import copy
import json
from typing import Any, Callable

import mxnet as mx

from mxop._check.calls import Call

# The starts of the names of operators that stay in float32, between casts. The first would draw
# other numbers in float64, and stock has no float64 kernel for the second.
RANDOM = (
    "Dropout",
    *(f"_{kind}_{name}" for kind in ("random", "sample", "npi") for name in ("uniform", "normal")),
)
ONLY_FLOAT32 = (
    *("LRN", "CTCLoss", "Crop", "GridGenerator", "SoftmaxActivation"),
    *("_contrib_MultiBoxPrior", "_contrib_interleaved_matmul"),
)


def in_float64(original: Call) -> Call:
    call = copy.deepcopy(original)
    for node in call.nodes():
        attrs = node["attrs"]
        attrs.pop("__dtype__", None)
        for key in attrs.keys() & {"dtype", "out_dtype"}:
            if "float" in attrs[key] and not node["op"].startswith(RANDOM):
                attrs[key] = "float64"
        if node["op"] == "_contrib_SyncBatchNorm":
            node["op"] = "BatchNorm"
            attrs.pop("key", None), attrs.pop("ndev", None)
    first = call.graph["nodes"][0]
    if call.kind == "operator" and first["op"] == "InstanceNorm" and not call.outs:
        symbol = mx.sym.InstanceNorm(*map(mx.sym.var, call.names), **first["attrs"])
        call.kind, call.graph = "block", json.loads(symbol.tojson())
    if call.kind != "operator":
        _replace_nodes(call.graph["nodes"])
    return call


def _replace_nodes(nodes: list[dict[str, Any]]) -> None:
    """MXNet takes nodes in any order. So new ones are appended, and their last takes the place."""

    def add(op: str, *inputs: Any, **attrs: str) -> list[int]:
        nodes.append({"op": op, "name": f"float64_{len(nodes)}", "attrs": attrs, "inputs": inputs})
        return [len(nodes) - 1, 0, 0]

    for index, node in enumerate(list(nodes)):
        op, inputs, attrs = node["op"], node["inputs"], node.get("attrs", {})
        if op == "InstanceNorm":
            _instance_norm(add, attrs.get("eps", "1e-3"), *inputs)
        elif op.startswith(RANDOM + ONLY_FLOAT32):
            rounded = [add("Cast", each, dtype="float32") for each in inputs]
            add("Cast", add(op, *rounded, **attrs), dtype="float64")
        else:
            continue
        nodes[index] = {**nodes.pop(), "name": node["name"]}


def _instance_norm(add: Callable[..., Any], eps: str, x: Any, gamma: Any, beta: Any) -> None:
    """Stock's has no float64 either, and on a large picture its sums lose two or three digits."""

    def mean(rows: Any) -> Any:
        return add("mean", rows, axis="2", keepdims="True")

    rows = add("Reshape", x, shape="(0, 0, -1)")
    centred = add("broadcast_sub", rows, mean(rows))
    variance = add("_plus_scalar", mean(add("square", centred)), scalar=eps)
    y = add("broadcast_div", centred, add("sqrt", variance))
    for op, factors in ("broadcast_mul", gamma), ("broadcast_add", beta):
        y = add(op, y, add("Reshape", factors, shape="(-1, 1)"))
    add("reshape_like", y, x)
