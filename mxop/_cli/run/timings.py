"""Reads the file of src/mxnet/profile/timings.cc."""

from __future__ import annotations

import dataclasses
import json
import struct
from pathlib import Path
from typing import TextIO

FILE = "timings"
SET_UP = "(set-up)"  # stands for the layer while parameters are made
HEAD, LINE, EVENT = struct.Struct("4q"), struct.Struct("7q456s"), struct.Struct("3ifq")
LINES = 1 << 15
JOBS = {
    "Copy": "copying arrays",
    "Reorder": "reordering arrays",
    "Imdecode": "decoding images",
    "KVStore": "the kvstore",
    "mxop_update": "the optimizer's update: mxop",
    "mxop_clip": "clip_global_norm: mxop",
}
FUSED = {
    "layer": "fused layer",
    "chain": "fused chain",
    "Norm": "fused norm",
    "_sg_": "fused layer",
}


@dataclasses.dataclass
class Line:
    """The calls of one operator on the same shapes, in one layer. Its times are in seconds."""

    in_worker: bool
    name: str  # MXNet's own, of the operator or the job
    runner: str  # "mxop", "stock" or "job"
    reason: str  # why stock's kernel ran
    members: str  # of a fused operator
    shapes: str
    layer: str
    calls: int
    seconds: float
    first_start: float
    first_seconds: float
    second_start: float
    last_end: float

    @property
    def forward_name(self) -> str:
        return self.name.replace("_backward_", "", 1)

    @property
    def operator(self) -> str:
        """As a user would call it."""
        name = self.forward_name
        if self.runner == "job":
            return next((words for part, words in JOBS.items() if part in name), name)
        if self.members or "mxop_fused" in name or "_sg_mkldnn" in name:
            name = next(words for part, words in FUSED.items() if part in name)
        return name + " backward" * ("_backward_" in self.name)


class Timings:
    def __init__(self, folder: Path) -> None:
        self._data = (folder / FILE).read_bytes() if (folder / FILE).exists() else bytes(HEAD.size)
        _, workers_cpu, _, self._events = HEAD.unpack_from(self._data)
        self.workers_cpu_seconds = workers_cpu / 1e9
        self.lines: dict[int, Line] = {}
        listed = LINE.iter_unpack(self._data[HEAD.size : HEAD.size + LINES * LINE.size])
        for index, (_, count, *times, text) in enumerate(listed):
            if count:
                worker, name, runner, reason, members, shapes, layer = [
                    *text.split(b"\0")[0].decode(errors="replace").split("\t"),
                    *[""] * 6,
                ][:7]
                layer = layer.split("_backward")[0]
                layer = "" if layer.startswith("node_") else layer  # which autograd makes up
                self.lines[index] = Line(
                    bool(worker),
                    name,
                    runner,
                    reason,
                    members,
                    shapes,
                    layer,
                    count,
                    *(each / 1e9 for each in times),
                )

    def write_trace(self, file: TextIO) -> None:
        """In Chrome's format, which Perfetto opens."""
        stored = self._data[HEAD.size + LINES * LINE.size :][: self._events * EVENT.size]
        file.write('{"traceEvents": [')
        separator = ""
        for index, process, thread, duration, start in EVENT.iter_unpack(stored):
            if start and (line := self.lines.get(index)):
                details = {
                    key: value
                    for key in ("layer", "shapes", "members", "reason")
                    if (value := getattr(line, key))
                }
                event = {"name": line.operator, "cat": line.runner, "ph": "X", "args": details}
                event.update(pid=process, tid=thread, ts=start / 1e3, dur=duration / 1e3)
                file.write(f"{separator}\n{json.dumps(event)}")
                separator = ","
        file.write("\n]}\n")
