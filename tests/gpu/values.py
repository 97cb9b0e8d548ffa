"""Compares the kernels with the reference, on the shared table and on the GPU's own corners."""

import dataclasses
import functools
import itertools
import math
import re

import numpy as np

from mxop._opinfo import RECORDS
from mxop._opinfo._accuracy import (
    ARITHMETIC_EPSILONS,
    CUDNN_EPSILONS,
    GPU_FLOATS,
    assert_clipped,
    assert_values_close,
    widen,
)
from mxop._opinfo._data import normal
from mxop._opinfo._expected import after_request, clipped

import table
from gpu.device import Array
from gpu.launch import Clip
from gpu.passes import PASSES

SWEEPS = [RECORDS[name] for name, kind in PASSES.items() if kind.is_sweep]


def has_cases(self_test):
    """Whether the quick checks must launch all the kernels of this self-test."""
    names = [record.stock.rpartition(".")[2] for record in SWEEPS if record.stock]
    return bool({*names, "clip_global_norm"} & set(re.findall(r"\w+", self_test.name)))


def upload(device, given, offset=0):
    """Returns the arrays of a Pass, and the operator's arguments."""
    inputs, dy, arguments = given.values()
    arrays = {name: device.array(*values, offset) for name, values in {**inputs, "dy": dy}.items()}
    arrays["y"] = device.empty(arrays["dy"].shape, dy[1], offset).write(np.nan)
    return arrays, arguments


def _should_use_cudnn(given, arrays, arguments, backward):
    """By the table in docs/gpu.md. None where that depends on how a batch can be factored."""
    shape = arrays["x"].shape
    axis = arguments.get("axis", 1) % len(shape)
    batch, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    suits = all(array.address % 16 == 0 for array in arrays.values()) and math.prod(shape) > 0
    has_pass = not backward or (given.train and given.requests.get("x", "write") == "write")
    if not (suits and has_pass) or (batch * inner if given.train else inner) == 1:
        return False
    return batch <= (880_801 if given.train else 65_535) or (None if inner == 1 else False)


def _run(device, given, arrays, arguments, start):
    for name, values in start.items():
        arrays[name].write(values)
    step = PASSES[given.operator](device, arrays, given.train, given.requests, arguments)
    for backward in False, True:
        step.queue(backward)
        should = given.record.may_use_cudnn(arguments) and _should_use_cudnn(
            given, arrays, arguments, backward
        )
        if should is not None and device.insists_on_cudnn:
            name = "backward" if backward else "forward"
            did = device.last_way == "cudnn"
            assert did == should, f"the {name} pass {'went' if did else 'did not go'} through cuDNN"
    return {name: array.read() for name, array in arrays.items()}


def check_pass(device, given, offset=0, repeat=False):
    """BatchNorm runs both with and without cuDNN."""
    arrays, arguments = upload(device, given, offset)
    start = {name: array.read() for name, array in arrays.items()}
    inputs = {name: widen(values) for name, values in start.items() if name not in ("y", "dy")}
    dy, y_dtype = widen(start["dy"]), start["dy"].dtype.name
    expected = given.record.expected(inputs, dy, given.train, arguments, y_dtype)
    rng = np.random.default_rng(2)
    for name in sorted(given.record.learned):
        gradient, like = f"d{name}", start[name]
        start[gradient] = rng.uniform(1, 2, like.shape).astype(like.dtype)
        arrays[gradient] = device.empty(like.shape, like.dtype, offset)
        request = given.requests.get(name)
        expected[gradient] = after_request(request, widen(start[gradient]), expected[gradient])

    ways = {ARITHMETIC_EPSILONS: arguments}
    if given.record.may_use_cudnn(arguments):
        ways = {CUDNN_EPSILONS: arguments} if device.cudnn else {}
        ways[ARITHMETIC_EPSILONS] = {**arguments, "cudnn_off": True}
    for epsilons, way in ways.items():
        results = _run(device, given, arrays, way, start)
        suffix = " through cuDNN" if epsilons == CUDNN_EPSILONS else ""
        for name, wanted in expected.items():
            values = results[name]
            assert_values_close(widen(values), values.dtype.name, wanted, name + suffix, epsilons)
        for name in "x", "dy":
            assert results[name].tobytes() == start[name].tobytes(), f"{name} was changed{suffix}"
        if way.get("fix_gamma"):
            assert (results["gamma"] == 1).all(), f"gamma did not become ones{suffix}"
        given.assert_known(results.get)
        for name, values in _run(device, given, arrays, way, start).items() if repeat else ():
            assert values.tobytes() == results[name].tobytes(), f"{name} differs by run{suffix}"


def check_overlap(device, given, shift):
    """The output of each pass lies `shift` elements from one of its inputs."""
    for backward, source, target in (False, "x", "y"), (True, "dy", "dx"), (True, "x", "dx"):
        arrays, arguments = upload(device, given)
        exact = {name: widen(array.read()) for name, array in arrays.items() if name != "y"}
        dy = exact.pop("dy")
        expected = given.record.expected(exact, dy, given.train, arguments, "float32")
        for name in exact.keys() & {"gamma", "beta"}:
            arrays[f"d{name}"] = device.empty(exact[name].shape, "float32")
        step = PASSES[given.operator](device, arrays, True, {}, arguments)
        if backward:
            step.queue(backward=False)
        values, memory = arrays[source].read(), device.empty((dy.size + 8,), "float32").memory
        arrays[source] = Array(memory, values.shape, "float32", 16).write(values)
        arrays[target] = Array(memory, expected[target].value.shape, "float32", 16 + 4 * shift)
        step.queue(backward)
        for name in arrays.keys() & {target, "dgamma" if backward else target}:
            assert_values_close(widen(arrays[name].read()), "float32", expected[name], name)


def check_integer_images(device):
    for operator, x, arguments, expected in table.integer_images():
        arrays = {"x": device.array(x, x.dtype), "y": device.empty(expected.shape, expected.dtype)}
        arrays.update(dx=device.array(x, x.dtype), dy=device.array(expected, expected.dtype))
        step = PASSES[operator](device, arrays, True, {}, arguments)
        step.queue(backward=False)
        np.testing.assert_array_equal(arrays["y"].read(), expected)
        if expected.dtype != x.dtype:  # it is transposed too
            arrays["dy"].write(np.moveaxis(x, -1, -3) * (255.0 * arguments.get("std", 1)))
            arrays["dx"].write(0)
            step.queue(backward=True)
            np.testing.assert_array_equal(arrays["dx"].read(), x)


def check_clip(device, values, max_norm, offset=0):
    arrays = [device.array(*array, offset) for array in values]
    expected = clipped([widen(array.read()) for array in arrays], max_norm)
    clip = Clip(device, arrays, "float64")
    clip.queue(max_norm)
    after = (widen(array.read()) for array in arrays)
    assert_clipped(clip.norm.read()[0], after, [dtype for _, dtype in values], *expected)


def _launch_shapes():
    """Each kernel: along and across, whole and split, aligned or not, and folded."""
    for record, dtype, width in itertools.product(SWEEPS, GPU_FLOATS, [16, 15]):
        yield from record.launch_cases(dtype, width, lanes=16 // np.dtype(dtype).itemsize)


def _with_one_extreme_channel(given):
    """The slow path beside the fast one, in each launch shape."""

    def x(rng):
        values = rng.normal(size=given.x)
        by_sample = given.operator in ("l2_normalization", "layer_norm")
        channel = values[(1, ...) if by_sample else (slice(None), 1)]
        channel[...] = channel + 1000 if given.dtype == "float16" else channel * size
        return values

    size = 1e30 if given.dtype == "float32" else 1e200
    x.__name__ = f"extreme {given.x}"
    arguments = dict(given.arguments)
    if given.operator == "normalize":
        arguments["mean"] = tuple(np.eye(given.x[1])[1] * size)
    return dataclasses.replace(given, x=x, arguments=arguments)


def _corners():
    for shape, axis in ((0, 2), 1), ((3, 0), 1), ((2, 3, 0), 1):
        yield RECORDS["batch_norm"].spec(shape, axis=axis, train=False)
    yield from (RECORDS["l2_normalization"].spec(shape) for shape in [(0, 3), (3, 0)])
    sample_norms = [record.name for record in SWEEPS if "std" in record.outputs]
    for operator, shape in itertools.product(sample_norms, [(0, 2, 3), (2, 3, 0), (2, 0, 3)]):
        yield RECORDS[operator].spec(shape)
    yield RECORDS["batch_norm"].spec((65_537, 2), train=False)  # a prime, beyond cuDNN's limit on N
    # Too large for cuDNN's persistent mode, and for its trust.
    yield RECORDS["batch_norm"].spec((60, 4), dy=lambda rng: rng.normal(0, 1e10, (60, 4)))
    # Gradients whose products with the data leave the range, and one whose sums both cancel.
    for size, request in itertools.product([1e-42, 1e-38, 1e37], ["write", "add"]):
        yield RECORDS["batch_norm"].spec(
            normal(0, 1e-3 if size < 1 else 1e3, (60, 4)),
            dy=normal(0, size / 60, (60, 4)),
            requests={"x": request},
            eps=1e-12,
        )
    yield RECORDS["batch_norm"].spec([[-1e-9], [1e-9]], dy=[[-1e-38], [1e-38]], eps=1e-19)
    far_mean = [0, 1e4, 15, 100]
    yield RECORDS["batch_norm"].spec(
        lambda rng: rng.normal(far_mean, 1, (60, 4)), requests={"x": "add"}
    )
    # An estimate of the mean that misses, in whole channels and in split ones.
    yield from (
        RECORDS["batch_norm"].spec(_outliers_in_turn(300, 1), dtype) for dtype in GPU_FLOATS[1:]
    )
    yield RECORDS["batch_norm"].spec(_outliers_in_turn(400, 3), cudnn_off=True)
    yield RECORDS["layer_norm"].spec(_outliers_in_turn(300, 1))
    yield RECORDS["layer_norm"].spec(lambda rng: rng.normal(0, 1e300, (70, 2)), "float64")
    # A dead channel, which needs no repair, and long ones whose repairs blocks share.
    for shape, requests in itertools.product([(9000, 4), (3, 4, 3000)], [{}, {"x": "add"}]):
        yield RECORDS["batch_norm"].spec(_one_of_each_trouble(shape), requests=requests, eps=1e-5)
    # Rows that blocks share.
    for dtype, (shape, axis) in itertools.product(GPU_FLOATS, [((2, 4500), 1), ((600, 9), 0)]):
        yield RECORDS["softmax"].spec(
            shape, dtype, axis=axis, use_length=True, requests={"x": "add"}
        )
        yield RECORDS["log_softmax"].spec(shape, dtype, axis=axis)


def _outliers_in_turn(channels, rows):
    def x(rng):
        return rng.normal(size=(channels * rows, channels)) + 1e6 * np.eye(channels).repeat(rows, 0)

    x.__name__ = f"outliers in {channels} by {rows}"
    return x


def _one_of_each_trouble(shape):
    def x(rng):
        values = rng.normal(size=shape)
        values[:, 0], values[:, 1], values[:, 2] = 0, 7, values[:, 2] + 1e4
        return values

    x.__name__ = f"troubled {shape}"
    return x


def _has_kernels(given):
    return given.dtype in GPU_FLOATS and given.operator in PASSES


def _passes(specs, label="", **options):
    for given in specs:
        if _has_kernels(given):
            yield f"{given}{label}", functools.partial(check_pass, given=given, **options)


def _clips(clips):
    for (arrays, max_norm), offset in itertools.product(clips, [0, 1]):
        if all(dtype in GPU_FLOATS for _, dtype in arrays):
            check = functools.partial(check_clip, values=arrays, max_norm=max_norm, offset=offset)
            yield f"{table.describe_clip(arrays, max_norm)} offset {offset}", check


def _quick_checks():
    """They launch every kernel, and each kernel's repairs."""
    shapes = list(_launch_shapes())
    # In float16, only cuDNN's results ever need a repair.
    wide = [given for given in shapes if given.dtype != "float16" or given.operator == "batch_norm"]
    samples = [RECORDS[operator].spec(shape, **named) for operator, shape, named in table.SAMPLES]
    samples = list(filter(_has_kernels, samples))
    yield from _passes(given for given in shapes if given.dtype != "float32")
    yield from _passes((given for given in shapes if given.dtype == "float32"), repeat=True)
    yield from _passes(map(_with_one_extreme_channel, wide))
    yield from _passes(samples, " unaligned", offset=1)
    sweeps = [given for given in samples if given.record in SWEEPS]
    for given, shift in itertools.product(sweeps, [0, 1, -4]):
        yield f"{given} overlap {shift}", functools.partial(check_overlap, given=given, shift=shift)
    yield "integer images", check_integer_images
    yield from _clips(clip for clip in table.CLIPS if clip[1] == 0.5)


def _other_checks(passes, clips):
    yield from _passes([*table.REQUEST_PASSES, *_corners(), *passes])
    yield from _clips(clip for clip in clips if clip[1] != 0.5)


def checks(only_quick=False):
    """Yields each check's name, and a function of the device."""
    yield from _quick_checks()
    if not only_quick:
        yield from _other_checks(
            [*table.PASSES, RECORDS["batch_norm"].spec((880_802, 1, 2))], table.CLIPS
        )


def affordable_checks():
    """The checks that are not quick, cut down to what the host back end does in CI.

    The table's large shapes are there for the CPU's plan. Here each takes one dtype and one mode,
    in turn, and _corners has small stand-ins for the costliest data.
    """
    kinds, passes = {}, []
    costliest = "outlier_at_each_position", "100+-1 (2000000, 2)", "0+-1e+300 (20000, 2)"
    assert set(costliest) <= {getattr(given.x, "__name__", "") for given in table.PASSES}
    for given in filter(_has_kernels, table.PASSES):
        size = math.prod(given.x) if isinstance(given.x, tuple) else 0
        if size <= 20_000 and getattr(given.x, "__name__", "") not in costliest:
            passes.append(given)
        elif 20_000 < size <= 400_000:
            kinds.setdefault(str(dataclasses.replace(given, dtype="", train=True)), []).append(
                given
            )
    passes += [kind[turn % len(kind)] for turn, kind in enumerate(kinds.values())]
    return _other_checks(passes, [(arrays[:600], max_norm) for arrays, max_norm in table.CLIPS])
