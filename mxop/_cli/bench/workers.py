"""Runs each library in a process of its own, and lets them take turns."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Iterator

if TYPE_CHECKING:
    from mxop._opinfo._case import Case


@dataclasses.dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    first_seconds: float


class Worker:
    def __init__(self, library: str, python: str, threads: int, folder: str) -> None:
        self.library = library
        try:
            self.process = subprocess.Popen(
                [python, "-m", "mxop._cli.bench.worker", library],
                cwd=folder,
                env={**os.environ, "OMP_NUM_THREADS": str(threads)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        except OSError as error:
            raise SystemExit(f"bench: cannot start {python}: {error.strerror}") from None

    def ask(self, question: object, topic: str) -> str:
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(question), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise SystemExit(f"bench: {self.library} failed on {topic}")
        return answer.strip()

    def version(self) -> str:
        return self.ask(None, "starting")

    def run_round(self, case: Case, preallocated: bool, seconds: float) -> Measurement:
        time.sleep(seconds / 5)  # the previous library's idle threads stop spinning
        return Measurement(*json.loads(self.ask([vars(case), preallocated, seconds], case.label)))


@contextlib.contextmanager
def started(pythons: dict[str, str], threads: int) -> Iterator[list[Worker]]:
    with contextlib.ExitStack() as stack:
        # PyTorch's Python must find this package, and none of those installed beside it.
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        Path(folder, "mxop").symlink_to(Path(__file__).resolve().parents[2])
        workers = []
        for library, python in pythons.items():
            workers.append(Worker(library, python, threads, folder))
            stack.callback(workers[-1].process.communicate)
        yield workers


def measure(
    workers: list[Worker], case: Case, preallocated: bool, rounds: int, seconds: float = 0.25
) -> dict[str, list[Measurement]]:
    """The libraries take turns, so that a slow spell of the machine hits them all."""
    results = [
        [worker.run_round(case, preallocated, seconds) for worker in workers] for _ in range(rounds)
    ]
    return {worker.library: list(column) for worker, column in zip(workers, zip(*results))}


def best(rounds: list[Measurement]) -> float:
    return min(measurement.seconds for measurement in rounds)
