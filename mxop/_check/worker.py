"""Replays saved calls, with mxop or without. Each line of input names a job and a call's folder."""

from __future__ import annotations

import json
import math
import os
import re
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import mxnet as mx

import mxop
from mxop._check import replay
from mxop._check.calls import ARRAYS, Call
from mxop._check.judge import IN_PROGRAM, changes, judge

OURS = "mxop.params"


def _load(folder: Path) -> tuple[Call, replay.Arrays]:
    call = Call.load(folder)
    mx.set_np_shape(call.is_numpy)
    arrays = mx.nd.load(str(folder / ARRAYS))
    call.expose_what_is_ordered()
    for node in call.nodes():
        if node["attrs"].get("ndev", "1") != "1":
            raise ValueError("its SyncBatchNorm needs the other devices' calls too")
        # Stock's RNN applies no dropout in float32, so only the rest of it can be compared.
        if node["op"] == "RNN" and call.is_training and float(node["attrs"].get("p", 0)):
            node["attrs"]["p"] = "0"
            arrays = {name: array for name, array in arrays.items() if "output" not in name}
    return call, arrays


def run(call: Call, arrays: replay.Arrays, scratch: Path) -> list[str]:
    """Saves mxop's results, and returns the names under which it counted its work."""
    before = mxop.status()
    replay.results(call, arrays)
    after = mxop.status()
    # Memory that has just been freed holds the right results, and would hide a missing write.
    stale = [
        mx.nd.ones(a.shape or 1, dtype="float32") * math.nan
        for a in arrays.values()
        if a.stype == "default"
        for _ in range(2)
    ]
    mx.nd.waitall()
    del stale
    mx.nd.save(str(scratch / OURS), replay.results(call, arrays))
    counts = ({**each["ran"], **each["fused"]} for each in (before, after))
    return sorted(
        name for name, _ in set.symmetric_difference(*(set(each.items()) for each in counts))
    )


def judge_replay(call: Call, arrays: replay.Arrays, scratch: Path) -> tuple[str, str]:
    return judge(call, arrays, mx.nd.load(str(scratch / OURS)))


def judge_program(call: Call, arrays: replay.Arrays, scratch: Path) -> tuple[str, str]:
    own = {name + IN_PROGRAM: array for name, array in arrays.items() if "output" in name}
    return judge(call, arrays, {**mx.nd.load(str(scratch / OURS)), **own})


def rounding(call: Call, arrays: replay.Arrays, scratch: Path) -> dict[str, float]:
    """How far this process's results are from those that `run` saved."""
    return changes(mx.nd.load(str(scratch / OURS)), replay.results(call, arrays))


def seconds(call: Call, arrays: replay.Arrays, _: Path) -> float:
    step, start, count = replay.prepare(call, arrays), time.perf_counter(), 1
    times: list[float] = []
    while len(times) < 2 or (len(times) < 20 and time.perf_counter() < start + 0.03):
        begin = time.perf_counter()
        for _repeat in range(count):
            step()
        mx.nd.waitall()
        times.append((time.perf_counter() - begin) / count)
        count = 8 if times[-1] < 2e-4 else 1  # or waking the engine would take most of the time
    return min(times)


def main(library: str, scratch: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    if library == "mxop":
        mxop.load()
    jobs = {job.__name__: job for job in (run, judge_replay, judge_program, rounding, seconds)}
    for line in sys.stdin:
        job, folder = json.loads(line)
        answer: dict[str, Any]
        try:
            answer = {"result": jobs[job](*_load(Path(folder)), Path(scratch))}
        except Exception as error:
            # MXNet's messages have the time and a place in its source before the cause.
            last = (str(error).strip().splitlines() or [repr(error)])[-1]
            answer = {"error": re.sub(r".*\[[\d:]{8}\] \S+ ", "", last)[:160]}
        print(json.dumps(answer), file=answers)
        if "error" in answer:  # after which MXNet's engine may hold more errors
            os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
