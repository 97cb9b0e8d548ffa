"""Runs a program under `mxop run --check`."""

import json
import os
import subprocess
import sys
import textwrap

from support import QUICK_IMPORT

NEARER, WRONG, UNCHECKED = "mxop is nearer the truth", "mxop is wrong", "not checked"


def mxop_command(folder, *arguments, **environment):
    """Saved cases go to the folder too."""
    return subprocess.run(
        [sys.executable, "-m", "mxop", *arguments],
        cwd=folder,
        env={**os.environ, "TMPDIR": str(folder), **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )


def checked(folder, program, **environment):
    """How the command ended, and its findings by the calls' labels."""
    code = QUICK_IMPORT + textwrap.dedent(program)
    done = mxop_command(folder, "run", "--check", "--json", "found.json", "-c", code, **environment)
    found = json.loads((folder / "found.json").read_text())["check"]
    return done, {each["call"]: each for each in found}


def verdicts(findings):
    return {call: each["verdict"] for call, each in findings.items()}
