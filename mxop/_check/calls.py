"""A saved call is a folder. This is its call.json, beside which arrays.params holds its arrays."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any

# They are named "input K", "output K", and "head K" for an output's gradient.
ARRAYS = "arrays.params"
AGREES, NEARER, WRONG, UNCHECKED = (
    "agrees",
    "mxop is nearer the truth",
    "mxop is wrong",
    "not checked",
)

SEVERITY = [AGREES, NEARER, UNCHECKED, WRONG]
# Operators that put values in order, so that the last bit can change all of their output.
ORDERING = "box_nms", "topk", "sort", "argmax", "argmin", "MultiBox", "Proposal", "bipartite"


@dataclasses.dataclass
class Call:
    label: str
    kind: str = ""  # "operator", "block" or "executor"
    obstacle: str = ""  # why it could not be saved
    # A graph in MXNet's format. An operator's call is one node, which lists no inputs.
    graph: dict[str, Any] = dataclasses.field(default_factory=dict)
    flags: list[Any] = dataclasses.field(default_factory=list)  # of hybridize
    constants: list[str] = dataclasses.field(default_factory=list)  # as CachedOp has them
    # For each input: its name, and its gradient's storage type or "".
    names: list[str] = dataclasses.field(default_factory=list)
    gradients: list[str] = dataclasses.field(default_factory=list)
    blocked: list[str] = dataclasses.field(default_factory=list)  # the arrays in such a layout
    operands: int = 0  # the inputs after so many were only given as `out`
    outs: list[int] = dataclasses.field(default_factory=list)
    is_recording: bool = False
    is_training: bool = False
    is_numpy: bool = False
    backward_trains: bool | None = None  # None if no backward pass reached it
    hides_gradient: bool = False  # whether one may have reached it unseen

    def save(self, folder: Path) -> None:
        """Whole or not at all, since a DataLoader kills its workers."""
        (folder / "new").write_text(json.dumps(vars(self)))
        (folder / "new").replace(folder / "call.json")

    @classmethod
    def load(cls, folder: Path) -> Call:
        return cls(**json.loads((folder / "call.json").read_text()))

    def expose_what_is_ordered(self) -> dict[int, str]:
        """Adds what the first such operators read to the outputs of a graph that only goes forward.

        Returns, for each output that depends on one, its name.
        """
        after: dict[int, str] = {}  # by node
        for index, node in enumerate(self.graph["nodes"] if self.kind != "operator" else []):
            earlier = [after[source] for source, *_ in node["inputs"] if source in after]
            if earlier or any(word in node["op"] for word in ORDERING):
                after[index] = (earlier or [node["op"]])[0]
                if not earlier and self.backward_trains is None:
                    self.graph["heads"] += [
                        each for each in node["inputs"] if each not in self.graph["heads"]
                    ]
        heads = enumerate(self.graph.get("heads", []))
        return {k: after[source] for k, (source, *_) in heads if source in after}

    def nodes(self) -> list[dict[str, Any]]:
        """Its operators, with those inside MXNet's own fused ones."""
        graphs, found = [self.graph], []
        while graphs:
            for node in graphs.pop().get("nodes", []):
                graphs += node.get("subgraphs", [])
                node.setdefault("attrs", {})
                found.append(node)
        return found
