"""What a check prints."""

from __future__ import annotations

import shlex
from collections import defaultdict
from typing import Mapping

from mxop._check.calls import AGREES, NEARER, UNCHECKED, WRONG
from mxop._check.review import Finding
from mxop._version import __version__

MOST_ROWS = 8
# These are neither operators nor graphs.
NOT_REPLAYED = "Trainer.step", "Module.update", "clip_global_norm"


def not_replayed(ran: Mapping[str, int]) -> list[Finding]:
    reason = "only operators, blocks and executors are replayed"
    return [Finding(name, reason=reason) for name in NOT_REPLAYED if ran.get(name)]


def describe(findings: list[Finding]) -> str:
    if not findings:
        return f"\nmxop {__version__} served no call that could be saved, so nothing was checked.\n"
    lines = ["", f"mxop {__version__} beside stock MXNet, on this program's own data"]
    timed = sorted(
        (each for each in findings if each.stock_seconds),
        key=lambda each: -(each.stock_seconds or 0),
    )
    if timed:
        lines.append(f"{'mxop ms':>9} {'stock ms':>9}  call")
        lines += [f"{_times(each)}  {each.call}: {each.verdict}" for each in timed[:MOST_ROWS]]
        lines += _more(timed, " " * 21)
    if slower := [each for each in timed if each.is_slower]:
        lines.append("Slower under mxop:")
        lines += [f"{_times(each)}  {each.call}" for each in slower]
    if rounded := sorted(
        (each for each in findings if each.rounding), key=lambda each: -max(each.rounding.values())
    ):
        lines.append("The verdicts are on float32. MXOP_PRECISION=bfloat16 then changes:")
        for each in rounded[:MOST_ROWS]:
            changes = (f"{kind} by {100 * change:.2g}%" for kind, change in each.rounding.items())
            lines.append(f"  {each.call}: {', '.join(changes)}")
        lines += _more(rounded, "  ")
    by_verdict = {
        verdict: [each for each in findings if each.verdict == verdict]
        for verdict in (AGREES, NEARER, WRONG, UNCHECKED)
    }
    if nearer := by_verdict[NEARER]:
        lines.append("Nearer the truth than stock:")
        lines += [f"  {each.call}: {each.reason}" for each in nearer[:MOST_ROWS]] + _more(
            nearer, "  "
        )
    by_reason = defaultdict(list)
    for each in by_verdict[UNCHECKED]:
        by_reason[each.reason].append(each.call)
    for reason, calls in by_reason.items():
        lines.append(f"Not checked, because {reason}:")
        lines += [f"  {call}" for call in calls[:MOST_ROWS]] + _more(calls, "  ")
    for each in by_verdict[WRONG]:
        lines += [
            f"WRONG: {each.call}: {each.reason}",
            f"  To avoid it, set MXOP_REPLACE={shlex.quote(each.avoided_by)}",
            f"  To replay it, run: mxop replay {shlex.quote(each.case)}",
        ]
    if by_verdict[WRONG]:
        lines.append("A saved case holds your data and weights. Only your user can read it.")
    counts = ", ".join(
        f"{len(found)} {words}"
        for words, found in zip(
            ["agreeing", "nearer the truth", "wrong", "not checked"], by_verdict.values()
        )
    )
    lines.append(f"Distinct calls: {counts}. Slower under mxop: {len(slower)}.")
    return "\n".join([*lines, ""])


def _times(finding: Finding) -> str:
    return " ".join(
        f"{(each or 0) * 1e3:9.3f}" for each in (finding.mxop_seconds, finding.stock_seconds)
    )


def _more(rows: list[Finding] | list[str], indent: str) -> list[str]:
    return [f"{indent}and {len(rows) - MOST_ROWS} more"] if len(rows) > MOST_ROWS else []
