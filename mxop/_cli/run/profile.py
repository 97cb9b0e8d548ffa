"""What `mxop run --profile` prints as the program ends. The times are from MXNet's profiler."""

from __future__ import annotations

import ctypes
import functools
import json
import os
import resource
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, Callable

import mxnet as mx

from mxop._library import open_library
from mxop._status import Status

# The profiler keeps each event until it is asked for them.
COLLECTING_SECONDS = 5
LEAST_SHARE = 0.002  # of an operator that gets a line of its own
CONTROLS = "set_config", "profiler_set_config", "set_state", "profiler_set_state", "pause", "resume"


class Profile:
    """MXNet has one profiler. A program that uses it gets it, and this profile ends there."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)  # by operator
        self.calls: Counter[str] = Counter()
        self._began, self._ended = time.perf_counter(), 0.0
        self._lock = threading.RLock()
        self._stock = {name: getattr(mx.profiler, name) for name in (*CONTROLS, "dumps")}
        self.was_handed_over = os.environ.get("MXNET_PROFILER_AUTOSTART", "0") != "0"
        if self.was_handed_over:
            self._ended = self._began
            return
        # No file. MXNet deletes the one that it is given, even /dev/null.
        self._stock["set_config"](
            filename="",
            continuous_dump=False,
            aggregate_stats=True,
            profile_memory=False,
            profile_api=False,
        )
        self._stock["set_state"]("run")
        for name in self._stock:
            setattr(mx.profiler, name, self._handing_over(name))
        os.register_at_fork(
            before=self._lock.acquire,
            after_in_parent=self._lock.release,
            after_in_child=self._abandon,
        )
        threading.Thread(target=self._keep_collecting, daemon=True).start()

    @property
    def wall_seconds(self) -> float:
        return self._ended - self._began

    def end(self) -> None:
        with self._lock:
            if not self._ended:
                self._ended = time.perf_counter()
                self._stock["set_state"]("stop")
                self._collect()

    def _abandon(self) -> None:
        """In a forked worker, where nothing would collect the events."""
        self._lock = threading.RLock()
        if not self._ended:
            self._ended = self._began
            self._stock["set_state"]("stop")

    def _collect(self) -> None:
        found = json.loads(self._stock["dumps"](reset=True, format="json"))
        for name, each in found["Time"].get("operator", {}).items():
            self.seconds[name] += each["Total"] / 1000
            self.calls[name] += each["Count"]

    def _keep_collecting(self) -> None:
        while True:
            time.sleep(COLLECTING_SECONDS)
            with self._lock:
                if self._ended:
                    return
                self._collect()
                self._stock["set_state"]("run")  # which lets it be asked again

    def _handing_over(self, name: str) -> Callable[..., Any]:
        stock = self._configure if name == "set_config" else self._stock[name]

        @functools.wraps(self._stock[name])
        def control(*args: Any, **kwargs: Any) -> Any:
            if not self.was_handed_over:
                mx.nd.waitall()
                self.end()
                self.was_handed_over = True
                if name != "set_config":
                    self._configure(continuous_dump=False)
            return stock(*args, **kwargs)

        return control

    def _configure(self, **settings: Any) -> None:
        """MXNet begins a trace properly only at its first dump, and that was ours. So the program's
        trace is begun here, and MXNet is told to add to it."""
        if not settings.get("continuous_dump", True):
            settings.update(continuous_dump=True, dump_period=1)  # exit waits out one period
        self._stock["set_config"](**settings)
        first = json.dumps({"ph": "M", "name": "process_name", "pid": 0, "args": {"name": "cpu/0"}})
        path = Path(settings.get("filename", "profile.json"))
        if path.name and path.parent.is_dir():
            path.write_text('{"traceEvents": [' + first)

    def describe(self, status: Status) -> str:
        total, wall = sum(self.seconds.values()), max(self.wall_seconds, 1e-9)
        lines = [f"mxop {status['version']}: where {wall:.2f} s went after MXNet was imported"]
        if self.was_handed_over:
            lines.append("This ends where the program began to use MXNet's profiler itself.")
        lines.append(f"{'seconds':>9} {'share':>6} {'calls':>10}  operator: who ran it")
        rows = [
            (seconds, f"{self.calls[name]:,}", f"{name}: {_who_ran(name, status)}")
            for name, seconds in sorted(self.seconds.items(), key=lambda item: -item[1])
            if seconds >= LEAST_SHARE * total
        ]
        rows.append((total - sum(row[0] for row in rows), "", "all other operators"))
        rows.append(
            (max(wall - total, 0), "", "outside operators: Python, input and output, waiting")
        )
        whole = max(wall, total)
        lines += [
            f"{time:9.3f} {time / whole:6.1%} {calls:>10}  {text}" for time, calls, text in rows
        ]
        idle = open_library().mxop_idle_bytes
        idle.restype = ctypes.c_int64
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        lines.append(
            f"mxop holds {idle(False) / 1e6:.0f} MB of freed arrays for reuse, and held at most "
            f"{idle(True) / 1e6:.0f} MB. The process's peak was {peak / 1e6:.0f} MB."
        )
        return "\n".join(["", *lines, ""])


def _who_ran(operator: str, status: Status) -> str:
    if "mxop_" in operator:
        return "mxop"
    forward = operator.replace("_backward_", "", 1)
    names = [operator, *(f"{prefix}{forward} backward" for prefix in ("", "_", "_contrib_"))]
    names = names[: 1 if forward == operator else None]
    names += ["fused layer"] * (operator in ("_sg_mkldnn_conv", "_sg_mkldnn_fully_connected"))
    ours = sum(status["ran"].get(name, 0) for name in names)
    reasons = sum((Counter(status["stock"].get(name, {})) for name in names), Counter())
    if reasons:
        because = f"because {reasons.most_common(1)[0][0]}"
        share = ours / (ours + sum(reasons.values()))
        return (
            f"mxop in {share:.0%} of calls, or else stock, {because}"
            if ours
            else f"stock, {because}"
        )
    if ours:
        return "mxop"
    is_off = {operator, forward, f"_{forward}", f"_contrib_{forward}"} & set(status["turned_off"])
    return "stock, because " + (
        "MXOP_REPLACE turns it off" if is_off else "mxop does not replace it"
    )
