"""Compiles every kernel with the real NVRTC, through the library's own code. Needs no GPU."""

import argparse
import ctypes
import itertools
import multiprocessing
import os
import re
import sys

from gpu import build
from gpu.device import kernel_names, open_harness

NEWER = 999  # a card that NVRTC does not know, which gets PTX
ARCHITECTURES = [60, 61, 70, 75, 80, 86, NEWER]


def problem_with(index, architecture):
    harness, start, size = open_harness(), ctypes.c_void_p(), ctypes.c_size_t()
    results = map(ctypes.byref, (start, size))
    if error := harness.compile(ctypes.c_size_t(index), architecture, *results):
        return error.decode()
    image = ctypes.string_at(start, size.value)
    if architecture != NEWER:
        return None if image.startswith(b"\x7fELF") else "it is not machine code"
    if b".entry " + harness.kernel_name(ctypes.c_size_t(index)) not in image:
        return "the PTX lacks the kernel"
    return "it keeps variables in slow local memory" if b".local" in image else None


def one_of_each_kind(names):
    """Kernels of a kind differ only in their float dtype. Returns indices."""
    kinds = {}
    for index, name in enumerate(names):
        kinds.setdefault(re.sub("_(Half|float|double)", "", name), []).append(index)
    return [kind[turn % len(kind)] for turn, kind in enumerate(kinds.values())]


def main():
    parser = argparse.ArgumentParser(prog="python -m gpu.compile", description=__doc__)
    parser.add_argument("architectures", nargs="*", type=int, default=ARCHITECTURES)
    parser.add_argument(
        "--in-turn", action="store_true", help="one dtype and architecture for each kind of kernel"
    )
    options = parser.parse_args()
    build.make("libharness.so")
    version = [ctypes.c_int(), ctypes.c_int()]
    build.load_nvrtc().nvrtcVersion(*map(ctypes.byref, version))
    names = kernel_names(open_harness())
    jobs = list(itertools.product(range(len(names)), options.architectures))
    if options.in_turn:
        jobs = list(zip(one_of_each_kind(names), itertools.cycle(options.architectures)))
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        problems = pool.starmap(problem_with, jobs, chunksize=4)
    for (index, architecture), problem in zip(jobs, problems):
        if problem:
            print(f"{names[index]} for sm_{architecture}: {problem}")
    print(
        f"NVRTC {version[0].value}.{version[1].value} compiled {len(dict(jobs))} kernels: "
        f"{problems.count(None)} of {len(jobs)} builds are good."
    )
    sys.exit(any(problems))


if __name__ == "__main__":
    main()
