"""Seeded random passes against the reference, to reach corners that the tables miss."""

import os

import mxnet as mx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import strategies
from accuracy import FLOATS, GPU_FLOATS
from operators import FRONT_ENDS, case_of, check, check_clip, start_gradients
from specs import OPERATORS
from support import assert_close, on_gpu, to_mx, unaligned

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("context")]

examples = settings(max_examples=int(os.environ.get("EXAMPLES", 50)))


def dtypes():
    return GPU_FLOATS if on_gpu() else FLOATS


@pytest.mark.parametrize("part", strategies.PARTS_OF_THE_RANGE)
@pytest.mark.parametrize("operator", OPERATORS)
@examples
@given(st.data(), st.sampled_from(list(FRONT_ENDS)), st.integers(0, 3), st.booleans())
def test_pass(operator, part, data, front_end, offset, in_place):
    spec = data.draw(strategies.passes(operator, dtypes(), part))
    with mx.np_shape(0 in spec.x.shape):
        case = case_of(spec)
        gradients = start_gradients(case)
        for arrays in case.inputs, gradients:
            arrays["x"] = unaligned(arrays["x"], offset)
        case.dy = unaligned(case.dy, offset)
        poisoned = bool(spec.x.poison or spec.dy.poison)
        check(case, front_end, spec.requests, gradients, poisoned)

        x = case.inputs["x"]
        if (
            in_place
            and case.record.heads == 1
            and (x.shape, x.dtype) == (case.dy.shape, case.dy.dtype)
        ):
            case.arguments.pop("output_mean_var", None)
            expected = case.expected()["y"]
            case.call(out=x)
            assert_close(x, expected, "y in place", case.epsilons(), poisoned)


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
