"""Rewrites a symbol so that a normalization and what follows it are one operator.

The operators are those of src/mxnet/fused_norms.cc. The library carries this source and runs it as
it loads, so it cannot import mxop.
"""

from __future__ import annotations

import collections
import json
from typing import Any, Callable, Iterable, NamedTuple

import mxnet as mx

SYNC = "_contrib_SyncBatchNorm"
NORMS = {name: name for name in ("BatchNorm", "InstanceNorm", "GroupNorm")}
NORMS.update({SYNC: "BatchNorm"})
BROADCASTING_ADDITIONS = ("broadcast_add", "_npi_add")
# Their output's layout does not depend on that of their data.
CHOOSE_THEIR_LAYOUT = ("Convolution", "Deconvolution", "FullyConnected")


class Chain(NamedTuple):
    """The indices of the nodes that become one."""

    norm: int
    addition: int | None
    activation: int


class Graph:
    """One symbol, and the chains in it that may be fused."""

    def __init__(self, symbol: Any, is_replaced: Callable[[str], bool]) -> None:
        self._symbol, self._is_replaced = symbol, is_replaced
        self._document = json.loads(symbol.tojson(remove_amp_cast=False), strict=False)
        self._nodes = self._document["nodes"]
        entries = [entry for node in self._nodes for entry in node["inputs"]]
        self._readers = collections.Counter(entry[0] for entry in entries + self._document["heads"])
        self._readers.update(i for node in self._nodes for i in node.get("control_deps", ()))
        self.chains = [chain for chain in map(self._chain_to, range(len(self._nodes))) if chain]

    @property
    def depends_on_shapes(self) -> bool:
        return any(map(self._may_broadcast, self.chains))

    def fitting(self, shapes: dict[str, Any], dtypes: dict[str, Any]) -> list[Chain]:
        """The chains that can be fused when the inputs, or enough of them, are like this."""
        if not self.depends_on_shapes:
            return self.chains
        doubtful = list(filter(self._may_broadcast, self.chains))
        pairs = [self._nodes[c.addition or c.activation]["inputs"] for c in doubtful]
        try:
            operands = self._load(self._nodes, [entry for pair in pairs for entry in pair])
            names = operands.list_inputs()
            found = operands.infer_shape_partial(**{n: shapes[n] for n in names if n in shapes})[1]
            kinds = operands.infer_type_partial(**{n: dtypes[n] for n in names if n in dtypes})[1]
        except mx.MXNetError:  # the unfused graph will say what is wrong
            found = kinds = None
        fit = [
            chain
            for i, chain in enumerate(doubtful)
            if found and kinds and kinds[2 * i] == kinds[2 * i + 1]
            if self._fits(chain, found[2 * i], found[2 * i + 1])
        ]
        return [chain for chain in self.chains if chain in fit or chain not in doubtful]

    def follows_convolution(self, chain: Chain) -> bool:
        norm = self._nodes[chain.norm]
        return (norm["op"], self._nodes[norm["inputs"][0][0]]["op"]) == ("BatchNorm", "Convolution")

    def describe(self, chain: Chain) -> str:
        kind = _kind(self._nodes[chain.activation]).replace("Activation", "relu")
        norm = self._nodes[chain.norm]["op"].replace("_contrib_", "")
        return " + ".join([norm, *["add"] * (chain.addition is not None), kind])

    def fuse(self, chains: Iterable[Chain]) -> Any:
        """A symbol with the same inputs and outputs, in the same order."""
        nodes, exposed = list(self._nodes), self._exposed()
        for chain in chains:
            nodes[chain.activation] = self._fused_node(chain, chain.activation in exposed)
        return type(self._symbol)(_take_handle(self._load(nodes, self._document["heads"])))

    def _load(self, nodes: list[Any], heads: list[Any]) -> Any:
        """Nodes that nothing reads are dropped by MXNet."""
        document = {**self._document, "nodes": nodes, "heads": heads}
        del document["node_row_ptr"]
        return mx.sym.load_json(json.dumps(document, ensure_ascii=False))

    def _chain_to(self, index: int) -> Chain | None:
        node = self._nodes[index]
        kind = _kind(node)
        if not kind or (node["op"] in ("clip", "LeakyReLU") and not self._is_replaced(node["op"])):
            return None
        before = self._private(node["inputs"][0])
        if before is None:
            return None
        if self._is_norm(before):
            if kind == "prelu" and self._nodes[before]["op"] == "GroupNorm":
                return None
            return Chain(before, None, index)
        is_addition = self._nodes[before]["op"] in ("elemwise_add", *BROADCASTING_ADDITIONS)
        if is_addition and kind in ("Activation", "relu"):
            # Of two, the data of the later one is the more likely to be in cache.
            for term in map(self._private, reversed(self._nodes[before]["inputs"])):
                if term is not None and self._is_norm(term):
                    return Chain(term, before, index)
        return None

    def _private(self, entry: list[int]) -> int | None:
        """The node behind an entry, if that is its first output and nothing else reads any."""
        is_mirrored = "__force_mirroring__" in _arguments(self._nodes[entry[0]])
        return (
            entry[0] if entry[1] == 0 and self._readers[entry[0]] == 1 and not is_mirrored else None
        )

    def _is_norm(self, index: int) -> bool:
        node = self._nodes[index]
        is_alone = _arguments(node).get("ndev", "1") == "1"
        return node["op"] in NORMS and is_alone and self._is_replaced(node["op"])

    def _may_broadcast(self, chain: Chain) -> bool:
        if chain.addition is None:
            return _kind(self._nodes[chain.activation]) == "prelu"
        return self._nodes[chain.addition]["op"] in BROADCASTING_ADDITIONS

    def _fits(self, chain: Chain, first: Any, second: Any) -> bool:
        if not first or not second or min(first + second) <= 0:
            return False
        if chain.addition is not None:
            return bool(first == second)
        axis = int(_arguments(self._nodes[chain.norm]).get("axis", 1))
        return second == (1,) or (axis % len(first) == 1 and second == first[1:2])

    def _exposed(self) -> set[int]:
        """The nodes whose layout may be that of an output of the graph."""
        exposed = {entry[0] for entry in self._document["heads"]}
        for index in reversed(range(len(self._nodes))):
            if index in exposed and self._nodes[index]["op"] not in CHOOSE_THEIR_LAYOUT:
                exposed.update(entry[0] for entry in self._nodes[index]["inputs"])
        return exposed

    def _fused_node(self, chain: Chain, is_exposed: bool) -> dict[str, Any]:
        norm, activation = self._nodes[chain.norm], self._nodes[chain.activation]
        kind = _kind(activation)
        arguments = {**_arguments(norm), **_arguments(activation), "activation": kind}
        inputs = norm["inputs"] + activation["inputs"][1:]
        is_blocked_in_stock = norm["op"] == "BatchNorm" and kind in ("Activation", "leaky")
        if chain.addition is not None:
            first, second = self._nodes[chain.addition]["inputs"]
            is_first = first[0] == chain.norm
            inputs = [*inputs, second] if is_first else [first, *inputs]
            arguments["extra"] = "last" if is_first else "first"
            is_blocked_in_stock &= self._nodes[chain.addition]["op"] == "elemwise_add"
        # A user's DLPack and slices cannot take a blocked array.
        if is_exposed and not is_blocked_in_stock:
            arguments["plain"] = "True"
        operator = "_mxop_fused_" + NORMS[norm["op"]]
        return {"op": operator, "name": activation["name"], "attrs": arguments, "inputs": inputs}


def _arguments(node: dict[str, Any]) -> dict[str, str]:
    arguments: dict[str, str] = node.get("attrs", {})
    return arguments


def _kind(node: dict[str, Any]) -> str:
    """The `activation` argument that stands for this node, or "" if there is none."""
    act_type = _arguments(node).get("act_type", "leaky")
    if node["op"] in ("relu", "_npx_relu", "clip"):
        return "clip" if node["op"] == "clip" else "relu"
    if node["op"] == "Activation" and act_type == "relu":
        return "Activation"
    return act_type if node["op"] == "LeakyReLU" and act_type in ("leaky", "prelu") else ""


def _take_handle(symbol: Any) -> Any:
    handle, symbol.handle = symbol.handle, mx.base.SymbolHandle()
    return handle
