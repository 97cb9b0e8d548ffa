"""Lets MXNet's ONNX export take the explicit operators."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from mxnet.onnx.mx2onnx._export_onnx import MXNetGraph
from mxnet.onnx.mx2onnx._op_translations._op_translations_opset12 import create_tensor, get_inputs

from mxop._operators import FUSED_NAME, STOCK_NAMES


def install() -> None:
    """The registry has a table per opset, and is empty if onnx is not installed."""
    for converters in MXNetGraph.registry_.values():
        converters.update(
            {ours: converters[stock] for ours, stock in STOCK_NAMES.items() if stock in converters}
        )
        converters[FUSED_NAME] = _to_normalized_tensor
        converters["mxop_moments"] = _moments


def _to_normalized_tensor(node: dict[str, Any], **context: Any) -> tuple[list[Any], tuple[Any]]:
    from onnx import TensorProto
    from onnx.helper import make_node

    name, (image,), arguments = get_inputs(node, context)
    for argument, default in ("mean", "0"), ("std", "1"):
        numbers = re.findall(r"[^\s,()\[\]fF]+", arguments.get(argument, default))
        in_pixels = [255 * float(number) for number in numbers]
        create_tensor(in_pixels, f"{name}_{argument}", context["initializer"], dtype="float32")
    nodes = [
        make_node("Cast", [image], [f"{name}_float"], to=TensorProto.FLOAT),
        make_node("Sub", [f"{name}_float", f"{name}_mean"], [f"{name}_centered"]),
        make_node("Div", [f"{name}_centered", f"{name}_std"], [f"{name}_scaled"]),
        # Transpose would need the rank, which the exporter does not pass on.
        make_node("Einsum", [f"{name}_scaled"], [name], equation="...hwc->...chw", name=name),
    ]
    return nodes, (np.dtype("float32"),)


def _moments(node: dict[str, Any], **context: Any) -> list[Any]:
    """Stock has no converter to borrow. The exporter takes name0 and name1 for the outputs."""
    from onnx.helper import make_node

    name, (x,), arguments = get_inputs(node, context)
    axes = [int(axis) for axis in re.findall(r"-?\d+", arguments["axes"])]
    keepdims = int(arguments.get("keepdims", "0").strip().lower() in ("1", "true"))
    create_tensor([1], f"{name}_one", context["initializer"])
    nodes = [
        make_node("ReduceMean", [x], [f"{name}_center"], axes=axes, keepdims=1),
        make_node("Sub", [x, f"{name}_center"], [f"{name}_centered"]),
        make_node("Mul", [f"{name}_centered"] * 2, [f"{name}_squares"]),
    ]
    for index, terms in enumerate([x, f"{name}_squares"]):
        mean = f"{name}_mean{index}"
        nodes.append(make_node("ReduceMean", [terms], [mean], axes=axes, keepdims=keepdims))
        # Where ONNX gives a scalar, MXNet gives the shape (1,).
        nodes.append(make_node("Expand", [mean, f"{name}_one"], [f"{name}{index}"]))
    return nodes
