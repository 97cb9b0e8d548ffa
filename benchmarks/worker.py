"""Times steps for one library, in a process of its own.

Each line of input names a case, and is answered by the best time of one round, in seconds.
"""

from __future__ import annotations

import json
import math
import sys
import time
from typing import Callable

from benchmarks.cases import Case

ROUND_SECONDS = 0.25


def make_step(library: str, case: Case, preallocated: bool) -> Callable[[], object]:
    if library == "torch":
        from benchmarks import torch_steps

        return torch_steps.make_step(case)

    from mxnet.gluon.utils import clip_global_norm as stock_clip

    from benchmarks import mxnet_steps

    if library == "stock":
        return mxnet_steps.make_step(case, preallocated, stock_clip)

    import mxop
    from gluon_utils import clip_global_norm

    mxop.load()
    return mxnet_steps.make_step(case, preallocated, clip_global_norm)


def best_time(step: Callable[[], object]) -> float:
    best, deadline = math.inf, time.perf_counter() + ROUND_SECONDS
    while (start := time.perf_counter()) < deadline:
        step()
        best = min(best, time.perf_counter() - start)
    return best


def main(library: str) -> None:
    prepared = ""
    for line in sys.stdin:
        if line != prepared:
            fields, preallocated = json.loads(line)
            case = Case(**{**fields, "shape": tuple(fields["shape"])})
            step, prepared = make_step(library, case, preallocated), line
            step()
        print(best_time(step), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
