"""Runs MXNet's own unit tests under `mxop run`, and lists those that pass only without mxop.

Usage: make test-mxnet MXNET=CHECKOUT, with Apache MXNet at the tag 1.9.1. ARGS reaches pytest.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

FILES = "unittest/test_*.py", "mkl/test_mkldnn.py", "mkl/test_subgraph.py"
LEFT_OUT = [
    # These download models or data.
    *("model_zoo", "test_io.py", "test_image.py", "test_gluon_data.py", "test_contrib_text.py"),
    *("test_hybrid_static_memory", "test_datasets"),
    "test_profiler.py",  # restarts the profiler's thread, which then fails at random in stock too
    "test_multilamb",  # takes many minutes
    "test_np_cumsum",  # expects the errors of a running sum in float16
    "test_zero_prop and not test_zero_prop2",  # expects equal memory of a fused and a plain graph
]


def failures(folder: Path, arguments: list[str], **settings: str) -> set[str]:
    """The tests that fail. If the process dies, its first argument counts as one."""
    with tempfile.TemporaryDirectory() as cache:
        pytest = ["-m", "pytest", *arguments, "-q", "--disable-warnings", f"-ocache_dir={cache}"]
        command = [sys.executable, "-m", "mxop", "run", *pytest, "--rootdir=."]
        status = subprocess.call(command, cwd=folder, env={**os.environ, **settings})
        failed = Path(cache, "v/cache/lastfailed")
        if failed.exists():
            return set(json.loads(failed.read_text()))
        return set() if status in (0, 5) else {arguments[0]}  # 5: no test was chosen


def main(checkout: str, *arguments: str) -> int:
    tests = Path(checkout).expanduser() / "tests/python"
    files = sorted(str(path.relative_to(tests)) for each in FILES for path in tests.glob(each))
    if not files:
        raise SystemExit(f"There are no tests in {tests}.\n{__doc__}")
    os.environ.setdefault("MXNET_MODULE_SEED", "0")
    chosen = ["-k", " and ".join(f"not ({each})" for each in LEFT_OUT), *arguments]
    ours: list[str] = []
    # In the checkout they would leave files, and their child processes would import its mxnet.
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(tests, Path(folder, "tests/python"))
        for file in files:
            # Some fail in stock too, mostly since they use numpy in ways that it no longer takes.
            failed = sorted(failures(copy, [file, *chosen]))
            ours += [
                test
                for test in failed
                if not failures(copy, [test, *chosen, "--tb=no"], MXOP_REPLACE="none")
            ]
    print(f"\n{len(ours)} tests fail only under mxop.", *ours, sep="\n")
    return bool(ours)


if __name__ == "__main__":
    if len(sys.argv) < 2 or not sys.argv[1]:
        raise SystemExit(__doc__)
    sys.exit(main(*sys.argv[1:]))
