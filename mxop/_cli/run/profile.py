"""What `mxop run --profile` prints once the program has ended."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from typing import Any, Callable, Iterable

from mxop._cli.run.report import why_stock
from mxop._cli.run.timings import SET_UP, Line, Timings
from mxop._version import __version__

MOST_ROWS = 12
LEAST_SHARE = 0.002  # of a row


@dataclasses.dataclass
class Row:
    what: str
    seconds: float = 0
    calls: int = 0


@dataclasses.dataclass
class Profile:
    """The rows are whole, and the longest come first."""

    steady_seconds: float  # of the clock
    by_operator: list[Row]
    by_call: list[Row]
    set_up: list[Row]
    workers: list[Row]
    workers_cpu_seconds: float
    pool_bytes: int
    peak_bytes: int


def summarize(timings: Timings, status: dict[str, Any]) -> Profile:
    lines = sorted(timings.lines.values(), key=lambda line: line.first_start)
    set_up, steady, seconds = _split([line for line in lines if not line.in_worker])

    def with_runner(line: Line) -> str:
        if line.runner == "stock":
            return f"{line.operator}: stock, because {why_stock(line, status['turned_off'])}"
        around = f" around stock's kernel, because {line.reason}" * bool(line.reason)
        return line.operator + f": mxop{around}" * (line.runner == "mxop")

    def with_layer(line: Line) -> str:
        what = line.operator + f" [{line.members}]" * bool(line.members)
        return f"{line.layer}: " * bool(line.layer) + f"{what} {line.shapes}: {line.runner}"

    def as_set_up(line: Line) -> str:
        return "making parameters" if line.layer == SET_UP else line.operator

    return Profile(
        max(seconds, sum(line.seconds for line in steady)),
        _rows(steady, with_runner),
        _rows((line for line in steady if line.runner != "job"), with_layer),
        _rows(set_up, as_set_up),
        _rows((line for line in lines if line.in_worker), with_runner),
        timings.workers_cpu_seconds,
        status["pool_bytes"],
        status["peak_bytes"],
    )


def _split(lines: list[Line]) -> tuple[list[Line], list[Line], float]:
    """The set-up, the steady state, and the seconds on the clock that this took.

    Set-up is making parameters, each layer's first call of each operator, and all that is over by
    the second step. That begins when the first layer is called again.
    """
    repeated = [line for line in lines if line.calls > 1 and line.layer != SET_UP]
    again = next((line for line in repeated if line.layer), repeated[0] if repeated else None)
    second_step = again.second_start if again else 0
    set_up, steady, seen = [], [], set()
    for line in lines:
        key = line.name, line.layer or line.shapes
        if (
            line.layer == SET_UP
            or line.last_end < second_step
            or (key not in seen and line.calls == 1)
        ):
            set_up.append(line)
        elif key in seen:
            steady.append(line)
        else:
            set_up.append(dataclasses.replace(line, calls=1, seconds=line.first_seconds))
            steady.append(
                dataclasses.replace(
                    line, calls=line.calls - 1, seconds=line.seconds - line.first_seconds
                )
            )
        seen.add(key)
    if not steady:
        return set_up, steady, 0
    firsts = [
        line.first_start + line.first_seconds for line in lines if line.first_start < second_step
    ]
    start, end = max(firsts, default=steady[0].first_start), max(line.last_end for line in steady)
    later = sum(line.seconds for line in set_up if start <= line.first_start < end)
    return set_up, steady, end - start - later


def _rows(lines: Iterable[Line], what_of: Callable[[Line], str]) -> list[Row]:
    rows: dict[str, Row] = defaultdict(lambda: Row(""))
    for line in lines:
        what = what_of(line)
        rows[what] = Row(what, rows[what].seconds + line.seconds, rows[what].calls + line.calls)
    return sorted(rows.values(), key=lambda row: -row.seconds)


def describe(profile: Profile) -> str:
    steady, cpu = profile.steady_seconds, profile.workers_cpu_seconds
    lines = ["", f"mxop {__version__}: where the time went"]
    if profile.by_operator:
        lines += _table(
            f"The steady state took {steady:.2f} s. By operator:",
            profile.by_operator,
            steady,
            "Python, input and output, and waiting",
        )
        lines += _table("Its costliest calls, by layer and input shapes:", profile.by_call, steady)
    else:
        lines.append("No call was repeated, so there is no steady state.")
    if profile.workers:
        cpu = max(cpu, sum(row.seconds for row in profile.workers))
        lines += _table(
            f"Workers, such as a DataLoader's, computed for {cpu:.2f} s:",
            profile.workers,
            cpu,
            "Python, and input and output",
        )
    if total := sum(row.seconds for row in profile.set_up):
        lines += _table(
            f"Apart from that, set-up and first calls took {total:.2f} s in operators:",
            profile.set_up,
            total,
            most=3 if profile.by_operator else MOST_ROWS,
        )
    if profile.peak_bytes:
        lines.append(
            f"\nThe peak memory was {profile.peak_bytes / 1e6:.0f} MB. "
            f"mxop kept at most {profile.pool_bytes / 1e6:.0f} MB of freed arrays for reuse."
        )
    return "\n".join([*lines, ""])


def _table(
    heading: str, rows: list[Row], whole: float, outside: str = "", most: int = MOST_ROWS
) -> list[str]:
    shown = [row for row in rows[:most] if row.seconds >= LEAST_SHARE * whole]
    if outside:
        rest = rows[len(shown) :]
        shown += [
            Row(
                "all other operators",
                sum(row.seconds for row in rest),
                sum(row.calls for row in rest),
            )
        ] * bool(rest)
        shown.append(Row(f"outside operators: {outside}", whole - sum(row.seconds for row in rows)))
    lines = ["", heading, f"{'seconds':>9} {'share':>6} {'calls':>9}"]
    return lines + [
        f"{row.seconds:9.3f} {row.seconds / whole:6.1%} {row.calls or '':>9}  {row.what}"
        for row in shown
    ]
