"""Run an unchanged Python program with mxop loaded, and with its clip_global_norm as Gluon's."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path
from typing import NoReturn

from mxop._library import library_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (script.py | -m module) [argument ...]"
    parser.add_argument("program", help="a script, or -m and a module, and then its arguments")


def start(arguments: list[str]) -> NoReturn:
    """This process becomes a plain Python, so the program can see no difference in how it runs."""
    if arguments[0].startswith("-") and not arguments[0].startswith(("-m", "-c")):
        raise SystemExit(
            f"mxop run: expected a script or -m, but got {arguments[0]}. Python's own options go "
            "first, as in: python -u -m mxop run script.py"
        )
    if sys.flags.ignore_environment or sys.flags.no_site:
        raise SystemExit("mxop run: Python's options -E, -I and -S would keep mxop from loading")
    try:
        library_path()
    except FileNotFoundError as error:
        raise SystemExit(f"mxop run: {error}") from None
    folders = [str(Path(__file__).resolve().with_name("site")), os.environ.get("PYTHONPATH")]
    os.environ.update(PYTHONPATH=os.pathsep.join(filter(None, folders)), _MXOP_RUN=sys.prefix)
    os.execv(sys.executable, [sys.executable, *_own_python_options(), *arguments])


def _own_python_options() -> list[str]:
    """Such as the -u of `python -u -m mxop run`."""
    words = os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")[:-1]
    options = words[1 : -len(sys.argv)]
    if options and options[-1].startswith("-") and options[-1].endswith("m"):
        options[-1] = options[-1][:-1]
    return [option for option in options if option != "-"]
