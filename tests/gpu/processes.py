"""For pytest: fresh processes that use the harness."""

import functools
import os
import subprocess
import sys
import textwrap

from gpu import build

PATH = f"{build.ROOT}:{build.ROOT / 'tests/helpers'}"


def python(*arguments, environment=os.environ, **settings):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**environment, "PYTHONPATH": PATH, "OPENBLAS_NUM_THREADS": "1", **settings},
        cwd=build.ROOT / "tests",
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@functools.lru_cache(maxsize=None)
def host():
    return build.host_environment()


def on_host(*pieces, **settings):
    """Runs code on the host back end, and returns what it prints."""
    imports = "import os\nfrom gpu import library, log\nfrom gpu.device import Device\n"
    script = imports + "\n".join(map(textwrap.dedent, pieces))
    result = python("-c", script, environment=host(), **settings)
    assert result.returncode == 0, f"status {result.returncode}: {result.stdout[-5000:]}"
    return result.stdout
