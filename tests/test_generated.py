"""Seeded random shapes, dtypes and requests, to reach corners that the tables miss."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accuracy import FLOATS, GPU_FLOATS
from operators import check, make_case
from support import on_gpu

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("context")]

EXTENTS = st.integers(1, 20) | st.sampled_from([31, 32, 33, 64, 127, 128, 255, 256, 1023, 1025])
DTYPES = st.sampled_from(FLOATS).filter(lambda dtype: dtype in GPU_FLOATS or not on_gpu())
REQUESTS = st.sampled_from(["write", "add"])


@st.composite
def arrays(draw, least_rank, most_rank):
    shapes = st.lists(EXTENTS, min_size=least_rank, max_size=most_rank)
    shape = draw(shapes.filter(lambda shape: math.prod(shape) <= 150_000))
    spread, offset = draw(st.sampled_from([1e-2, 1, 30])), draw(st.sampled_from([0, 1, -100]))
    return np.random.default_rng(draw(st.integers(0, 99))).normal(offset * spread, spread, shape)


@settings(max_examples=150)
@given(arrays(3, 4), DTYPES, st.sampled_from(["instance", "channel", "spatial"]), REQUESTS)
def test_l2_normalization(x, dtype, mode, request_):
    check(make_case("l2_normalization", x, dtype, mode=mode), requests={"x": request_})


@settings(max_examples=300)
@given(arrays(2, 4), DTYPES, st.integers(0, 11), st.booleans(), REQUESTS)
def test_batch_norm(x, dtype, axis, train, request_):
    case = make_case("batch_norm", x, dtype, train=train, axis=axis % x.ndim)
    check(case, requests=dict.fromkeys(["x", "gamma", "beta"], request_))


@settings(max_examples=60)
@given(arrays(3, 4), DTYPES, REQUESTS)
def test_image_operators(x, dtype, request_):
    std = tuple(np.linspace(0.5, 3, x.shape[-3]))
    check(make_case("normalize", x, dtype, mean=0.7, std=std), requests={"x": request_})
    check(make_case("to_tensor", x, dtype), requests={"x": request_})
