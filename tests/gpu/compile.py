"""Compiles kernels with a real NVRTC, through the library's own code, and reads what comes out.

Needs no GPU. A kernel fails if it uses local memory, or if a pack does not move in one instruction.
"""

import argparse
import ctypes
import functools
import itertools
import multiprocessing
import os
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from gpu import build, cuda_libraries, library

NEWER = 999  # a device that NVRTC does not know, which gets PTX
ARCHITECTURES = [60, 61, 70, 75, 80, 86, 89, 90, 100, 120]

# The kernels that move packs, and the fewest that they load and store in one turn of a loop.
PACKS = {
    r"_(Sweep|MapSplits)_.*_true$": {"ld": 4, "st": 2},
    r"_SumSplits_.*_true$": {"ld": 4},
    r"_ScaleSegments_": {"ld": 4, "st": 4},
    r"_SegmentNorms_": {"ld": 4},
    r"_ImageToTensor_": {"ld": 1},
}


def _stack_bytes(cubin):
    """Spilled registers show only here. The section .nv.info gives each function's frame."""
    (table,), (size, count, names) = (
        struct.unpack_from("Q", cubin, 0x28),
        struct.unpack_from("3H", cubin, 0x3A),
    )
    sections = [struct.unpack_from("I20xQQ", cubin, table + i * size) for i in range(count)]
    [(at, length)] = [
        (start, length)
        for name, start, length in sections
        if cubin.startswith(b".nv.info\0", sections[names][1] + name)
    ]
    frames, end = [], at + length
    while at < end:
        form, attribute, payload = struct.unpack_from("BBH", cubin, at)
        if attribute == 0x11:
            frames.append(struct.unpack_from("I", cubin, at + 8)[0])
        at += 4 + payload * (form == 4)
    return max(frames)


def problem_in(name, ptx, cubin=None):
    if f".entry {name}(" not in ptx:
        return "the PTX lacks the kernel"
    if ".local" in ptx:
        return "it keeps variables in slow local memory"
    if cubin and (spilled := _stack_bytes(cubin)):
        return f"it spills {spilled} bytes to slow local memory"
    for pattern, least in PACKS.items():
        for access, count in least.items() if re.search(pattern, name) else ():
            wide = re.findall(rf"\b{access}\.global(?:\.nc)?\.(?:v4\.[bfu]32|v2\.[bfu]64)", ptx)
            if len(wide) < count:
                return f"it has {len(wide)} {access}.global of 16 bytes, and needs {count}"
    return None


def _assemble(ptxas, ptx):
    """As the driver of an H100 does with the PTX of an NVRTC that is older than the card."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.ptx").write_text(ptx)
        subprocess.run([ptxas, "-arch=sm_90", "in.ptx", "-o", "out"], cwd=folder, check=True)
        return Path(folder, "out").read_bytes()


def _build(ptxas, job):
    index, architecture = job
    start, size = ctypes.c_void_p(), ctypes.c_size_t()
    try:
        ptx = library.call("compile", index, architecture, *map(ctypes.byref, (start, size)))
    except RuntimeError as error:
        return str(error)
    image = ctypes.string_at(start, size.value)
    if image.startswith(b"\x7fELF") == (architecture == NEWER):
        return "a device gets machine code if NVRTC knows it, and PTX if not"
    if architecture == NEWER:
        image = ptxas and _assemble(ptxas.resolve(), ptx)
    return problem_in(library.kernel_names()[index], ptx, image)


def _sample(names):
    """Each template of a kernel, each pass and each word of a name is in one of these at least."""
    traits = [set(name.split("_")) for name in names]
    missing, sample = set().union(*traits), []
    while missing:
        sample.append(max(range(len(names)), key=lambda index: len(traits[index] & missing)))
        missing -= traits[sample[-1]]
    return sample


def _known_architectures(nvrtc):
    count, known = ctypes.c_int(), (ctypes.c_int * 100)()
    nvrtc.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    nvrtc.nvrtcGetSupportedArchs(known)
    return [*(target for target in ARCHITECTURES if target in known[: count.value]), NEWER]


def main():
    parser = argparse.ArgumentParser(prog="python -m gpu.compile", description=__doc__)
    parser.add_argument("nvrtc", type=Path, help="a folder with libnvrtc")
    parser.add_argument("--only", default="", help="a regular expression for the kernels' names")
    parser.add_argument("--sample", action="store_true", help="a few that stand for the others")
    parser.add_argument(
        "--architectures",
        nargs="+",
        type=int,
        help="for every kernel; if not given, kernels take those that NVRTC knows in turn",
    )
    parser.add_argument("--ptxas", type=Path, help="also assembles each kernel's PTX for sm_90")
    options = parser.parse_args()
    build.harness()
    nvrtc, version = cuda_libraries.load_nvrtc(options.nvrtc), [ctypes.c_int(), ctypes.c_int()]
    nvrtc.nvrtcVersion(*map(ctypes.byref, version))
    names = library.kernel_names()
    indices = _sample(names) if options.sample else range(len(names))
    indices = [index for index in indices if re.search(options.only, names[index])]
    jobs = list(zip(indices, itertools.cycle(_known_architectures(nvrtc))))
    if options.architectures:
        jobs = list(itertools.product(indices, options.architectures))
    if options.ptxas:
        jobs = list(dict.fromkeys([*jobs, *((index, NEWER) for index in indices)]))
    good, build_one = 0, functools.partial(_build, options.ptxas)
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        for (index, architecture), problem in zip(jobs, pool.imap(build_one, jobs)):
            good += not problem
            if problem:
                print(f"{names[index]} for sm_{architecture}: {problem}", flush=True)
    print(f"NVRTC {version[0].value}.{version[1].value}: {good} of {len(jobs)} builds are good.")
    sys.exit(not 0 < good == len(jobs))


if __name__ == "__main__":
    main()
