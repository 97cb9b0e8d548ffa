"""Runs stock's operator and the explicit one on ordinary data. Needs MXOP_REPLACE=none."""

import mxnet as mx
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import strategies
from accuracy import INTEGERS
from operators import case_of, run
from specs import Spec, record_of
from support import dtype_name, from_mx

# These are for stock's errors. Short axes and a large eps keep them small.
TOLERANCES = {"float16": 5e-2, "float32": 1e-4, "float64": 1e-6}
DTYPES = [*TOLERANCES, *INTEGERS]


@st.composite
def ordinary_passes(draw, operator):
    record = record_of(operator)
    shape = draw(st.lists(st.integers(1, 4), min_size=record.ranks[0], max_size=record.ranks[1]))
    dtype = draw(st.sampled_from(DTYPES if record.takes_integers else list(TOLERANCES)))
    arguments = draw(strategies.arguments(operator, shape))
    x = np.random.default_rng(draw(st.integers(0, 99))).uniform(1, 5, shape)
    spec = Spec(operator, x, dtype, None, draw(st.booleans()), {}, None, arguments)
    record.make_ordinary(spec)
    return spec


def outcome(spec, explicit, front_end):
    results = run(case_of(spec, explicit), front_end, spec.requests)
    return {name: (dtype_name(array), from_mx(array)) for name, array in results.items()}


def compare(operator):
    """Returns how many passes stock accepted."""
    accepted = []

    @settings(max_examples=200, derandomize=True, database=None, deadline=None)
    @given(ordinary_passes(operator), st.sampled_from(["imperative", "bind"]))
    def agrees(spec, front_end):
        try:
            stock = outcome(spec, False, front_end)
        except mx.MXNetError:
            return
        accepted.append(spec)
        ours = outcome(spec, True, front_end)
        assert ours.keys() == stock.keys()
        dtypes = [spec.dtype, *([stock["y"][0]] if spec.arguments.get("out_dtype") else [])]
        tolerance = max(TOLERANCES.get(dtype, 1e-6) for dtype in dtypes)
        for name, (dtype, expected) in stock.items():
            assert (ours[name][0], ours[name][1].shape) == (dtype, expected.shape), name
            np.testing.assert_allclose(ours[name][1], expected, tolerance, tolerance, err_msg=name)

    agrees()
    return len(accepted)
