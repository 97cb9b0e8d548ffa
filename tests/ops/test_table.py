"""The shared table of cases, through MXNet."""

import math

import mxnet as mx
import numpy as np
import pytest

from mxop._operators import EXPLICIT_NAMES, REPLACEABLE_NAMES

import table
from operators import case_of, check, check_clip, front_ends_of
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
    results = check(case_of(spec), requests=spec.requests)
    spec.assert_known(lambda name: from_mx(results[name]))


# Front ends all reach the same kernels, so the last is enough for the other instruction sets.
@pytest.mark.parametrize(
    ("spec", "front_end"),
    [
        pytest.param(spec, name, marks=[pytest.mark.kernels] * (name == names[-1]))
        for spec in table.REQUEST_PASSES
        for names in [front_ends_of(spec.record)]
        for name in names
    ],
    ids=str,
)
def test_requests(spec, front_end):
    for explicit in {False, spec.record.has_explicit_name}:
        check(case_of(spec, explicit), front_end, spec.requests)


def test_everything_that_is_replaced_has_a_record_and_each_record_is_complete():
    assert set().union(*(record.replaces for record in table.RECORDS)) == set(REPLACEABLE_NAMES)
    explicit = {f"mxop_{record.name}" for record in table.RECORDS if record.has_explicit_name}
    assert explicit == set(EXPLICIT_NAMES)
    for record in table.RECORDS:
        assert record.samples and record.threaded and [*record.table(), *record.sweep()], (
            record.name
        )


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
