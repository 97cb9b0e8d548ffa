"""Compares each operator whose record has `queue_on_gpu` with that record's formula."""

import functools
import itertools
import math

import numpy as np

from accuracy import GPU_FLOATS, assert_values_close, widen
from specs import after_request, expected_results, record_of, spec
from table import RECORDS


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
    record_of(given.operator).queue_on_gpu(device, given, arrays, results, arguments)
    for name, array in results.items():
        assert_values_close(widen(array.read()), array.dtype.name, expected[name], name)
    given.assert_known(lambda name: results[name].read())


def _split_rows():
    for dtype, (shape, axis) in itertools.product(GPU_FLOATS, [((2, 4500), 1), ((600, 9), 0)]):
        yield spec("softmax", shape, dtype, axis=axis, use_length=True, requests={"x": "add"})
        yield spec("log_softmax", shape, dtype, axis=axis)


def checks(most_elements=math.inf):
    """Yields each check's name, and a function of the device."""
    cases = [case for record in RECORDS if record.queue_on_gpu for case in record.cases()]
    for given in [*cases, *_split_rows()]:
        if given.dtype in GPU_FLOATS and given.values()[0]["x"][0].size <= most_elements:
            yield str(given), functools.partial(check, given=given)
