"""Compares the kernels with the reference, on the shared table and on the GPU's own corners."""

import dataclasses
import functools
import itertools

import numpy as np

import reference
import table
from accuracy import (
    ARITHMETIC_EPSILONS,
    CUDNN_EPSILONS,
    GPU_FLOATS,
    assert_clipped,
    assert_values_close,
    widen,
)
from gpu.device import Array
from gpu.launch import PASSES, Clip
from specs import GRADIENTS, after_request, expected_results, may_use_cudnn, spec

SAMPLE_NORMS = [record.name for record in table.RECORDS if "std" in record.outputs]
TRANSPOSING = ["to_tensor", "to_normalized_tensor"]


def upload(device, given, offset=0):
    """Returns the arrays of a Pass, and the operator's arguments."""
    inputs, dy, arguments = given.values()
    arrays = {name: device.array(*values, offset) for name, values in {**inputs, "dy": dy}.items()}
    arrays["y"] = device.empty(arrays["dy"].shape, dy[1], offset).write(np.nan)
    return arrays, arguments


def _run(device, given, arrays, arguments, start):
    for name, values in start.items():
        arrays[name].write(values)
    step = PASSES[given.operator](device, arrays, given.train, given.requests, arguments)
    step.queue(backward=False)
    step.queue(backward=True)
    return {name: array.read() for name, array in arrays.items()}


def check_pass(device, given, offset=0, repeat=False):
    """BatchNorm runs both with and without cuDNN."""
    arrays, arguments = upload(device, given, offset)
    start = {name: array.read() for name, array in arrays.items()}
    inputs = {name: widen(values) for name, values in start.items() if name not in ("y", "dy")}
    dy, y_dtype = widen(start["dy"]), start["dy"].dtype.name
    expected = expected_results(given.operator, inputs, dy, given.train, arguments, y_dtype)
    rng = np.random.default_rng(2)
    for name in sorted(GRADIENTS.keys() & inputs.keys()):
        gradient, like = GRADIENTS[name], start[name]
        start[gradient] = rng.uniform(1, 2, like.shape).astype(like.dtype)
        arrays[gradient] = device.empty(like.shape, like.dtype, offset)
        request = given.requests.get(name)
        expected[gradient] = after_request(request, widen(start[gradient]), expected[gradient])

    ways = {ARITHMETIC_EPSILONS: arguments}
    if may_use_cudnn(given.operator, arguments):
        ways = {CUDNN_EPSILONS: arguments, ARITHMETIC_EPSILONS: {**arguments, "cudnn_off": True}}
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
        expected = expected_results(given.operator, exact, dy, given.train, arguments, "float32")
        for name in exact.keys() & {"gamma", "beta"}:
            arrays[GRADIENTS[name]] = device.empty(exact[name].shape, "float32")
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
        if operator in TRANSPOSING:
            arrays["dy"].write(np.moveaxis(x, -1, -3) * (255.0 * arguments.get("std", 1)))
            arrays["dx"].write(0)
            step.queue(backward=True)
            np.testing.assert_array_equal(arrays["dx"].read(), x)


def check_clip(device, values, max_norm, offset=0):
    arrays = [device.array(*array, offset) for array in values]
    expected = reference.clip_global_norm([widen(array.read()) for array in arrays], max_norm)
    clip = Clip(device, arrays, "float64")
    clip.queue(max_norm)
    after = (widen(array.read()) for array in arrays)
    assert_clipped(clip.norm.read()[0], after, [dtype for _, dtype in values], *expected)


def _launch_shapes():
    """Each kernel: along and across, whole and split, aligned or not, and folded."""
    only_dx = {"gamma": "null", "beta": "null"}
    for dtype, width in itertools.product(GPU_FLOATS, [16, 15]):
        shapes = [(3, 2, width), (5, width, 1), (3, 2, width * 1001), (3001, width, 1)]
        for shape in [*shapes, *[(10_000, 3, 1)] * (width == 15)]:
            yield spec("batch_norm", shape, dtype)
            yield spec("batch_norm", shape, dtype, train=False, requests={"x": "add"})
            yield spec("batch_norm", shape, dtype, train=False, requests=only_dx)
            yield spec("normalize", (*shape, 1), dtype, mean=0.3, std=tuple(range(1, shape[1] + 1)))
        yield spec("batch_norm", (3, 2, width), dtype, updates_in_backward=True)
        for shape in (1, 2, width), (1, width, 1):
            yield spec("group_norm", shape, dtype, per_channel=True)
        yield from (spec(operator, (2, 100, width, 3), dtype) for operator in TRANSPOSING)
        for shape in (3, width), (2, width * 3001):
            yield from (spec(name, shape, dtype) for name in ("l2_normalization", "layer_norm"))
        for shape in [(3, 5, width), (2, 5001, width), *[(2, 10_000, 3)] * (width == 15)]:
            yield spec("l2_normalization", shape, dtype, mode="channel")
            yield spec("layer_norm", shape, dtype, axis=1)


def _with_one_extreme_channel(given):
    """The slow path beside the fast one, in each launch shape."""

    def x(rng):
        values = rng.normal(size=given.x)
        by_sample = given.operator in ("l2_normalization", "layer_norm")
        values[(1, ...) if by_sample else (slice(None), 1)] *= size
        return values

    size = 1e30 if given.dtype == "float32" else 1e200
    x.__name__ = f"extreme {given.x}"
    arguments = dict(given.arguments)
    if given.operator == "normalize":
        arguments["mean"] = tuple(np.eye(given.x[1])[1] * size)
    return dataclasses.replace(given, x=x, arguments=arguments)


def _corners():
    for shape, axis in ((0, 2), 1), ((3, 0), 1), ((2, 3, 0), 1):
        yield spec("batch_norm", shape, axis=axis, train=False)
    yield from (spec("l2_normalization", shape) for shape in [(0, 3), (3, 0)])
    for operator, shape in itertools.product(SAMPLE_NORMS, [(0, 2, 3), (2, 3, 0), (2, 0, 3)]):
        yield spec(operator, shape)
    yield spec("batch_norm", (65_537, 2), train=False)  # a prime, beyond cuDNN's limit on N
    yield spec("batch_norm", (880_802, 1, 2))
    # Too large for cuDNN's persistent mode, and for its trust.
    yield spec("batch_norm", (60, 4), dy=lambda rng: rng.normal(0, 1e10, (60, 4)))
    far_mean = [0, 1e4, 15, 100]
    yield spec("batch_norm", lambda rng: rng.normal(far_mean, 1, (60, 4)), requests={"x": "add"})


def checks():
    """Yields each check's name, whether it is quick, and a function of the device."""

    def passes(specs, quick, label="", **options):
        for given in specs:
            if given.dtype in GPU_FLOATS and given.operator in PASSES:
                yield (
                    f"{given}{label}",
                    quick,
                    functools.partial(check_pass, given=given, **options),
                )

    shapes = list(_launch_shapes())
    wide = [given for given in shapes if given.dtype != "float16"]
    samples = [spec(operator, shape, **named) for operator, shape, named in table.SAMPLES]
    samples = [given for given in samples if given.operator in PASSES]
    yield from passes(shapes, True, repeat=True)
    yield from passes(map(_with_one_extreme_channel, wide), False)
    yield from passes(samples, True, " unaligned", offset=1)
    yield from passes([*table.REQUEST_PASSES, *_corners(), *table.PASSES], False)
    for given, shift in itertools.product(samples, [0, 1, -4]):
        yield (
            f"{given} overlap {shift}",
            True,
            functools.partial(check_overlap, given=given, shift=shift),
        )
    yield "integer images", True, check_integer_images
    for (arrays, max_norm), offset in itertools.product(table.CLIPS, [0, 1]):
        if all(dtype in GPU_FLOATS for _, dtype in arrays):
            check = functools.partial(check_clip, values=arrays, max_norm=max_norm, offset=offset)
            yield f"{table.describe_clip(arrays, max_norm)} offset {offset}", max_norm == 0.5, check
