"""Builds the native parts of the checks with g++ alone. A GPU machine may lack make."""

import fcntl
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from project_copies import ROOT, address_sanitizer_environment

OUT = ROOT / "build/gpu"
HOST = ROOT / "tests/gpu/host"
COMPILER = shlex.split(f"{os.environ.get('CXX', 'g++')} {os.environ.get('CXXFLAGS', '')}")
FLAGS = ["-std=c++17", "-fPIC", "-Wall", "-Wextra", "-iquote", "src", "-iquote", "."]

# Multiplies and adds are fused, as on a GPU. Stacks are left out of AddressSanitizer because
# threads are coroutines; the bounds check covers them. Traps and calls compile faster than reports.
KERNEL_FLAGS = ["-O1", "-fexpensive-optimizations", "-mfma", "-fvisibility-inlines-hidden"]
SANITIZERS = [
    "-fsanitize=address,alignment,bounds,shift,signed-integer-overflow,integer-divide-by-zero",
    "-fsanitize-undefined-trap-on-error",
    "--param=asan-stack=0",
    "--param=asan-instrumentation-with-call-threshold=0",
]


def _is_stale(target, inputs):
    def is_newer(path):
        return not path.exists() or path.stat().st_mtime > target.stat().st_mtime

    return not target.exists() or any(is_newer(ROOT / path) for path in [__file__, *inputs])


def _compile(name, text, *flags):
    source, target, listing = (OUT / f"{name}.{ending}" for ending in ("cc", "o", "d"))
    if not source.exists() or source.read_text() != text:
        source.write_text(text)
    read = re.findall(r"(?:\\ |[^\s\\])+", listing.read_text())[1:] if listing.exists() else []
    if _is_stale(target, [source, *(path.replace("\\ ", " ") for path in read)]):
        command = [*COMPILER, *FLAGS, *flags, "-MMD", "-c", source, "-o", target]
        subprocess.run(command, cwd=ROOT, check=True)
    return target


def _link(name, units, *options, libraries=()):
    """A unit holds the arguments of _compile."""
    OUT.mkdir(parents=True, exist_ok=True)
    with open(OUT / "lock", "w") as lock, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)  # tests run in several processes
        inputs = [*pool.map(lambda unit: _compile(*unit), units), *libraries]
        if _is_stale(OUT / name, inputs):
            command = [*COMPILER, "-shared", *inputs, *options, f"-Wl,-soname,{name}"]
            subprocess.run([*command, "-o", OUT / name], check=True)
    return OUT / name


def _files(*patterns):
    return [path.relative_to(ROOT) for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def _including(*paths):
    """One compiler run for many files, which then read their headers once."""
    return "".join(f'#include "{path}"\n' for path in paths)


def _printed_by(*arguments):
    environment = {**os.environ, "PYTHONPATH": f"{ROOT}:{ROOT}/tests:{ROOT}/tests/helpers"}
    return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)


def harness():
    operators = _files("src_cuda/operators/*.cc")
    launchers = _files("src_cuda/*/*.cc", "tests/gpu/bindings.cc")
    # The self-tests compare with these.
    on_cpu = _files("src/cpu/co*.cc", "src/cpu/sweep/*.cc", "src/cpu/rows/*.cc", "tests/gpu/cpu.cc")
    on_cpu += _files(*(f"src/kernels/*/{path.stem}_cpu.cc" for path in operators))
    cpu_flags = "-DMXOP_INSTRUCTION_SET=baseline", "-fopenmp"
    units = [
        ("launchers", _including(*dict.fromkeys(operators + launchers)), "-Og"),
        ("device_code", _printed_by(ROOT / "scripts/embed_device_code.py")),
        *((f"cpu_{path.stem}", _including(path), *cpu_flags) for path in on_cpu),
    ]
    return _link("libharness.so", units, "-ldl", "-fopenmp", "-Wl,--entry=start_child_process")


def host_back_end(sanitized):
    """Returns the library with the kernels' host build."""
    harness()
    parts = (
        f"tests/gpu/host/{name}.cc" for name in ("host", "threads", "driver", "runtime", "cudnn")
    )
    cuda = _link(
        "libhost_cuda.so", [("host", _including(*parts), "-O1", "-mf16c")], "-ldl", "-pthread"
    )
    _link("libhost_nvrtc.so", [("nvrtc", _including("tests/gpu/host/nvrtc.cc"))], libraries=[cuda])
    kind, flags = ("sanitized", KERNEL_FLAGS + SANITIZERS) if sanitized else ("plain", KERNEL_FLAGS)
    shards = _printed_by("-m", "gpu.library").split("\f")
    units = [(f"{kind}_{index}", text, *flags) for index, text in enumerate(shards)]
    return _link(f"libkernels_{kind}.so", units, *flags, libraries=[cuda])


def host_environment():
    """For a process that runs the kernels on the host, under AddressSanitizer."""
    return {
        **address_sanitizer_environment(),
        "HOST_KERNELS": str(host_back_end(sanitized=True)),
        "XDG_CACHE_HOME": str(OUT / "cache"),
        "PATH": f"{HOST}:{os.environ['PATH']}",
    }
