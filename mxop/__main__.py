"""The command line."""

from __future__ import annotations

import argparse
import importlib
import sys
from typing import Iterable

from mxop._cli.run import command as run
from mxop._version import __version__

MODULES = {
    "run": "run.command",
    "replay": "replay",
    "doctor": "doctor.command",
    "bench": "bench.command",
}


def make_parser(names: Iterable[str] = MODULES) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mxop")
    parser.add_argument("--version", action="version", version=f"mxop {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name in names:
        module = importlib.import_module(f"mxop._cli.{MODULES[name]}")
        summary = module.__doc__
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    return parser


def main() -> None:
    # What follows `run` is the program's, and argparse must not look at it.
    if sys.argv[1:2] == ["run"]:
        own, program = run.split(sys.argv[2:])
        if program[:1] not in ([], ["-h"], ["--help"]):
            # The other commands' imports would delay every program.
            run.start(program, own, make_parser(["run"]).parse_args(["run", *own, "program"]))
    options = make_parser().parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
