"""Compare mxop's speed on the CPU with stock MXNet's and PyTorch's, in a Markdown table."""

from __future__ import annotations

import argparse
import importlib.util
import json
import math
import os
import re
import shutil
import statistics
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mxop._cli.bench import families
from mxop._cli.bench.workers import Worker, best, measure, started

if TYPE_CHECKING:
    from mxop._opinfo._case import Case

SLOW = 1.2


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
    add("--seed", type=int, default=0, help="of the layers of `--table random` (default: 0)")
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
    fresh = {library: found for library, found in fresh.items() if math.isfinite(best(found))}
    seconds = {library: best(found) for library, found in fresh.items()}
    firsts = {library: found[0].first_seconds for library, found in fresh.items()}
    ours, *peers = seconds.values()
    by_round = [best(others) / mine.seconds for mine, *others in zip(*fresh.values())]
    return {
        "case": case.label,
        "operator": case.operator,
        "seconds": seconds,
        "ratio": min(peers) / ours,
        "median_ratio": statistics.median(by_round),
        "preallocated_seconds": {library: best(found) for library, found in reused.items()},
        "first_seconds": firsts if case.family == "serving" else {},
        "least_bytes": case.least_bytes,
        "peak_bytes": {library: found[0].peak_bytes for library, found in fresh.items()},
    }


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.0f}" if seconds >= 0.1 else f"{seconds * 1e3:#.3g}"


def _time_cells(result: dict[str, Any]) -> dict[str, str]:
    """By the name of their column."""
    cells = {"case": result["case"]}
    for library, time in result["seconds"].items():
        cells[f"{library.replace('torch', 'PyTorch')} ms"] = _milliseconds(time)
    return {**cells, "ratio": f"{result['ratio']:.2f}"}


def _cells(result: dict[str, Any], copy_rate: float) -> dict[str, str]:
    seconds, reused, size = result["seconds"], result["preallocated_seconds"], result["least_bytes"]
    rate, best_rate = size / seconds["mxop"], size / (reused or seconds)["mxop"]
    cells = {**_time_cells(result), "median": f"{result['median_ratio']:.2f}"}
    if size:
        cells.update({"GB/s": f"{rate / 1e9:.1f}", "of a copy": f"{best_rate / copy_rate:.0%}"})
    if reused:
        cells["preallocated: mxop ms"] = _milliseconds(reused["mxop"])
        cells["ratio to stock"] = f"{reused['stock'] / reused['mxop']:.2f}"
    for library in "mxop", "stock":
        if result["first_seconds"]:
            cells[f"{library}'s first ms"] = _milliseconds(result["first_seconds"][library])
    for library in "mxop", "stock":
        cells[f"{library}'s peak MB"] = f"{result['peak_bytes'][library] / 1e6:.0f}"
    return cells


def _print_table(rows: list[dict[str, str]]) -> None:
    columns = list({name: None for row in [max(rows, key=len), *rows] for name in row})
    rule = ["---"] + ["--:"] * (len(columns) - 1)
    for cells in [columns, rule, *([row.get(name, "") for name in columns] for row in rows)]:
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


def _list_slow_cases(cases: list[Case], options: argparse.Namespace) -> None:
    """A quick look clears most. Any other gets the rounds of a table's row."""
    pythons, ratios, slow = dict.fromkeys(["mxop", "stock"], sys.executable), [], []
    with started(pythons, options.threads) as workers:
        for number, case in enumerate(cases, 1):
            ours, stock = map(best, measure(workers, case, False, 2, seconds=0.02).values())
            if ours > 1.1 * stock:
                ours, stock = map(best, measure(workers, case, False, options.rounds).values())
            print(f"{number} of {len(cases)}: {case.label}: {stock / ours:.2f}", file=sys.stderr)
            ratios.append(stock / ours)
            if ours > SLOW * stock:
                seconds = {"mxop": ours, "stock": stock}
                slow.append({"case": case.label, "seconds": seconds, "ratio": stock / ours})
    if slow:
        _print_table([_time_cells(result) for result in slow])
    mean = statistics.geometric_mean(ratios)
    print(f"\n{_processor()}. Threads: {options.threads}. Seed: {options.seed}.")
    print(f"{len(slow)} of {len(cases)} cases take over {SLOW} times as long as in stock.")
    print(f"Geometric mean of the ratios to stock: {mean:.2f}. The least: {min(ratios):.2f}.")
    if options.json:
        with options.json as file:
            json.dump({"seed": options.seed, "geometric_mean": mean, "cases": slow}, file, indent=1)


def run(options: argparse.Namespace) -> None:
    # Not at the top, as the records need numpy, and the other commands must start without it.
    from mxop._cli.bench.table import COPY, SWEEP, TABLE

    table, sweep, peers, is_drawn = TABLE, SWEEP, {}, False
    if options.table:
        family = families.family(options.table)
        is_drawn = hasattr(family, "draw_cases")
        table = list(family.draw_cases(options.seed)) if is_drawn else family.CASES
        os.environ.update(getattr(family, "SETTINGS", {}))
        sweep = getattr(family, "SWEEP", [])
        peers = dict.fromkeys(getattr(family, "PEERS", ()), sys.executable)
    cases = [case for case in (sweep if options.sweep else table) if options.only in case.label]
    if not cases:
        print(f"bench: no case is named like {options.only!r}", file=sys.stderr)
        raise SystemExit(2)
    if is_drawn:
        return _list_slow_cases(cases, options)

    pythons, versions, results, copies = _pythons(options.torch_python), {}, [], []
    for number, case in enumerate(cases, 1):
        print(f"{number} of {len(cases)}: {case.label}", file=sys.stderr)
        # New processes, or the heap that one case leaves would decide the page faults of the next.
        wanted = list(pythons.items())[: 3 if case.against_torch else 2]
        with started({**dict(wanted), **peers}, options.threads) as workers:
            versions.update({worker.library: worker.version() for worker in workers})
            results.append(_result(workers, case, options.rounds))
            copies += measure(workers[1:2], COPY, True, 2)["stock"]
    copy_rate = COPY.least_bytes / best(copies)

    _print_table([_cells(result, copy_rate) for result in results])
    ratios = [result["ratio"] for result in results if result["operator"] != "model"]
    mean = statistics.geometric_mean(ratios) if ratios else None
    print(f"\n{_processor()}: {', '.join(filter(None, versions.values()))}.")
    print(f"Threads: {options.threads}. A plain copy moves {copy_rate / 1e9:.1f} GB/s.")
    if mean:
        print(f"Geometric mean of the ratios to the fastest peer: {mean:.2f}.")
    for peer in ["stock", *peers] if peers else []:
        times = [each["seconds"] for each in results if peer in each["seconds"]]
        if gains := [each[peer] / each["mxop"] for each in times]:
            print(
                f"Geometric mean of the ratios to {peer}: {statistics.geometric_mean(gains):.2f}."
            )
    if "torch" not in pythons and any(case.against_torch for case in cases):
        print("PyTorch was not found, so the ratios are to stock MXNet alone.")
    if options.json:
        report = {"processor": _processor(), "threads": options.threads, "versions": versions}
        report.update(copy_bytes_per_second=copy_rate, geometric_mean=mean, cases=results)
        report.update(table=options.table)
        with options.json as file:
            json.dump(report, file, indent=1)
