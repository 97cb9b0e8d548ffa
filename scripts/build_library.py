"""Builds libmxop.so. Call it from the project's root."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import platform
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCE = Path("src")
CUDA_SOURCE = Path("src_cuda")
OBJECTS = Path("build/objects")
COMPILER = shlex.split(os.environ.get("CXX", "g++"))
USER_FLAGS = shlex.split(os.environ.get("CXXFLAGS", ""))

COMMON_FLAGS = ["-std=c++17", "-fPIC", "-Wall", "-Wextra", "-D_GLIBCXX_USE_CXX11_ABI=0"]
COMMON_FLAGS += ["-iquote", str(SOURCE), "-iquote", "."]

# None of these changes a result. Anything like -ffast-math would.
KERNEL_FLAGS = ["-O3", "-fopenmp", "-fno-math-errno", "-fno-trapping-math", "-fno-gnu-unique"]
AVX2 = ["-mavx2", "-mfma", "-mf16c", "-mtune=skylake"]
AVX512 = ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"]
INSTRUCTION_SETS = {"avx512": AVX2 + AVX512, "avx2": AVX2, "baseline": []}

# As libmxnet was built, wherever it matters to the layout of a class.
MXNET_FLAGS = [
    "-O2",
    "-Wno-maybe-uninitialized",  # MXNet's Tuple swaps its unused slots
    "-DMXNET_USE_MKLDNN=1",
    "-DMSHADOW_USE_CUDA=0",
    "-DMSHADOW_USE_MKL=0",
    "-DMSHADOW_USE_CBLAS=0",
    "-DMSHADOW_STAND_ALONE=1",
    "-DMSHADOW_USE_F16C=0",
    "-DDMLC_LOG_STACK_TRACE=0",
]
FILE_FLAGS = {"abi.cc": ["-fno-access-control"], "lib_api.cc": ["-w"]}


def run(*command: object) -> None:
    subprocess.run([str(part) for part in command], check=True)


def find_mxnet() -> Path:
    """Does not import it, which would need CUDA for mxnet-cu112."""
    spec = importlib.util.find_spec("mxnet")
    if spec is None or spec.origin is None:
        raise SystemExit("mxop needs MXNet 1.9's headers to build: pip install mxnet==1.9.1")
    return Path(spec.origin).parent


def compile_once(source: Path, flags: list[str], system_includes: list[Path]) -> Path:
    """Objects are named after what they were made from, so an unchanged one is reused."""
    flags = [*COMMON_FLAGS, *flags, *FILE_FLAGS.get(source.name, []), *USER_FLAGS]
    headers = subprocess.check_output([*COMPILER, *flags, "-MM", "-MG", source], text=True).split()
    digest = hashlib.sha256(repr([COMPILER, flags]).encode() + source.read_bytes())
    for header in headers:
        if header.startswith((f"{SOURCE}/", f"{CUDA_SOURCE}/")):
            digest.update(Path(header).read_bytes())
    if source.name == "python.cc":
        digest.update(b"".join(map(Path.read_bytes, sorted(SOURCE.glob("python/*.py")))))
    target = OBJECTS / f"{source.stem}-{digest.hexdigest()[:16]}.o"
    if not target.exists():
        unfinished = target.with_suffix(".tmp")
        includes = [f"-isystem{folder}" for folder in system_includes]
        run(*COMPILER, *flags, *includes, "-c", source, "-o", unfinished)
        unfinished.replace(target)
    return target


def seal(instruction_set: str, objects: list[Path]) -> Path:
    """Makes all but the kernel table private.

    Otherwise the linker keeps one copy of each inline function, and the baseline kernels might
    call the one that was compiled for AVX-512.
    """
    target = OBJECTS / f"{instruction_set}.o"
    table = f"mxop_kernels_{instruction_set}"
    run("ld", "--relocatable", "--force-group-allocation", *objects, "-o", target)
    run("objcopy", f"--redefine-sym=mxop_kernels={table}", f"--keep-global-symbol={table}", target)
    return target


def embed_device_code() -> Path:
    """GPU kernels are compiled on the user's machine, so the library carries their source."""
    target = OBJECTS / "device_code.cc"
    target.write_bytes(subprocess.check_output([sys.executable, "scripts/embed_device_code.py"]))
    return target


def build_library(target: Path, instruction_sets: dict[str, list[str]] = INSTRUCTION_SETS) -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise SystemExit("mxop runs on Linux x86-64 only")
    mxnet = find_mxnet()
    includes = [mxnet / "include", mxnet / "include/mkldnn"]
    dispatch = SOURCE / "cpu/dispatch.cc"
    kernels = sorted(set(SOURCE.glob("cpu/*.cc")) - {dispatch})
    glue = [*sorted(SOURCE.glob("mxnet/*.cc")), dispatch, mxnet / "src/lib_api.cc"]
    OBJECTS.mkdir(parents=True, exist_ok=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    gpu = [*sorted(CUDA_SOURCE.glob("*.cc")), embed_device_code()]

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        variants = {}
        for name, machine_flags in instruction_sets.items():
            flags = [*KERNEL_FLAGS, *machine_flags, f'-DMXOP_INSTRUCTION_SET="{name}"']
            variants[name] = [pool.submit(compile_once, path, flags, []) for path in kernels]
        shared = [pool.submit(compile_once, path, MXNET_FLAGS, includes) for path in glue]
        shared += [pool.submit(compile_once, path, ["-O2"], []) for path in gpu]
    objects = [job.result() for job in shared]
    objects += [seal(name, [job.result() for job in jobs]) for name, jobs in variants.items()]

    # There is no run path: libmxnet.so is whichever one the process has loaded. Binding is lazy so
    # that an unsupported build gets as far as our own check, and MXNet's registry points into the
    # library until the process ends.
    linker_flags = f"-Wl,-z,lazy,-z,nodelete,--version-script={SOURCE}/mxnet/exports.map"
    libraries = [f"-L{mxnet}", "-lmxnet", "-ldl", "-fopenmp"]
    run(*COMPILER, "-shared", *USER_FLAGS, *objects, linker_flags, *libraries, "-o", target)
