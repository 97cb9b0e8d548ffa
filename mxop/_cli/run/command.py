"""Run an unchanged Python program with mxop loaded."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import sys
from pathlib import Path
from typing import NoReturn

from mxop._library import library_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--report] (script.py | -m module) [argument ...]"
    parser.add_argument(
        "--report",
        action="store_true",
        help="at exit, print what ran on mxop, what was fused, and what went to stock and why",
    )
    parser.add_argument("program", help="a script, or -m and a module, and then its arguments")


def start(arguments: list[str], report: bool) -> NoReturn:
    """This process becomes a plain Python, so the program can see no difference in how it runs."""
    if _is_python(arguments[0]):
        raise SystemExit(f"mxop run starts Python itself. Type: {_instead(arguments, report)}")
    if arguments[0].startswith("--"):
        raise SystemExit(f"mxop run: unknown option {arguments[0]}. Its only option is --report")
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
    if report:
        os.environ["_MXOP_REPORT"] = str(os.getpid())
    os.execv(sys.executable, [sys.executable, *_own_python_options(), *arguments])


def _is_python(word: str) -> bool:
    """A folder or a script that has such a name is a program like any other."""
    path = Path(word)
    if not re.fullmatch(r"python[\d.]*", path.name) or (path / "__main__.py").exists():
        return False
    if not path.is_file():
        return True
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def _instead(arguments: list[str], report: bool) -> str:
    """The command that means what `mxop run python ...` was meant to."""
    python, *program = arguments
    options = []
    while program and program[0].startswith("-") and not program[0].startswith(("-m", "-c")):
        options.append(program.pop(0))
        if options[-1] in ("-W", "-X") and program:
            options.append(program.pop(0))
    launcher = [python, *options, "-m", "mxop"] if options or os.sep in python else ["mxop"]
    return shlex.join([*launcher, "run", *["--report"] * report, *(program or ["script.py"])])


def _own_python_options() -> list[str]:
    """Such as the -u of `python -u -m mxop run`."""
    words = os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")[:-1]
    options = words[1 : -len(sys.argv)]
    if options and options[-1].startswith("-") and options[-1].endswith("m"):
        options[-1] = options[-1][:-1]
    return [option for option in options if option != "-"]
