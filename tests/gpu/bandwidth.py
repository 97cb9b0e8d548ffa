"""Times the benchmark's cases on the GPU's clock, beside a copy, stock's cuDNN and PyTorch."""

import dataclasses
import functools
import math
import time

import numpy as np

from mxop._cli.bench.table import SWEEP, TABLE
from mxop._opinfo import RECORDS

from gpu import stock_cudnn
from gpu.launch import Clip, unit_parameters
from gpu.passes import PASSES

STEPS, ROUNDS = 5, 5
REPAIRED = dataclasses.replace(
    RECORDS["batch_norm"].row((32, 64, 56, 56)), data="one channel far from zero"
)


class Timer:
    def __init__(self, device, copy_bytes):
        self.device = device
        self.buffers = [device.empty((copy_bytes,), np.uint8).write(0) for _ in range(2)]
        self.copy_seconds = min(device.seconds_of(self._copy) for _ in range(ROUNDS))
        self.copy_rate = 2 * copy_bytes / self.copy_seconds

    def _copy(self):
        self.device.copy(*self.buffers)

    def best(self, step):
        """Copies keep the GPU busy while the steps are queued, so Python's time does not count."""

        def steps():
            for _ in range(STEPS):
                step()

        self.device.seconds_of(step)  # compiles
        start = time.perf_counter()
        steps()
        copies = min(math.ceil(2 * (time.perf_counter() - start) / self.copy_seconds), 200)
        best = math.inf
        for _ in range(ROUNDS):
            for _ in range(copies):
                self._copy()
            best = min(best, self.device.seconds_of(steps) / STEPS)
        return best


def _random(device, shape, dtype):
    values = np.random.default_rng(0).random(shape, np.float32) * 10
    return device.array(values if dtype == "uint8" else values - 5, dtype)


def _clip_step(device, case):
    clip = Clip(device, [_random(device, (size,), case.dtype) for size in case.sizes], "float32")
    limits = (0.9999**count for count in range(10**6))  # so that every call has to scale
    return lambda: clip.queue(next(limits))


def _arrays(device, case):
    arrays = {name: _random(device, case.shape, case.dtype) for name in ("x", "dy")}
    if case.data:
        x = arrays["x"].read()
        x[:, 1] += 1e4
        arrays["x"].write(x)
    arrays["dx"] = device.empty(case.shape, case.dtype)
    record = RECORDS[case.record]
    arrays["y"] = device.empty(*record.output(case.shape, case.dtype, case.arguments))
    for prefix in "", "d":
        parameters = unit_parameters(device, record, case.shape, case.dtype, case.arguments)
        arrays.update({prefix + name: array for name, array in parameters.items()})
    return arrays


def _our_step(device, case, arrays, **more):
    arguments = {**case.arguments, **more}
    step = PASSES[case.record](device, arrays, case.train, {}, arguments)
    return lambda: [step.queue(backward) for backward in [False, True][: 1 + case.train]]


def _torch_steps(on_host):
    """None if there is no PyTorch for this device."""
    try:
        import torch
    except ImportError:
        return None
    if not on_host and not torch.cuda.is_available():
        return None
    from mxop._cli.bench import torch_steps

    torch.set_default_device("cpu" if on_host else "cuda")
    return torch_steps


def _is_one_call(case):
    if not case.record:
        return case.operator == "clip"
    record = RECORDS[case.record]
    return (
        record.name in PASSES
        and (record.stock or case.explicit)
        and not (case.blocked or case.data)
    )


def _shrunk(case):
    if case.operator == "clip":
        return dataclasses.replace(case, shape=(3, 5), model="")
    shape = tuple(min(extent, 4) for extent in case.shape)
    arguments = dict(case.arguments)
    if "num_groups" in arguments:
        arguments["num_groups"] = min(arguments["num_groups"], 2)
    return RECORDS[case.record].row(
        shape, case.dtype, train=case.train, data=case.data, **arguments
    )


def _time(device, case, timer, torch_steps):
    arrays = None if case.operator == "clip" else _arrays(device, case)
    ours = timer.best(_our_step(device, case, arrays) if arrays else _clip_step(device, case))
    others = {}
    if case.operator == "batch_norm" and device.cudnn:
        others["cudnn_off"] = lambda: _our_step(device, case, arrays, cudnn_off=True)
        others["stock's cuDNN call"] = lambda: stock_cudnn.make_step(device, case, arrays)
    if torch_steps:
        others["PyTorch"] = lambda: torch_steps.make_step(case)
    rate = case.least_bytes / ours
    parts = [f"{ours * 1e3:.4f} ms, {rate / 1e9:.0f} GB/s, {rate / timer.copy_rate:.0%} of a copy"]
    for name, make_step in others.items():
        try:
            theirs = timer.best(make_step())
            parts.append(f"{name} {theirs * 1e3:.4f} ms ({theirs / ours:.2f} times ours)")
        except RuntimeError as error:  # as stock's call does beyond cuDNN's limits
            parts.append(f"{name} failed ({error})")
    return "; ".join(parts)


def checks(device, on_host):
    """On the host back end, the cases are tiny and the figures mean nothing."""
    device.reuses_workspace = True
    timer, torch_steps = Timer(device, 2**10 if on_host else 2**30), _torch_steps(on_host)
    left_out = "" if torch_steps else ". Left out: PyTorch, which is not installed for this device"
    yield "a device copy", lambda _: f"{timer.copy_rate / 1e9:.0f} GB/s{left_out}"
    cases = [*filter(_is_one_call, TABLE + SWEEP), REPAIRED]
    for case in map(_shrunk, cases) if on_host else cases:
        yield case.label, functools.partial(_time, case=case, timer=timer, torch_steps=torch_steps)
