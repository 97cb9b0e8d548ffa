"""Runs the program as a child, and then prints what its processes have left in a folder.

So there is a summary however the program ends, and checking it takes nothing from it.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any, NoReturn

from mxop._check import review, summary
from mxop._check.calls import WRONG
from mxop._cli.run import profile, report
from mxop._cli.run.timings import Timings

FORWARDED = {
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
}


def supervise(
    command: list[str], environment: dict[str, str], options: argparse.Namespace
) -> NoReturn:
    chosen = [name for name in ("check", "profile", "report") if getattr(options, name)]
    with tempfile.TemporaryDirectory(prefix="mxop-") as folder:
        environment["_MXOP_WATCH"] = json.dumps([folder, chosen])
        if not options.check:  # a GPU kernel that is being captured cannot be waited for
            environment["MXNET_ENABLE_CUDA_GRAPHS"] = "0"
        status = _run(command, environment)
        is_wrong = _summarize(Path(folder), options)
    if os.WIFSIGNALED(status):
        with contextlib.suppress(OSError):  # SIGKILL has no handler
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        os.kill(os.getpid(), os.WTERMSIG(status))
    sys.exit(os.WEXITSTATUS(status) or int(is_wrong))


def _run(command: list[str], environment: dict[str, str]) -> int:
    """This process must have no other thread, as numpy would start, which could take a signal."""
    awaited = {*FORWARDED, signal.SIGCHLD}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    child = os.posix_spawn(command[0], command, environment, setsigmask=before)
    while True:
        received = signal.sigwaitinfo(awaited)
        if received.si_signo in FORWARDED and received.si_pid:  # the terminal's reach both anyway
            os.kill(child, received.si_signo)
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            while signal.sigtimedwait(awaited, 0):  # these were meant for the program
                pass
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
            return status


def _summarize(folder: Path, options: argparse.Namespace) -> bool:
    """Returns whether mxop is wrong."""
    results: dict[str, Any] = {}
    status, timings, findings = report.merged_status(folder), Timings(folder), []
    if not (folder / "imported").exists():
        _say("mxop: the program did not import MXNet, so mxop did nothing in it\n")
    elif options.check:
        calls = review.saved_calls(folder)
        _say(f"\nmxop: replaying {len(calls)} distinct calls. Ctrl-C ends that early.\n")
        findings = review.review(calls) + summary.not_replayed(status["ran"])
        results["check"] = [{**vars(each), "is_slower": each.is_slower} for each in findings]
    else:
        status["not_replaced"] = report.not_replaced(timings, status["turned_off"])
    if (folder / "imported").exists():
        if options.report:
            results["report"] = status
            _say(report.describe(status))
        if options.profile:
            found = profile.summarize(timings, status)
            results["profile"] = dataclasses.asdict(found)
            _say(profile.describe(found))
        if options.check:
            _say(summary.describe(findings))
    if options.json:
        with options.json as file:
            json.dump(results, file, indent=1)
    if options.trace:
        with options.trace as file:
            timings.write_trace(file)
    return any(each.verdict == WRONG for each in findings)


def _say(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, text.encode())
