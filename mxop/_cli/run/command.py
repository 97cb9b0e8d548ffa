"""Run an unchanged Python program with mxop loaded."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import NoReturn

from mxop._library import library_path

OPTIONS = "--report", "--profile"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s [--report] [--profile] (script.py | -m module | command) [argument ...]"
    )
    parser.add_argument(
        "--report",
        action="store_true",
        help="at exit, print what ran on mxop, what was fused, and what went to stock and why",
    )
    parser.add_argument(
        "--profile",
        action="store_true",
        help="at exit, print the time that each operator took, and whether mxop or stock ran it",
    )
    parser.add_argument(
        "program", help="a script, -m and a module, or an installed command, and then its arguments"
    )


def start(arguments: list[str], options: list[str]) -> NoReturn:
    """This process becomes a plain Python, so the program can see no difference in how it runs."""
    if _is_python(arguments[0]):
        raise SystemExit(f"mxop run starts Python itself. Type: {_instead(arguments, options)}")
    if arguments[0].startswith("--"):
        raise SystemExit(f"mxop run: unknown option {arguments[0]}. It has --report and --profile")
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
    if options:
        os.environ.update(_MXOP_REPORT=str(os.getpid()), _MXOP_OPTIONS=" ".join(options))
    if "--profile" in options:  # or the profiler would time whole runs of operators as one
        os.environ.update(MXNET_EXEC_BULK_EXEC_TRAIN="0", MXNET_EXEC_BULK_EXEC_INFERENCE="0")
    if command := _installed_command(arguments[0]):
        try:
            os.execv(command, [command, *arguments[1:]])
        except OSError as error:
            raise SystemExit(f"mxop run: cannot start {command}: {error.strerror}") from None
    os.execv(sys.executable, [sys.executable, *_own_python_options(), *arguments])


def _installed_command(word: str) -> str | None:
    """Those of this Python come first, since another Python would not get mxop."""
    if word.startswith("-") or os.path.isfile(word) or Path(word, "__main__.py").exists():
        return None
    folders = [sysconfig.get_path("scripts"), *os.get_exec_path()]
    command = shutil.which(word, path=os.pathsep.join(folders))
    if command is None:
        return None
    with open(command, "rb") as file:
        first_line = re.match(rb"#!(/\S*/python[\d.]*)\s", file.readline(4096))
    python = Path(os.fsdecode(first_line[1])) if first_line else Path(sys.executable)
    if python.parent.resolve() != Path(sys.executable).parent.resolve():
        raise SystemExit(
            f"mxop run: {command} belongs to {python}, but mxop to {sys.executable}. Install both "
            "in one environment"
        )
    return command


def _is_python(word: str) -> bool:
    """A folder or a script that has such a name is a program like any other."""
    path = Path(word)
    if not re.fullmatch(r"python[\d.]*", path.name) or (path / "__main__.py").exists():
        return False
    if not path.is_file():
        return True
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def _instead(arguments: list[str], own: list[str]) -> str:
    """The command that means what `mxop run python ...` was meant to."""
    python, *program = arguments
    options = []
    while program and program[0].startswith("-") and not program[0].startswith(("-m", "-c")):
        options.append(program.pop(0))
        if options[-1] in ("-W", "-X") and program:
            options.append(program.pop(0))
    launcher = [python, *options, "-m", "mxop"] if options or os.sep in python else ["mxop"]
    return shlex.join([*launcher, "run", *own, *(program or ["script.py"])])


def _own_python_options() -> list[str]:
    """Such as the -u of `python -u -m mxop run`."""
    words = os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")[:-1]
    options = words[1 : -len(sys.argv)]
    if options and options[-1].startswith("-") and options[-1].endswith("m"):
        options[-1] = options[-1][:-1]
    return [option for option in options if option != "-"]
