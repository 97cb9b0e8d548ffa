"""Checks the GPU kernels on a real GPU: their values, compute-sanitizer, and their bandwidth."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time

from gpu import bandwidth, build, huge, values
from gpu.device import Device

STAGES = ["values", "huge", "bandwidth", "sanitizer"]
SANITIZER_TOOLS = ["memcheck", "racecheck", "synccheck"]


def check_values(device, checks, only, quick):
    """Returns whether all were right."""
    count, failures = 0, 0
    for name, is_quick, check in checks:
        if not re.search(only, name) or (quick and not is_quick):
            continue
        count += 1
        try:
            check(device)
        except AssertionError as error:
            failures += 1
            print(f"WRONG {name}: {error}", flush=True)
        except RuntimeError as error:  # a kernel's fault spoils the context
            print(f"ERROR {name}: {error}", flush=True)
            return False
    print(f"{count - failures} of {count} cases are right.")
    return count > 0 and failures == 0


def run_sanitizer(only):
    """Returns whether every tool ran and found nothing."""
    search = f"{os.environ['PATH']}:{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"
    program = shutil.which("compute-sanitizer", path=search)
    if not program:
        print("compute-sanitizer was not found.")
        return False
    check = [sys.executable, "-m", "gpu", "--stages=values", "--quick", f"--only={only}"]
    runs = {
        tool: subprocess.Popen(
            [program, "--tool", tool, "--error-exitcode", "3", *check],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for tool in SANITIZER_TOOLS
    }
    for tool, run in runs.items():
        output, _ = run.communicate()
        print(f"{tool}: " + (f"FAILED\n{output[-4000:]}" if run.returncode else "clean"))
    return not any(run.returncode for run in runs.values())


def main():
    parser = argparse.ArgumentParser(prog="make gpu-check", description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--only", default="", help="a regular expression for the cases to check")
    parser.add_argument("--quick", action="store_true", help="one case or so for each kernel")
    parser.add_argument("--host", action="store_true", help="use the host back end, not a GPU")
    options = parser.parse_args()
    on_host = "HOST_KERNELS" in os.environ
    if options.host and not on_host:
        environment = build.host_environment(build.make("libkernels_sanitized.so"))
        os.execve(sys.executable, [sys.executable, "-m", "gpu", *sys.argv[1:]], environment)
    if not on_host:
        build.make("libharness.so")

    device, passed = Device(), True
    print(f"Running on {device}.")
    for stage in options.stages:
        print(f"\n## {stage}\n", flush=True)
        start = time.perf_counter()
        if stage == "values":
            passed &= check_values(device, values.checks(), options.only, options.quick)
        elif stage == "huge":
            small = on_host and options.stages != ["huge"]
            passed &= check_values(device, huge.checks(10 if small else 30), "", False)
        elif stage == "bandwidth":
            bandwidth.report(device, on_host)
        else:
            passed &= run_sanitizer(options.only)
        print(f"\nThat took {time.perf_counter() - start:.0f} s.")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
