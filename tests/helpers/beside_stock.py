"""Runs each operator on ordinary data before mxop is loaded, and again afterwards."""

import mxnet as mx
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import mxop
from mxop._opinfo._accuracy import INTEGERS

import strategies
from operators import case_of, front_ends_of, run
from support import dtype_name, from_mx

# These are for stock's errors. Short axes and a large eps keep them small.
TOLERANCES = {"float16": 5e-2, "float32": 1e-4, "float64": 1e-6}


@st.composite
def ordinary_passes(draw, record):
    shape = draw(st.lists(st.integers(1, 4), min_size=record.ranks[0], max_size=record.ranks[1]))
    shape = record.usable(tuple(shape))
    dtypes = [dtype for dtype in TOLERANCES if dtype in record.dtypes]
    dtype = draw(st.sampled_from(dtypes + INTEGERS * record.takes_integers))
    x = np.random.default_rng(draw(st.integers(0, 99))).uniform(1, 5, shape)
    x = record.in_domain(x) if record.needs_its_domain else x
    spec = record.spec(x, dtype, train=draw(st.booleans()))
    spec.arguments.update(draw(strategies.arguments(record, shape)))
    record.make_ordinary(spec)
    return spec, draw(st.sampled_from(front_ends_of(record)[:2]))


def outcome(spec, front_end):
    results = run(case_of(spec), front_end, spec.requests)
    return {name: (dtype_name(array), from_mx(array)) for name, array in results.items()}


def accepted_by_stock(record):
    """The passes, each with stock's outcome."""
    accepted, count = [], 200 if record.has_explicit_name else 8 if record.is_thin else 40

    @settings(max_examples=count, derandomize=True, database=None, deadline=None)
    @given(ordinary_passes(record))
    def attempt(call):
        try:
            accepted.append((*call, outcome(*call)))
        except mx.MXNetError:
            settle()

    attempt()
    assert len(accepted) >= count / 4, record.name
    return accepted


def settle():
    """A failure surfaces once more when the engine is waited for."""
    try:
        mx.nd.waitall()
    except (mx.MXNetError, IndexError):
        settle()


def before_and_after(program):
    """`program` yields (label, array). Yields each label, with stock's values and then mxop's."""
    stock = [(label, array.asnumpy()) for label, array in program()]
    mxop.load()
    for (label, expected), (_, array) in zip(stock, program()):
        yield str(label), expected, array.asnumpy()


def compare(records):
    accepted = [call for record in records for call in accepted_by_stock(record)]
    mxop.load()
    for spec, front_end, stock in accepted:
        ours = outcome(spec, front_end)
        assert ours.keys() == stock.keys()
        dtypes = [spec.dtype, *([stock["y"][0]] if spec.arguments.get("out_dtype") else [])]
        tolerance = max(TOLERANCES.get(dtype, 1e-6) for dtype in dtypes)
        for name, (dtype, expected) in stock.items():
            label = f"{name} of {spec}, {front_end}"
            assert (ours[name][0], ours[name][1].shape) == (dtype, expected.shape), label
            np.testing.assert_allclose(ours[name][1], expected, tolerance, tolerance, err_msg=label)
    counted = {name for record in records for name in record.counted if name}
    counted -= {"_image_to_tensor backward", "_backward_prod"}  # served where stock's is wrong
    assert not (missing := counted - mxop.status()["ran"].keys()), missing
