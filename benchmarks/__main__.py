"""Compares mxop with stock MXNet and PyTorch, and prints a Markdown table."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.cases import COPY, SWEEP, TABLE, Case

COLUMNS = ["case", "mxop ms", "stock ms", "PyTorch ms", "ratio", "GB/s"]
COLUMNS += ["preallocated: mxop ms", "ratio to stock", "GB/s"]


class Worker:
    def __init__(self, library: str, python: str, threads: int) -> None:
        self.library = library
        self.process = subprocess.Popen(
            [python, "-m", "benchmarks.worker", library],
            cwd=Path(__file__).parent.parent,
            env={**os.environ, "OMP_NUM_THREADS": str(threads)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def time_round(self, case: Case, preallocated: bool) -> float:
        assert self.process.stdin and self.process.stdout
        time.sleep(0.05)  # the previous library's idle threads stop spinning
        print(json.dumps([dataclasses.asdict(case), preallocated]), file=self.process.stdin)
        self.process.stdin.flush()
        answer = self.process.stdout.readline()
        if not answer:
            raise SystemExit(f"{self.library} failed on {case.label}")
        return float(answer)


def measure(workers: list[Worker], case: Case, preallocated: bool, rounds: int) -> list[float]:
    """The libraries take turns, so that a slow spell of the machine hits them all."""
    times = [[worker.time_round(case, preallocated) for worker in workers] for _ in range(rounds)]
    return [min(column) for column in zip(*times)]


def print_row(cells: list[str]) -> None:
    print("|", " | ".join(cells + [""] * (len(COLUMNS) - len(cells))), "|", flush=True)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.0f}" if seconds >= 0.1 else f"{seconds * 1e3:#.3g}"


def bandwidth(case: Case, seconds: float) -> str:
    return f"{case.least_bytes / seconds / 1e9:.1f}" if case.least_bytes and case.train else ""


def report(workers: list[Worker], case: Case, rounds: int) -> float:
    """Prints one row, and returns the ratio to the faster peer."""
    if case.operator == "model":
        rounds *= 8  # a round holds only a step or two, and the difference is small
    ours, *peers = measure(workers if case.against_torch else workers[:2], case, False, rounds)
    ratio = min(peers) / ours
    cells = [case.label, *map(milliseconds, [ours, *peers]), *[""] * (2 - len(peers))]
    cells += [f"{ratio:.2f}", bandwidth(case, ours)]
    if case.operator not in ("clip", "model"):
        ours, stock = measure(workers[:2], case, True, rounds)
        cells += [milliseconds(ours), f"{stock / ours:.2f}", bandwidth(case, ours)]
    print_row(cells)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--torch-python", help="a Python that has PyTorch (default: leave it out)")
    parser.add_argument("--sweep", action="store_true", help="run other kinds of shape instead")
    parser.add_argument("--only", default="", help="run the cases whose names contain this")
    options = parser.parse_args()
    cases = [case for case in (SWEEP if options.sweep else TABLE) if options.only in case.label]
    if not cases:
        parser.error(f"no case is named like {options.only!r}")

    pythons = {"mxop": sys.executable, "stock": sys.executable, "torch": options.torch_python}
    workers = [Worker(name, path, options.threads) for name, path in pythons.items() if path]
    print_row(COLUMNS)
    print_row(["---"] + ["--:"] * (len(COLUMNS) - 1))
    ratios = {case: report(workers, case, options.rounds) for case in cases}

    (copy,) = measure(workers[1:2], COPY, True, options.rounds)
    print(f"\nThreads: {options.threads}. A plain copy moves {bandwidth(COPY, copy)} GB/s.")
    of_operators = [ratio for case, ratio in ratios.items() if case.operator != "model"]
    if of_operators:
        mean = statistics.geometric_mean(of_operators)
        print(f"Geometric mean of the operators' ratios to the faster peer: {mean:.2f}.")
    for worker in workers:
        worker.process.communicate()


if __name__ == "__main__":
    main()
