"""The command line."""

from __future__ import annotations

import argparse
import sys

from mxop._bench import command as bench
from mxop._doctor import command as doctor
from mxop._run import command as run


def main() -> None:
    parser = argparse.ArgumentParser(prog="mxop")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in ("run", run), ("doctor", doctor), ("bench", bench):
        summary = module.__doc__
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    # What follows `run` is the program's, and argparse must not look at it.
    if sys.argv[1:2] == ["run"] and sys.argv[2:3] not in ([], ["-h"], ["--help"]):
        run.start(sys.argv[2:])
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
