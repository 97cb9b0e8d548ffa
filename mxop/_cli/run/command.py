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

FLAGS = {
    "--check": "compare mxop's results and times with stock MXNet's, on the program's own data",
    "--profile": "show which operators and layers hold the time, and whether mxop ran them",
    "--report": "list what ran on mxop, what was fused, and what went to stock and why",
}
FILES = {
    "--json": "also save the results here",
    "--trace": "with --profile, save a trace that Perfetto opens",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [option ...] (script.py | -m module | command) [argument ...]"
    for flag, text in FLAGS.items():
        parser.add_argument(flag, action="store_true", help=text)
    for option, text in FILES.items():
        parser.add_argument(option, metavar="FILE", help=text)
    parser.add_argument(
        "program", help="a script, -m and a module, or an installed command, and then its arguments"
    )


def split(words: list[str]) -> tuple[list[str], list[str]]:
    """Our own options, and the program."""
    count = 0
    while count < len(words) and words[count].split("=")[0] in {*FLAGS, *FILES}:
        count += 1 + (words[count] in FILES)
    return words[:count], words[count:]


def start(arguments: list[str], options: list[str], parsed: argparse.Namespace) -> NoReturn:
    """The program runs in a plain Python, so it can see no difference in how it runs."""
    if _is_python(arguments[0]):
        raise SystemExit(f"mxop run starts Python itself. Type: {_instead(arguments, options)}")
    if arguments[0].startswith("--"):
        raise SystemExit(
            f"mxop run: unknown option {arguments[0]}. It has {', '.join([*FLAGS, *FILES])}"
        )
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
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, folders)),
        "_MXOP_RUN": sys.prefix,
    }
    command = [sys.executable, *_own_python_options(), *arguments]
    if installed := _installed_command(arguments[0]):
        command = [installed, *arguments[1:]]
    if options:
        _open_files(parsed)
    try:
        if options:
            from mxop._cli.run.supervisor import supervise

            supervise(command, environment, parsed)
        os.execve(command[0], command, environment)
    except OSError as error:
        cause = f"cannot start {command[0]}: {error.strerror}"
        raise SystemExit(f"mxop run: {cause if error.filename == command[0] else error}") from None


def _open_files(options: argparse.Namespace) -> None:
    """Before the program runs, which may take hours."""
    if options.check and options.profile:
        raise SystemExit("mxop run: --check would distort the times of --profile. Run them apart")
    if options.trace and not options.profile:
        raise SystemExit("mxop run: --trace needs --profile")
    if options.json and not (options.check or options.profile or options.report):
        raise SystemExit("mxop run: --json needs --check, --profile or --report")
    for name in "json", "trace":
        if path := getattr(options, name):
            if path.endswith(".py"):
                raise SystemExit(f"mxop run: --{name} takes a file, and would overwrite {path}")
            try:
                setattr(options, name, Path(path).open("w"))  # noqa: SIM115
            except OSError as error:
                raise SystemExit(
                    f"mxop run: --{name}: cannot write {path}: {error.strerror}"
                ) from None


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
