"""Copies of the project, in which the library can be changed and built again. Needs no MXNet."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def copy_project(folder):
    """The working tree's files, but nothing that git ignores."""
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)


def build(project, target, **settings):
    """Builds what has changed, in the folder that `make` uses, and returns the library's path."""
    tools, mxnet = Path(sys.executable).parent, importlib.util.find_spec("mxnet").origin
    settings.update(
        CMAKE_MAKE_PROGRAM=tools / "ninja", MXNET_FOLDER=Path(mxnet).parent, PYTHON=sys.executable
    )
    options = [f"-D{name}={value}" for name, value in settings.items()]
    folder = project / "build/cmake"
    for arguments in ["-GNinja", f"-B{folder}", *options], ["--build", folder, "--target", target]:
        subprocess.run([tools / "cmake", *arguments], cwd=project, check=True)
    return folder / f"lib{target}.so"


def install(library, folder):
    """Makes it the library of a copy."""
    for extension in ROOT.glob("mxop/_*.so"):
        shutil.copy(extension, folder / "mxop")
    shutil.copy(library, folder / "mxop/libmxop.so")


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
