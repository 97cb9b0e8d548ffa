"""Copies of the project, in which the library can be changed and built again. Needs no MXNet."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def copy_project(folder):
    """The working tree's files and the compiled objects, but nothing else that git ignores."""
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    shutil.copytree(ROOT / "build/objects", folder / "build/objects")


def build_in(folder, **kernel_flags):
    """Takes more compiler flags for the kernels of each instruction set."""
    for extension in ROOT.glob("mxop/_enqueue*.so"):
        shutil.copy(extension, folder / "mxop")
    code = f"""
from scripts.build_library import INSTRUCTION_SETS, Path, build_library
flags = {{name: own + {kernel_flags}.get(name, []) for name, own in INSTRUCTION_SETS.items()}}
build_library(Path("mxop/libmxop.so"), flags)
"""
    subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)


def pytest_in(folder, *arguments, environment=os.environ, **settings):
    """Runs the copy's tests on the copy's library, as far as the first failure."""
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-x", *arguments],
        env={**environment, "PYTHONPATH": str(folder), **settings},
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def address_sanitizer_environment():
    """Lets a process that was built without it load libraries that were built with it."""
    compiler = os.environ.get("CXX", "g++").split()
    runtimes = [
        subprocess.check_output([*compiler, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libubsan.so", "libstdc++.so")
    ]
    options = "detect_leaks=0:quarantine_size_mb=16:malloc_context_size=0"
    return {**os.environ, "LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": options}
