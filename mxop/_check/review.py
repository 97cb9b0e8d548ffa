"""Has each saved call replayed, judged and timed. This process needs no MXNet."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from mxop._check.calls import AGREES, NEARER, SEVERITY, UNCHECKED, WRONG, Call

MOST_SECONDS = 600  # for all the calls
SLOWER, NOTICEABLE_SECONDS = 1.2, 2e-5


@dataclasses.dataclass
class Finding:
    call: str
    verdict: str = UNCHECKED
    reason: str = ""
    mxop_seconds: float | None = None
    stock_seconds: float | None = None
    served_by: list[str] = dataclasses.field(default_factory=list)
    avoided_by: str = ""  # a value of MXOP_REPLACE
    case: str = ""  # the folder that holds the call
    # Under MXOP_PRECISION=bfloat16, the relative change of its "outputs" and of its "gradients".
    rounding: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def is_slower(self) -> bool:
        ours, stock = self.mxop_seconds or 0, self.stock_seconds or 0
        return ours > SLOWER * stock and ours > stock + NOTICEABLE_SECONDS


class NoAnswer(Exception):
    """Its text completes "not checked, because"."""


class Worker:
    """A process that starts when it is first asked, and again after it has failed."""

    def __init__(
        self, library: str, settings: dict[str, str], scratch: str, deadline: float
    ) -> None:
        self._library, self._scratch, self._deadline = library, scratch, deadline
        # A prefix that is none keeps `mxop run`'s sitecustomize from loading mxop.
        self._environment = {**os.environ, **settings, "_MXOP_RUN": os.devnull}
        self._environment.pop("_MXOP_WATCH", None)
        paths = [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[2])]
        self._environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        self._process: Any = None

    def ask(self, job: str, folder: Path) -> Any:
        if time.monotonic() > self._deadline:
            raise NoAnswer(f"the check stops after {MOST_SECONDS} seconds")
        self._process = self._process or subprocess.Popen(
            [sys.executable, "-m", "mxop._check.worker", self._library, self._scratch],
            cwd=self._scratch,
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps([job, str(folder)]), file=self._process.stdin, flush=True)
        answer = {"error": f"it took over {MOST_SECONDS // 2} seconds"}
        if select.select([self._process.stdout], [], [], MOST_SECONDS // 2)[0]:
            answer = json.loads(self._process.stdout.readline() or '{"error": "it crashed"}')
        if "error" in answer:
            self.close()
            raise NoAnswer(f"{self._library} could not replay it: {answer['error']}")
        return answer["result"]

    def close(self) -> None:
        if self._process:
            self._process.kill()
            with contextlib.suppress(BrokenPipeError):
                self._process.communicate()
        self._process = None


def review(calls: list[list[Path]], is_saved_case: bool = False) -> list[Finding]:
    """Takes the samples of each call. Leaves out those that mxop had no part in, and got right.

    A saved case is judged on what mxop does now, and with the settings that this process has.
    """
    findings = [
        Finding(Call.load(samples[0]).label, reason="the check was interrupted")
        for samples in calls
    ]
    settings = (
        json.loads((calls[0][0] / "settings.json").read_text())
        if calls and not is_saved_case
        else {}
    )
    with tempfile.TemporaryDirectory() as scratch:
        reviewer = Reviewer(settings, scratch, is_saved_case)
        with contextlib.closing(reviewer), contextlib.suppress(KeyboardInterrupt):
            for finding, samples in zip(findings, calls):
                try:
                    reviewer.review(finding, samples)
                except NoAnswer as error:
                    if finding.verdict == UNCHECKED:
                        finding.reason = str(error)
    return [each for each in findings if each.served_by or each.verdict != AGREES or is_saved_case]


def saved_calls(folder: Path) -> list[list[Path]]:
    """Graphs come first, and then the largest, in case time runs out."""
    by_key: dict[str, list[Path]] = {}
    for path in sorted(folder.glob("*/call.json")):
        by_key.setdefault(path.parent.name.split("-")[0], []).append(path.parent)

    def order(samples: list[Path]) -> tuple[bool, int]:
        return Call.load(samples[0]).kind == "operator", -sum(
            path.stat().st_size for path in samples[0].iterdir()
        )

    return sorted(by_key.values(), key=order)


class Reviewer:
    def __init__(self, settings: dict[str, str], scratch: str, is_saved_case: bool) -> None:
        # Verdicts are on float32. What bfloat16 changes is then measured against that.
        self._settings, self._is_saved_case = {**settings, "MXOP_PRECISION": ""}, is_saved_case
        self._where = scratch, time.monotonic() + MOST_SECONDS
        self._mxop, self._stock = (
            Worker(name, self._settings, *self._where) for name in ("mxop", "stock")
        )
        self._rounds = "16" in {**os.environ, **settings}.get("MXOP_PRECISION", "")
        self._as_run = Worker("mxop", settings, *self._where) if self._rounds else self._mxop
        self._avoiding: list[str] = []  # what has helped so far

    def close(self) -> None:
        self._mxop.close()
        self._stock.close()
        self._as_run.close()

    def review(self, finding: Finding, samples: list[Path]) -> None:
        verdicts: list[tuple[str, str, Path]] = []
        for sample in samples:
            if obstacle := Call.load(sample).obstacle:
                if verdicts:
                    break
                raise NoAnswer(obstacle)
            finding.served_by = sorted({*finding.served_by, *self._mxop.ask("run", sample)})
            for kind, change in (
                self._as_run.ask("rounding", sample).items() if self._rounds else ()
            ):
                finding.rounding[kind] = max(change, finding.rounding.get(kind, 0))
            job = "judge_replay" if self._is_saved_case or finding.rounding else "judge_program"
            verdict, reason = self._stock.ask(job, sample)
            verdicts.append((verdict, reason, sample))
            if verdict == WRONG:
                break
        finding.verdict, finding.reason, sample = max(
            verdicts, key=lambda each: SEVERITY.index(each[0])
        )
        if finding.verdict == WRONG:
            finding.case, finding.avoided_by = self._keep(sample), "none"
            finding.avoided_by = self._find_setting(sample)
        if finding.served_by:
            for turn in range(6):  # noise only ever adds time
                if turn < 2 or finding.is_slower:
                    self._time(finding, sample)

    def _time(self, finding: Finding, sample: Path) -> None:
        times = []
        for worker, best in (
            (self._as_run, finding.mxop_seconds),
            (self._stock, finding.stock_seconds),
        ):
            time.sleep(0.005)  # while the other's threads spin
            seconds = worker.ask("seconds", sample)
            times.append(min(seconds, best or seconds))
        finding.mxop_seconds, finding.stock_seconds = times

    def _keep(self, sample: Path) -> str:
        if self._is_saved_case:
            return str(sample)
        case = tempfile.mkdtemp(prefix="mxop-case-")  # which only its owner can enter
        for path in sample.iterdir():
            os.chmod(shutil.copy(path, case), 0o600)
        return case

    def _find_setting(self, sample: Path) -> str:
        """Turns off one part at a time, until the replay is right."""
        served = self._mxop.ask("run", sample)
        if self._stock.ask("judge_replay", sample)[0] != WRONG:
            return "none"
        operators = {node["op"] for node in Call.load(sample).nodes()} - {"null"}
        features = ["serving"] * ("fused layer" in served) + ["fusion"] * (len(operators) > 1)
        names = [*self._avoiding, *features, "memory_pool", *sorted(operators)]
        now = {**os.environ, **self._settings}.get("MXOP_REPLACE", "").strip()
        for name in dict.fromkeys(names):
            setting = f"{now},-{name}".lstrip(",")
            worker = Worker("mxop", {**self._settings, "MXOP_REPLACE": setting}, *self._where)
            # An operator that mxop does not replace fails the load.
            with contextlib.closing(worker), contextlib.suppress(NoAnswer):
                worker.ask("run", sample)
                if self._stock.ask("judge_replay", sample)[0] in (AGREES, NEARER):
                    self._avoiding.append(name)
                    return setting
        return "none"
