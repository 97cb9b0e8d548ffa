"""The shared table of cases, through MXNet."""

import math

import mxnet as mx
import numpy as np
import pytest

import table
from operators import FRONT_ENDS, case_of, check, check_clip
from support import from_mx, to_mx

pytestmark = pytest.mark.usefixtures("context")


def marked(spec):
    """Each large shape stays unmarked in one dtype."""
    large = isinstance(spec.x, tuple) and math.prod(spec.x) > 1e5 and spec.dtype != "float32"
    large |= "outlier" in str(spec)
    return pytest.param(spec, marks=[pytest.mark.large] * large, id=str(spec))


@pytest.mark.kernels
@pytest.mark.parametrize("spec", list(map(marked, table.PASSES)))
def test_pass(spec):
    results = check(case_of(spec))
    spec.assert_known(lambda name: from_mx(results[name]))


# They all reach the same kernels, so one is enough for the other instruction sets.
@pytest.mark.parametrize(
    "front_end",
    [pytest.param(name, marks=[pytest.mark.kernels] * (name == "static")) for name in FRONT_ENDS],
)
@pytest.mark.parametrize("spec", table.REQUEST_PASSES, ids=str)
def test_requests(spec, front_end):
    for explicit in False, True:
        check(case_of(spec, explicit), front_end, spec.requests)


@pytest.mark.kernels
def test_integer_images():
    for operator, x, arguments, expected in table.integer_images():
        y = getattr(mx.nd, f"mxop_{operator}")(to_mx(x, x.dtype.name), **arguments)
        assert y.dtype == expected.dtype
        np.testing.assert_array_equal(y.asnumpy(), expected)


@pytest.mark.kernels
@pytest.mark.parametrize("clip", table.CLIPS, ids=lambda clip: table.describe_clip(*clip))
def test_clip(clip):
    arrays, max_norm = clip
    check_clip([to_mx(*array) for array in arrays], max_norm)
