"""Profiles the benchmark's models, and prints where each one's training step goes under mxop.

Usage: python -m mxop._cli.bench.shares [TEXT]. TEXT picks the models whose names contain it.
"""

from __future__ import annotations

import json
import os
import sys
from collections import Counter

import mxop
from mxop._cli.bench.cases import Case
from mxop._cli.bench.families import models

PRODUCTS = ("Convolution", "Deconvolution", "FullyConnected", "batch_dot", "RNN")
STEPS = 10


def _milliseconds_by_operator(case: Case) -> Counter[str]:
    import mxnet as mx

    def run(steps: int) -> None:
        for _ in range(steps):
            step()
            mx.nd.waitall()

    step = models.mxnet_step(case)
    run(3)
    mx.profiler.set_config(aggregate_stats=True, continuous_dump=False, filename=os.devnull)
    mx.profiler.set_state("run")
    run(STEPS)
    mx.profiler.set_state("stop")
    operators = json.loads(mx.profiler.dumps(reset=True, format="json"))["Time"]["operator"]
    times: Counter[str] = Counter()
    for name, statistics in operators.items():
        times[name.replace("_backward_", "").lstrip("_")] += statistics["Total"] / STEPS
    return times


def main(text: str = "") -> None:
    # Or the profiler would name whole runs of operators.
    os.environ["MXNET_EXEC_BULK_EXEC_TRAIN"] = "0"
    os.environ.setdefault("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0))))
    mxop.load()  # imports MXNet, which reads those two
    print("| model | ms | convolutions and matrix products | the largest of the rest |")
    print("|---|--:|--:|---|")
    for case in models.CASES + models.SWEEP:
        if text in case.operator:
            times = _milliseconds_by_operator(case)
            total = sum(times.values())
            products = sum(times.pop(name, 0) for name in PRODUCTS)
            rest = ", ".join(f"{name} {time / total:.0%}" for name, time in times.most_common(3))
            print(f"| {case.operator} | {total:.0f} | {products / total:.0%} | {rest} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
