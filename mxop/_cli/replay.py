"""Compare mxop with stock MXNet on a case that `mxop run --check` has saved."""

from __future__ import annotations

import argparse
from pathlib import Path

from mxop._check import review, summary
from mxop._check.calls import ARRAYS, UNCHECKED, WRONG


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("case", type=Path, help="its folder")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    case = options.case.resolve()
    if missing := [name for name in ("call.json", ARRAYS) if not (case / name).is_file()]:
        raise SystemExit(f"mxop replay: {options.case} is not a saved case. It has no {missing[0]}")
    (finding,) = review.review([[case]], is_saved_case=True)
    print(summary.describe([finding]), end="")
    raise SystemExit({WRONG: 1, UNCHECKED: 2}.get(finding.verdict, 0))
