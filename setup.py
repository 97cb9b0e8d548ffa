"""Builds mxop/libmxop.so, and the Cython loop of clip_global_norm."""

from __future__ import annotations

import runpy
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

LIBRARY = "mxop.libmxop"


class BuildExtensions(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        filename = Path(super().get_ext_filename(fullname))
        # It is not a Python module, so it has no tag.
        is_library = fullname.endswith("libmxop")
        return str(filename.with_name("libmxop.so") if is_library else filename)

    def build_extension(self, ext: Extension) -> None:
        if ext.name == LIBRARY:
            build_library = runpy.run_path("scripts/build_library.py")["build_library"]
            build_library(Path(self.get_ext_fullpath(ext.name)))
        else:
            super().build_extension(ext)


setup(
    ext_modules=[
        Extension(LIBRARY, sources=[]),
        *cythonize("mxop/_enqueue.pyx", build_dir="build/cython", language_level=3),
    ],
    cmdclass={"build_ext": BuildExtensions},
)
