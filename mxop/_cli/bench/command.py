"""Compare mxop's speed on the CPU with stock MXNet's and PyTorch's, in a Markdown table."""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import re
import shutil
import statistics
import sys
from pathlib import Path
from typing import Any

from mxop._cli.bench import families
from mxop._cli.bench.cases import Case
from mxop._cli.bench.workers import Worker, best, measure, started

COLUMNS = ["case", "mxop ms", "stock ms", "PyTorch ms", "ratio", "median", "GB/s"]
COLUMNS += ["preallocated: mxop ms", "ratio to stock", "GB/s", "of a copy", "peak MB", "stock's"]


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"must be a whole number above zero, but is {text!r}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--threads", type=_positive, default=len(os.sched_getaffinity(0)), help="default: all")
    add("--rounds", type=_positive, default=5, help="turns for each library (default: 5)")
    add("--torch-python", help="a Python that has PyTorch and numpy (default: this one, if it has)")
    add("--sweep", action="store_true", help="run other kinds of shape and model instead")
    add("--table", choices=families.NAMES, help="run this table instead of the normalizations")
    add("--only", default="", help="run the cases whose names contain this")
    add("--json", type=argparse.FileType("w"), metavar="FILE", help="also write the results here")
    parser.set_defaults(run=run)


def _result(workers: list[Worker], case: Case, rounds: int) -> dict[str, Any]:
    if case.operator == "model":
        rounds *= 8  # a round holds only a step or two, and the difference is small
    elif case.family in ("models", "programs"):
        rounds *= 2
    fresh = measure(workers, case, False, rounds)
    reused = measure(workers[:2], case, True, rounds) if case.has_output else {}
    seconds = {library: best(found) for library, found in fresh.items()}
    ours, *peers = seconds.values()
    by_round = [best(others) / mine.seconds for mine, *others in zip(*fresh.values())]
    return {
        "case": case.label,
        "operator": case.operator,
        "seconds": seconds,
        "ratio": min(peers) / ours,
        "median_ratio": statistics.median(by_round),
        "preallocated_seconds": {library: best(found) for library, found in reused.items()},
        "least_bytes": case.least_bytes,
        "peak_bytes": {library: found[0].peak_bytes for library, found in fresh.items()},
    }


def _milliseconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds * 1e3:.0f}" if seconds >= 0.1 else f"{seconds * 1e3:#.3g}"


def _cells(result: dict[str, Any], copy_rate: float) -> list[str]:
    seconds, reused, size = result["seconds"], result["preallocated_seconds"], result["least_bytes"]
    rate, best_rate = size / seconds["mxop"], size / (reused or seconds)["mxop"]
    return [
        result["case"],
        *(_milliseconds(seconds.get(library)) for library in ("mxop", "stock", "torch")),
        f"{result['ratio']:.2f}",
        f"{result['median_ratio']:.2f}",
        f"{rate / 1e9:.1f}" if size else "",
        _milliseconds(reused.get("mxop")),
        f"{reused['stock'] / reused['mxop']:.2f}" if reused else "",
        f"{best_rate / 1e9:.1f}" if reused else "",
        f"{best_rate / copy_rate:.0%}" if size else "",
        *(f"{result['peak_bytes'][library] / 1e6:.0f}" for library in ("mxop", "stock")),
    ]


def _print_row(cells: list[str]) -> None:
    print("|", " | ".join(cells), "|")


def _processor() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else "an unknown processor"


def _pythons(torch_python: str | None) -> dict[str, str]:
    pythons = {"mxop": sys.executable, "stock": sys.executable}
    if torch_python:
        pythons["torch"] = os.path.abspath(shutil.which(torch_python) or torch_python)
    elif importlib.util.find_spec("torch"):
        pythons["torch"] = sys.executable
    return pythons


def run(options: argparse.Namespace) -> None:
    # Not at the top, as the records need numpy, and the other commands must start without it.
    from mxop._cli.bench.table import COPY, SWEEP, TABLE

    table, sweep = TABLE, SWEEP
    if options.table:
        family = families.family(options.table)
        table, sweep = family.CASES, getattr(family, "SWEEP", [])
    cases = [case for case in (sweep if options.sweep else table) if options.only in case.label]
    if not cases:
        print(f"bench: no case is named like {options.only!r}", file=sys.stderr)
        raise SystemExit(2)

    pythons, versions, results, copies = _pythons(options.torch_python), {}, [], []
    for number, case in enumerate(cases, 1):
        print(f"{number} of {len(cases)}: {case.label}", file=sys.stderr)
        # New processes, or the heap that one case leaves would decide the page faults of the next.
        wanted = list(pythons.items())[: 3 if case.against_torch else 2]
        with started(dict(wanted), options.threads) as workers:
            versions.update({worker.library: worker.version() for worker in workers})
            results.append(_result(workers, case, options.rounds))
            copies += measure(workers[1:2], COPY, True, 2)["stock"]
    copy_rate = COPY.least_bytes / best(copies)

    _print_row(COLUMNS)
    _print_row(["---"] + ["--:"] * (len(COLUMNS) - 1))
    for result in results:
        _print_row(_cells(result, copy_rate))
    ratios = [result["ratio"] for result in results if result["operator"] != "model"]
    mean = statistics.geometric_mean(ratios) if ratios else None
    print(f"\n{_processor()}: {', '.join(versions.values())}.")
    print(f"Threads: {options.threads}. A plain copy moves {copy_rate / 1e9:.1f} GB/s.")
    if mean:
        print(f"Geometric mean of the ratios to the faster peer: {mean:.2f}.")
    if "torch" not in pythons:
        print("PyTorch was not found, so the ratios are to stock MXNet alone.")
    if options.json:
        report = {"processor": _processor(), "threads": options.threads, "versions": versions}
        report.update(copy_bytes_per_second=copy_rate, geometric_mean=mean, cases=results)
        report.update(table=options.table)
        with options.json as file:
            json.dump(report, file, indent=1)
