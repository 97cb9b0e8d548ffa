"""Checks the GPU kernels on a real GPU: their values, compute-sanitizer, and their bandwidth."""

import argparse
import functools
import os
import re
import shutil
import subprocess
import sys
import time

from gpu import bandwidth, build, cuda_libraries, huge, library, self_tests, values
from gpu.stage import Report, Stage

# With each stage, the share of the time that the earlier ones must leave to it.
STAGES = {"compile": 0, "self-tests": 0.1, "values": 0.25, "bandwidth": 0.25, "huge": 0.1}
SANITIZER_STAGES = {"compile": 0, "sanitizer": 0.5}
SANITIZER_TOOLS = ["memcheck", "racecheck", "synccheck"]
ON_HOST = "HOST_KERNELS" in os.environ
MOST_WORKERS = 8  # each takes a context's worth of the device's memory
THIS_PROGRAM = [sys.executable, str(build.ROOT / "tests/gpu")]


def sanitize(device, tool, options, deadline):
    search = f"{os.environ['PATH']}:{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"
    program = shutil.which("compute-sanitizer", path=search)
    assert program, "compute-sanitizer was not found"
    results = f"{options.results}.{tool}"
    command = [program, "--tool", tool, "--error-exitcode", "3", "--kernel-name", "kns=mxop_"]
    command += [*THIS_PROGRAM, "--stages", "self-tests", "values", "--quick", "--workers=0"]
    command += [f"--only={options.only}", f"--results={results}", "--built"]
    command.append(f"--seconds={0.9 * (deadline - time.monotonic())}")
    run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert run.returncode == 0, f"see {results}\n{run.stdout[-4000:]}"
    return "clean"


def cases_of(stage, options, deadline, device):
    if stage == "compile":
        for index, name in enumerate(library.kernel_names()):
            yield name, lambda _, index=index: library.call("load", index)
    elif stage == "sanitizer":
        for tool in SANITIZER_TOOLS:
            yield tool, functools.partial(sanitize, tool=tool, options=options, deadline=deadline)
    else:
        every = {
            "self-tests": lambda: self_tests.checks(device, in_one_process=not options.workers),
            "values": lambda: values.checks(options.quick),
            "huge": lambda: huge.checks(10 if ON_HOST and options.stages != ["huge"] else 30),
            "bandwidth": lambda: bandwidth.checks(device, ON_HOST),
        }[stage]()
        yield from ((name, check) for name, check in every if re.search(options.only, name))


def describe(device):
    left_out = "" if device.cudnn else f"\nLeft out: all that needs cuDNN, since {device.no_cudnn}."
    return device.identity.split("\n", 1)[1].strip().replace("\n", ", ") + left_out


def parse_options():
    parser = argparse.ArgumentParser(prog="python3 tests/gpu", description=__doc__)
    parser.add_argument("--sanitizer", action="store_true", help="run that, not the other stages")
    parser.add_argument("--results", default=str(build.OUT / "results.txt"), help="a file to write")
    parser.add_argument("--nvrtc", help="a folder with the NVRTC to use, not the machine's")
    parser.add_argument("--seconds", type=float, default=520, help="the limit, with the build")
    parser.add_argument("--stages", nargs="+", choices={**STAGES, **SANITIZER_STAGES})
    parser.add_argument("--only", default="", help="a regular expression for the cases to check")
    parser.add_argument("--quick", action="store_true", help="one case or so for each kernel")
    parser.add_argument("--host", action="store_true", help="use the host back end, not a GPU")
    workers = 1 if ON_HOST else min(len(os.sched_getaffinity(0)), MOST_WORKERS)
    parser.add_argument("--workers", type=int, default=workers, help="0 stays in one process")
    parser.add_argument("--built", action="store_true", default=ON_HOST, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.stages = options.stages or list(SANITIZER_STAGES if options.sanitizer else STAGES)
    return options


def run_stages(options, report, end):
    """Returns those that failed."""
    failed, shares = [], {**STAGES, **SANITIZER_STAGES}
    for index, stage in enumerate(options.stages):
        report.line(f"\n## {stage}\n")
        began = time.monotonic()
        deadline = end - options.seconds * sum(map(shares.get, options.stages[index + 1 :]))
        # Timings need the device to themselves, and the huge arrays its memory.
        workers = min(options.workers, 1 if stage in ("huge", "bandwidth") else MOST_WORKERS)
        cases = functools.partial(cases_of, stage, options, deadline)
        if not Stage(cases, report, deadline - began).run(workers):
            failed.append(stage)
        report.line(f"That took {time.monotonic() - began:.0f} s.")
    return failed


def main():
    options = parse_options()
    end = time.monotonic() + options.seconds
    if options.host and not ON_HOST:
        os.execve(sys.executable, [*THIS_PROGRAM, *sys.argv[1:]], build.host_environment())
    if not options.built:
        build.harness()
    if options.nvrtc:
        os.environ[cuda_libraries.NVRTC_FOLDER] = os.path.abspath(options.nvrtc)
    os.environ["XDG_CACHE_HOME"] = str(build.OUT / "cache")  # through which stages share kernels

    with open(options.results, "w") as file:
        report = Report(file)
        start = Stage(lambda _: [("on", describe)], report, seconds=120)
        if options.workers and not start.run(1):
            sys.exit(1)
        failed = run_stages(options, report, end)
        report.line(f"\nFailed: {', '.join(failed)}." if failed else "\nEvery stage passed.")
    print(f"The results are in {options.results}.")
    sys.exit(bool(failed))
