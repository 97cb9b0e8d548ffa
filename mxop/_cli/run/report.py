"""What `mxop run --report` and `--profile` print as the program ends."""

from __future__ import annotations

import contextlib
import os
import sys
import textwrap

import mxnet as mx

from mxop._cli.run.profile import Profile
from mxop._status import Status, read_status


def at_exit(process: int, is_the_program: bool, counts: bool, profile: Profile | None) -> None:
    """A forked child counts with its parent. Any other child reports for itself, if it has news."""
    if os.getpid() != process:
        return
    with contextlib.suppress(Exception):  # a failure that the program never asked about
        mx.nd.waitall()
    if profile:
        profile.end()
    status = read_status()
    if is_the_program or status["ran"] or status["fused"] or status["stock"]:
        subject = "this program" if is_the_program else f"child process {process}"
        with contextlib.suppress(OSError, ValueError, AttributeError):
            sys.stdout.flush()  # so that the report comes last in a log of both
        texts = [describe(status, subject) * counts, profile.describe(status) if profile else ""]
        # The program may have closed or replaced sys.stderr.
        with contextlib.suppress(OSError):
            os.write(2, "".join(texts).encode())


def describe(status: Status, subject: str) -> str:
    declined = {
        f"{name}, because {reason}": count
        for name, reasons in status["stock"].items()
        for reason, count in reasons.items()
    }
    lines = [f"mxop {status['version']}: what it did for {subject}"]
    for heading, counts in [
        ("Calls that ran on mxop", status["ran"]),
        ("Places that were fused in graphs", status["fused"]),
        ("Calls that went to stock", declined),
    ]:
        lines.append(f"{heading}:" if counts else f"{heading}: none")
        lines += [f"{count:12,}  {name}" for name, count in counts.items()]
    if status["turned_off"]:
        names = ", ".join(status["turned_off"])
        lines += textwrap.wrap(f"Turned off by MXOP_REPLACE: {names}", 100, subsequent_indent="  ")
    return "\n".join(["", *lines, ""])
