"""A saved call is a folder. This is its call.json, beside which arrays.params holds its arrays."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any

# They are named "input K", "output K", "head K" for an output's gradient, and "blocked K" for an
# input's layout.
ARRAYS = "arrays.params"
AGREES, NEARER, WRONG, UNCHECKED = (
    "agrees",
    "mxop is nearer the truth",
    "mxop is wrong",
    "not checked",
)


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
    operands: int = 0  # the inputs after so many were only given as `out`
    outs: list[int] = dataclasses.field(default_factory=list)
    is_recording: bool = False
    is_training: bool = False
    is_numpy: bool = False
    backward_trains: bool | None = None  # None if no backward pass reached it

    def save(self, folder: Path) -> None:
        (folder / "call.json").write_text(json.dumps(vars(self)))

    @classmethod
    def load(cls, folder: Path) -> Call:
        return cls(**json.loads((folder / "call.json").read_text()))

    def nodes(self) -> list[dict[str, Any]]:
        """Its operators, with those inside MXNet's own fused ones."""
        graphs, found = [self.graph], []
        while graphs:
            for node in graphs.pop().get("nodes", []):
                graphs += node.get("subgraphs", [])
                node.setdefault("attrs", {})
                found.append(node)
        return found
