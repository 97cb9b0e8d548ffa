"""Runs stock's operator and the explicit one on ordinary data. Needs MXOP_REPLACE=none."""

import mxnet as mx
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import strategies
from accuracy import INTEGERS
from operators import case_of, run
from specs import Spec
from support import dtype_name, from_mx

# These are for stock's errors. Short axes and a large eps keep them small.
TOLERANCES = {"float16": 5e-2, "float32": 1e-4, "float64": 1e-6}
DTYPES = [*TOLERANCES, *INTEGERS]


@st.composite
def ordinary_passes(draw, operator):
    least_rank, most_rank = strategies.RANKS[operator]
    shape = draw(st.lists(st.integers(1, 4), min_size=least_rank, max_size=most_rank))
    dtype = draw(st.sampled_from(DTYPES[: None if operator in ("normalize", "to_tensor") else 3]))
    arguments = draw(strategies.arguments(operator, shape))
    if "eps" in arguments:
        arguments["eps"] = 0.25
    if operator == "normalize" and dtype not in TOLERANCES:
        arguments.update(mean=1, std=2)
    x = np.random.default_rng(draw(st.integers(0, 99))).uniform(1, 5, shape)
    return Spec(operator, x, dtype, None, draw(st.booleans()), {}, None, arguments)


def outcome(spec, explicit, front_end):
    # Stock has no right gradient for integers or for to_tensor.
    differentiable = spec.dtype in TOLERANCES and spec.operator != "to_tensor"
    results = run(case_of(spec, explicit), front_end, {} if differentiable else {"x": "null"})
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
        for name, (dtype, expected) in stock.items():
            assert (ours[name][0], ours[name][1].shape) == (dtype, expected.shape), name
            tolerance = TOLERANCES.get(spec.dtype, 1e-6)
            np.testing.assert_allclose(ours[name][1], expected, tolerance, tolerance, err_msg=name)

    agrees()
    return len(accepted)
