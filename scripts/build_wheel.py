"""Builds one manylinux2014 wheel for every supported Python. `make wheel` runs this.

Usage: python scripts/build_wheel.py TOOLCHAIN, the folder of conda-forge's g++ for glibc 2.17.
"""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

PLATFORM = "manylinux2014_x86_64"
# The newest versions of symbols in that platform's libstdc++, which is GCC 4.8's.
NEWEST = {"GLIBCXX": (3, 4, 19), "CXXABI": (1, 3, 7)}
# The process has loaded both already. A second OpenMP runtime would compete with MXNet's.
NOT_BUNDLED = ["libmxnet.so", "libgomp.so.1"]
# mxop must share libmxnet's empty string, and its exceptions in flight. Either of the two functions
# leads to those.
EMPTY_STRING = "_ZNSs4_Rep20_S_empty_rep_storageE"
EXCEPTIONS = {"__cxa_throw", "__cxa_get_globals"}
# A kind of symbol, and the section that a stand-in for it goes in.
SECTIONS = {"FUNC": ".text", "OBJECT": ".data", "TLS": '.section .tdata,"awT"'}


def file_of(compiler: str, name: str) -> str:
    return subprocess.check_output([compiler, f"-print-file-name={name}"], text=True).strip()


def old_symbols(runtime: str) -> dict[str, list[tuple[str, str]]]:
    """The kind and the name of each symbol that the platform has too, by its version."""
    listing = subprocess.check_output(["readelf", "--wide", "--dyn-syms", runtime], text=True)
    defined = r"(FUNC|OBJECT|TLS) +\w+ +\w+ +\d+ (\w+)@@?(GLIBCXX|CXXABI)_([\d.]+)$"
    latest: dict[str, tuple[tuple[int, ...], str, str]] = {}
    for kind, name, family, number in re.findall(defined, listing, re.MULTILINE):
        version = tuple(map(int, number.split(".")))
        if latest.get(name, ((),))[0] < version <= NEWEST[family]:
            latest[name] = version, f"{family}_{number}", kind
    symbols = defaultdict(list)
    for name, (_, label, kind) in latest.items():
        symbols[label].append((kind, name))
    return symbols


def make_old_runtime(compiler: str, folder: Path) -> None:
    """Makes -lstdc++ mean the platform's shared library, and a static copy of only what it lacks.

    A whole static copy would not do. Strings and exceptions pass between mxop and libmxnet.
    """
    symbols = old_symbols(file_of(compiler, "libstdc++.so"))
    (folder / "old.s").write_text(
        "".join(
            f"{SECTIONS[kind]}\n.globl {name}\n.type {name} STT_{kind}\n{name}: .byte 0\n"
            for members in symbols.values()
            for kind, name in members
        )
    )
    (folder / "old.map").write_text(
        "".join(
            f"{label} {{ {' '.join(f'{name};' for _, name in members)} }};\n"
            for label, members in symbols.items()
        )
    )
    options = ["-shared", "-nostdlib", "-Wl,-soname,libstdc++.so.6,--version-script=old.map"]
    subprocess.run([compiler, *options, "old.s", "-o", "old.so"], cwd=folder, check=True)
    archive = file_of(compiler, "libstdc++.a")
    (folder / "libstdc++.so").write_text(f'INPUT("{folder / "old.so"}" "{archive}")\n')


def finish(wheel: Path) -> None:
    """Removes the toolchain's folder from each library's search path, and checks the linking."""
    subprocess.run(["wheel", "unpack", wheel, "--dest", wheel.parent / "unpacked"], check=True)
    (tree,) = wheel.parent.glob("unpacked/*")
    subprocess.run(["patchelf", "--remove-rpath", *tree.glob("mxop/*.so")], check=True)
    listing = ["nm", "--dynamic", "--undefined-only", str(tree / "mxop/libmxop.so")]
    imported = set(re.findall(r"\w+", subprocess.check_output(listing, text=True)))
    if EMPTY_STRING not in imported or not EXCEPTIONS & imported:
        raise SystemExit("The library has its own copy of libstdc++'s strings or exceptions")
    subprocess.run(["wheel", "pack", tree, "--dest-dir", wheel.parent], check=True)


def main(toolchain: Path) -> None:
    gcc, gxx = (str(toolchain / f"bin/x86_64-conda-linux-gnu-{name}") for name in ("gcc", "g++"))
    with tempfile.TemporaryDirectory() as folder:
        make_old_runtime(gxx, Path(folder))
        os.environ.update(
            CC=gcc,
            CXX=gxx,
            CXXFLAGS=shlex.join([f"-L{folder}", "-s"]),
            CPPFLAGS="-DPy_LIMITED_API=0x03080000",
            LDSHARED=f"{gcc} -shared -s",  # Python's own may name a folder of this machine
            PATH=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        )
        # By way of an sdist, so that nothing of an earlier build gets in.
        subprocess.run(["pyproject-build", "--no-isolation", "--outdir", folder], check=True)
        (wheel,) = Path(folder).glob("*.whl")
        finish(wheel)
        options = [f"--plat={PLATFORM}", "--only-plat", *(f"--exclude={n}" for n in NOT_BUNDLED)]
        subprocess.run(["auditwheel", "repair", *options, "--wheel-dir=dist", wheel], check=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]).resolve())
