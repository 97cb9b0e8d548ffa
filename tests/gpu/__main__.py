"""Checks the GPU kernels on a real GPU: their values, compute-sanitizer, and their bandwidth."""

import argparse
import functools
import os
import re
import shutil
import subprocess
import sys
import time

from gpu import bandwidth, build, huge, library, self_tests, values
from gpu.stage import Report, Stage

STAGES = ["compile", "self-tests", "values", "huge", "bandwidth", "sanitizer"]
SANITIZER_TOOLS = ["memcheck", "racecheck", "synccheck"]
ON_HOST = "HOST_KERNELS" in os.environ
MOST_WORKERS = 8  # each takes a context's worth of the device's memory


def sanitize(device, tool, options):
    search = f"{os.environ['PATH']}:{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"
    program = shutil.which("compute-sanitizer", path=search)
    assert program, "compute-sanitizer was not found"
    results = options.results + "." + tool
    command = [program, "--tool", tool, "--error-exitcode", "3", sys.executable, "-m", "gpu"]
    command += [
        "--stages",
        "values",
        "self-tests",
        "--quick",
        "--workers=0",
        f"--only={options.only}",
    ]
    command += [f"--seconds={options.seconds * 0.45}", f"--results={results}", "--built"]
    run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert run.returncode == 0, f"see {results}\n{run.stdout[-4000:]}"
    return "clean"


def cases_of(stage, options, device):
    if stage == "compile":
        for index, name in enumerate(library.kernel_names()):
            yield name, lambda _, index=index: library.call("load", index)
    elif stage == "sanitizer":
        for tool in SANITIZER_TOOLS:
            yield tool, functools.partial(sanitize, tool=tool, options=options)
    else:
        every = {
            "self-tests": self_tests.checks,
            "values": lambda: values.checks(options.quick),
            "huge": lambda: huge.checks(10 if ON_HOST and options.stages != ["huge"] else 30),
            "bandwidth": lambda: bandwidth.checks(device, ON_HOST),
        }[stage]()
        yield from ((name, check) for name, check in every if re.search(options.only, name))


def describe(device):
    left_out = "" if device.cudnn else f"\nLeft out: all that needs cuDNN, since {device.no_cudnn}."
    return device.identity.split("\n", 1)[1].strip().replace("\n", ", ") + left_out


def parse_options():
    parser = argparse.ArgumentParser(prog="make gpu-check", description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--only", default="", help="a regular expression for the cases to check")
    parser.add_argument("--quick", action="store_true", help="one case or so for each kernel")
    parser.add_argument("--host", action="store_true", help="use the host back end, not a GPU")
    parser.add_argument("--results", default=str(build.OUT / "results.txt"), help="a file to write")
    parser.add_argument("--seconds", type=float, default=450, help="the limit of each stage")
    workers = 1 if ON_HOST else min(len(os.sched_getaffinity(0)), MOST_WORKERS)
    parser.add_argument("--workers", type=int, default=workers, help="0 stays in one process")
    parser.add_argument("--built", action="store_true", default=ON_HOST, help=argparse.SUPPRESS)
    return parser.parse_args()


def main():
    options = parse_options()
    if options.host and not ON_HOST:
        environment = build.host_environment(build.make("libkernels_sanitized.so"))
        os.execve(sys.executable, [sys.executable, "-m", "gpu", *sys.argv[1:]], environment)
    if not options.built:
        build.make("libharness.so")
    os.environ["XDG_CACHE_HOME"] = str(build.OUT / "cache")  # through which stages share kernels

    with open(options.results, "w") as file:
        report, failed = Report(file), []
        start = Stage(lambda _: [("on", describe)], report, seconds=120)
        if options.workers and not start.run(1):
            sys.exit(1)
        for stage in options.stages:
            report.line(f"\n## {stage}\n")
            began = time.monotonic()
            # Timings need the device to themselves, and the huge arrays its memory.
            workers = min(options.workers, 1 if stage in ("huge", "bandwidth") else MOST_WORKERS)
            cases = functools.partial(cases_of, stage, options)
            if not Stage(cases, report, options.seconds).run(workers):
                failed.append(stage)
            report.line(f"That took {time.monotonic() - began:.0f} s.")
        report.line(f"\nFailed: {', '.join(failed)}." if failed else "\nEvery stage passed.")
    print(f"The results are in {options.results}.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
