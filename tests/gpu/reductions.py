"""Compares softmax, log_softmax, norm and moments with the formulas of their records."""

import functools
import itertools
import math

import numpy as np

from accuracy import GPU_FLOATS, assert_values_close, widen
from gpu.launch import DTYPES
from records._reduction import axes_of
from specs import after_request, expected_results, record_of, spec


def _number(array):
    return DTYPES.index(array.dtype.name)


def _queue_softmax(device, given, arrays, results, arguments):
    x, length, y = arrays["x"], arrays.get("length"), results["y"]
    axis = arguments.get("axis", -1) % len(x.shape)
    shared = {
        "outer": 1,
        "groups": math.prod(x.shape[:axis]),
        "inner": x.shape[axis],
        "lanes": math.prod(x.shape[axis + 1 :]),
        "lengths": length,
        "lengths_dtype": length and _number(length),
        "temperature": arguments.get("temperature", 1),
        "is_log": given.operator == "log_softmax",
    }
    for name, first, second, out in [
        ("forward", x, x, y),
        ("backward", y, arrays["dy"], results["dx"]),
    ]:
        adds = name == "backward" and given.requests.get("x") == "add"
        numbers = {"x": first, "dy": second, "out": out, "out_adds": adds, **shared}
        device.run(
            f"softmax {name}", {**numbers, "dtype": _number(first), "out_dtype": _number(out)}
        )


def _queue_reduction(device, given, arrays, results, arguments):
    x, record = arrays["x"], record_of(given.operator)
    axes = axes_of(arguments.get(record.axes), len(x.shape))
    runs = itertools.groupby(range(len(x.shape)), axes.__contains__)
    extents = [math.prod(x.shape[axis] for axis in run) for _, run in runs]
    extents += [1] * (len(x.shape) - 1 in axes)
    shared = {f"extent{axis}": extent for axis, extent in enumerate(extents)}
    shared.update(rank=len(extents), x=x, dtype=_number(x), order=arguments.get("ord", 2))
    shared.update(result_dtype=_number(results["y"]), out_adds=given.requests.get("x") == "add")
    dy = arrays["dy"]
    heads = [device.array(part, dy.dtype) for part in dy.read().reshape(record.heads, -1)]
    for out, statistics in (None, list(map(results.get, record.outputs))), (results["dx"], heads):
        device.run(
            given.operator, {**shared, "out": out, "first": statistics[0], "second": statistics[-1]}
        )
    results["dx"].read()  # before the heads are freed


QUEUES = {
    "softmax": _queue_softmax,
    "log_softmax": _queue_softmax,
    "norm": _queue_reduction,
    "moments": _queue_reduction,
}


def check(device, given):
    inputs, dy, arguments = given.values()
    arrays = {name: device.array(*values) for name, values in {**inputs, "dy": dy}.items()}
    exact = {name: widen(array.read()) for name, array in arrays.items()}
    expected = expected_results(given.operator, exact, exact.pop("dy"), True, arguments, dy[1])
    results = {
        name: device.empty(wanted.value.shape, given.dtype if name == "dx" else dy[1]).write(1)
        for name, wanted in expected.items()
    }
    before = np.ones(arrays["x"].shape)
    expected["dx"] = after_request(given.requests.get("x"), before, expected["dx"])
    QUEUES[given.operator](device, given, arrays, results, arguments)
    for name, array in results.items():
        assert_values_close(widen(array.read()), array.dtype.name, expected[name], name)
    given.assert_known(lambda name: results[name].read())


def _split_rows():
    for dtype, (shape, axis) in itertools.product(GPU_FLOATS, [((2, 4500), 1), ((600, 9), 0)]):
        yield spec("softmax", shape, dtype, axis=axis, use_length=True, requests={"x": "add"})
        yield spec("log_softmax", shape, dtype, axis=axis)


def checks(most_elements=math.inf):
    """Yields each check's name, and a function of the device."""
    cases = [case for operator in QUEUES for case in record_of(operator).cases()]
    for given in [*cases, *_split_rows()]:
        if given.dtype in GPU_FLOATS and given.values()[0]["x"][0].size <= most_elements:
            yield str(given), functools.partial(check, given=given)
