"""Seeded random passes against the reference, to reach corners that the tables miss."""

import os

import mxnet as mx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mxop._opinfo._accuracy import FLOATS, GPU_FLOATS

import strategies
from operators import case_of, check, check_clip, check_output, front_ends_of, start_gradients
from support import on_gpu, to_mx, unaligned
from table import RECORDS

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("context")]

examples = settings(max_examples=int(os.environ.get("EXAMPLES", 50)))


def dtypes():
    return GPU_FLOATS if on_gpu() else FLOATS


@pytest.mark.parametrize(
    ("record", "part"),
    [
        pytest.param(record, part, id=f"{record.name}-{part}")
        for record in RECORDS
        for part in (strategies.PARTS_OF_THE_RANGE if record.takes_any_data else ["ordinary"])
    ],
)
def test_pass(record, part):
    count = examples.max_examples // (5 if record.is_thin else 1)
    choices = st.sampled_from(front_ends_of(record)), st.integers(0, 3), st.booleans()
    passes = strategies.passes(record, [each for each in dtypes() if each in record.dtypes], part)

    @settings(max_examples=count)
    @given(st.tuples(passes, *choices))
    def check_each(drawn):
        check_pass(*drawn)

    check_each()


def check_pass(spec, front_end, offset, in_place):
    with mx.np_shape(0 in spec.x.shape):
        case = case_of(spec)
        gradients = start_gradients(case)
        for arrays in filter(None, [case.inputs, gradients]):
            arrays["x"] = unaligned(arrays["x"], offset)
        case.dy = unaligned(case.dy, offset)
        poisoned = bool(spec.x.poison or spec.dy.poison)
        check(case, front_end, spec.requests, gradients, poisoned)

        x = case.inputs["x"]
        if (
            in_place
            and case.record.takes_out
            and case.record.heads == 1
            and (x.shape, x.dtype) == (case.dy.shape, case.dy.dtype)
        ):
            case.arguments.pop("output_mean_var", None)
            check_output(case, x, poisoned=poisoned)


@pytest.mark.filterwarnings("ignore:nan or inf")  # the norm of float64 arrays can overflow
@examples
@given(st.data(), st.integers(1, 5), st.sampled_from([0, 1e-30, 0.1, 5, 1e30, float("inf")]))
def test_clip(data, count, max_norm):
    arrays = []
    with mx.np_shape():
        for _ in range(count):
            shape, dtype = data.draw(strategies.shapes(1, 2)), data.draw(st.sampled_from(dtypes()))
            values = data.draw(strategies.data(shape, dtype).filter(lambda data: not data.poison))
            arrays.append(unaligned(to_mx(values(), dtype), data.draw(st.integers(0, 3))))
        check_clip(arrays, max_norm)
