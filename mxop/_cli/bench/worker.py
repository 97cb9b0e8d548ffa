"""Times steps for one library, in a process of its own.

Each line of input names a case and the length of a round. It is answered by the best time of that
round, the peak memory and the time of the first step.
A null asks for the library's version.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import json
import math
import re
import sys
import time
import timeit
from pathlib import Path
from typing import Callable

from mxop._cli.bench.families import family
from mxop._opinfo._case import Case

Step = Callable[[], object]


def start(library: str) -> tuple[str, Callable[[Case, bool], Step | None]]:
    """Returns the library's version, and how it makes a step."""
    if library == "torch":
        import torch

        from mxop._cli.bench import torch_steps

        return f"PyTorch {torch.__version__}", lambda case, _: torch_steps.make_step(case)

    import mxnet as mx

    from mxop._cli.bench import mxnet_steps

    if library == "stock":
        return f"MXNet {mx.__version__}", mxnet_steps.make_step
    if library != "mxop":
        return "", lambda case, _: family(case.family).PEERS[library](case)
    from mxop._library import instruction_set, rounds_products
    from mxop._load import load

    load()
    return f"mxop on {instruction_set()}{' in bfloat16' * rounds_products()}", mxnet_steps.make_step


def memory(field: str) -> int:
    found = re.search(field + r":\s+(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) * 1024 if found else 0


def settle() -> None:
    """Hands freed memory back, and starts the peak afresh."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    with contextlib.suppress(OSError):  # some sandboxes lack it; the peak is then too high
        Path("/proc/self/clear_refs").write_text("5")


def best_time(step: Step, seconds: float) -> float:
    best, deadline = math.inf, time.perf_counter() + seconds
    while (begin := time.perf_counter()) < deadline:
        step()
        best = min(best, time.perf_counter() - begin)
    return best


def main(library: str) -> None:
    version, make_step = start(library)
    gc.freeze()  # or each collection would go through all that the libraries have imported
    settle()
    idle, prepared = memory("VmRSS"), None
    for line in sys.stdin:
        if json.loads(line) is None:
            print(version, flush=True)
            continue
        fields, preallocated, seconds = json.loads(line)
        if (fields, preallocated) != prepared:
            step: Step | None = None  # frees the last one's arrays
            step = make_step(Case(**{**fields, "shape": tuple(fields["shape"])}), preallocated)
            settle()
            first = timeit.timeit(step, number=1) if step else math.inf
            peak, prepared = max(memory("VmHWM") - idle, 0), (fields, preallocated)
        print(json.dumps([best_time(step, seconds) if step else math.inf, peak, first]), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
