"""The command line."""

from __future__ import annotations

import argparse

from mxop._bench import command as bench


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m mxop")
    commands = parser.add_subparsers(dest="command", required=True)
    bench.add_arguments(commands.add_parser("bench", help=bench.__doc__, description=bench.__doc__))
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
