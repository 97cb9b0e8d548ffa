"""Builds mxop/libmxop.so with CMake, and the Cython modules."""

from __future__ import annotations

import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import cmake
import ninja
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

LIBRARY = "mxop.libmxop"
# `make wheel` builds for Python's stable ABI. The newest Cython cannot do that for Python 3.8.
STABLE_ABI = "-DPy_LIMITED_API" in os.environ.get("CPPFLAGS", "")


def find_mxnet() -> Path:
    """Does not import it, which would need CUDA for mxnet-cu112. Either wheel will do."""
    spec = importlib.util.find_spec("mxnet")
    if spec and spec.origin:
        return Path(spec.origin).parent
    folder = Path("build", "mxnet").resolve()
    if not (folder / "mxnet").exists():
        install = ["install", "--no-deps", "--no-compile", f"--target={folder}", "mxnet==1.9.1"]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return folder / "mxnet"


def build_library(target: Path) -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise SystemExit("mxop runs on Linux x86-64 only")
    mxnet = find_mxnet()
    # pip's own build environments do not last, so they keep out of the folder that `make` uses.
    folder = Path("build", "cmake" if Path(sys.prefix) in mxnet.parents else "cmake-isolated")
    settings = {
        "CMAKE_CXX_COMPILER": os.environ.get("CXX", "g++").replace(" ", ";"),
        "CMAKE_MAKE_PROGRAM": Path(ninja.BIN_DIR, "ninja"),
        "MXNET_FOLDER": mxnet,
        "PYTHON": sys.executable,
        "USER_FLAGS": os.environ.get("CXXFLAGS", ""),
    }
    if instruction_sets := os.environ.get("MXOP_INSTRUCTION_SETS"):
        settings["INSTRUCTION_SETS"] = ";".join(instruction_sets.replace(",", " ").lower().split())
    program = str(Path(cmake.CMAKE_BIN_DIR, "cmake"))
    options = [f"-D{name}={value}" for name, value in settings.items()]
    # The cache may hold the paths of another checkout, or of a build environment that is gone.
    (folder / "CMakeCache.txt").unlink(missing_ok=True)
    subprocess.run([program, "-GNinja", "--log-level=warning", f"-B{folder}", *options], check=True)
    jobs = len(os.sched_getaffinity(0))
    subprocess.run([program, "--build", str(folder), f"--parallel={jobs}"], check=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)  # a running program may have it mapped
    shutil.copy(folder / "libmxop.so", target)


class BuildExtensions(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        filename = Path(super().get_ext_filename(fullname))
        # It is not a Python module, so it has no tag.
        is_library = fullname.endswith("libmxop")
        return str(filename.with_name("libmxop.so") if is_library else filename)

    def build_extension(self, ext: Extension) -> None:
        if ext.name == LIBRARY:
            build_library(Path(self.get_ext_fullpath(ext.name)))
        else:
            super().build_extension(ext)


setup(
    ext_modules=[
        Extension(LIBRARY, sources=[]),
        *cythonize(
            [
                Extension(f"mxop.{name}", [f"mxop/{name}.pyx"], py_limited_api=STABLE_ABI)
                for name in ("_enqueue", "_invoke", "_slices")
            ],
            build_dir="build/cython",
            language_level=3,
            quiet=True,
        ),
    ],
    cmdclass={"build_ext": BuildExtensions},
    options={"bdist_wheel": {"py_limited_api": "cp38"}} if STABLE_ABI else {},
)
