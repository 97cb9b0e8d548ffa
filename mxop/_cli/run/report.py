"""What `mxop run --report` prints once the program has ended."""

from __future__ import annotations

import json
import textwrap
from collections import Counter
from pathlib import Path
from typing import Any

from mxop._cli.run.timings import Line, Timings
from mxop._version import __version__

NOT_REPLACED = "mxop does not replace it"


def merged_status(folder: Path) -> dict[str, Any]:
    """Of all the processes that have left one."""
    whole: dict[str, Any] = {"ran": Counter(), "fused": Counter(), "handed_back": Counter()}
    whole.update(turned_off=[], pool_bytes=0, peak_bytes=0)
    for path in folder.glob("status-*.json"):
        status = json.loads(path.read_text() or "null")
        if not status:  # its process is still writing
            continue
        whole["ran"].update(status["ran"])
        whole["fused"].update(status["fused"])
        for name, reasons in status["stock"].items():
            whole["handed_back"].update({f"{name}, because {why}": n for why, n in reasons.items()})
        whole.update(
            {
                key: max(whole[key], status[key])
                for key in ("turned_off", "pool_bytes", "peak_bytes")
            }
        )
    return whole


def why_stock(line: Line, turned_off: list[str]) -> str:
    name = line.forward_name
    is_off = {name, f"_{name}", f"_contrib_{name}"} & set(turned_off)
    return line.reason or ("MXOP_REPLACE turns it off" if is_off else NOT_REPLACED)


def not_replaced(timings: Timings, turned_off: list[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for line in timings.lines.values():
        if line.runner == "stock" and why_stock(line, turned_off) == NOT_REPLACED:
            counts[line.operator] += line.calls
    return counts


def describe(status: dict[str, Any]) -> str:
    lines = [f"mxop {__version__}: what it did for this program"]
    for heading, key in [
        ("Calls that ran on mxop", "ran"),
        ("Places that were fused in graphs", "fused"),
        ("Calls that mxop handed back to stock MXNet", "handed_back"),
        ("Calls of operators that mxop does not replace", "not_replaced"),
    ]:
        if key in status:
            lines.append(f"{heading}:" if status[key] else f"{heading}: none")
            lines += [f"{count:12,}  {name}" for name, count in sorted(status[key].items())]
    if status["turned_off"]:
        names = ", ".join(status["turned_off"])
        lines += textwrap.wrap(f"Turned off by MXOP_REPLACE: {names}", 100, subsequent_indent="  ")
    return "\n".join(["", *lines, ""])
