"""The optimizers' operators, beyond their records."""

import mxnet as mx
import numpy as np
import pytest

from mxop._opinfo.training.updates import RECORDS

from operators import make_case, served
from support import assert_close, blocked, from_mx

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(
    "record", [each for each in RECORDS if each.takes_out], ids=lambda record: record.name
)
@pytest.mark.parametrize("layout", ["x", "gradient", None])
def test_in_place_with_an_array_in_mkldnns_layout(record, layout):
    case = make_case(record.name, (2, 32, 3, 3), rescale_grad=1)
    arguments, values = case.arguments, {name: from_mx(a) for name, a in case.inputs.items()}
    expected = record.formula(None, in_place=True, **values, **arguments)
    if layout and not record.has_master:
        case.inputs[layout] = blocked(case.inputs[layout])
    weights = [case.inputs["x" + suffix] for suffix in record.suffixes]
    with case.assert_served():
        case.function(mx.nd)(*case.inputs.values(), out=weights, **arguments)
    results = {**case.inputs, **dict(zip(record.outputs, weights))}
    for name, wanted in expected.items():
        assert_close(results[name], wanted, name)


@pytest.mark.parametrize(("name", "expected"), [("sgd", [1.5, 4]), ("nag", [-0.25, 1])])
def test_without_out_the_weight_stays(name, expected):
    w, m = mx.nd.array([1, 2]), mx.nd.array([4, 8])
    new = getattr(mx.nd, f"{name}_mom_update")(w, mx.nd.array([2, 2]), m, 0.5, 0.5, wd=1)
    assert [array.asnumpy().tolist() for array in (new, w, m)] == [expected, [1, 2], [0.5, 2]]


def test_a_weight_that_is_listed_twice_takes_both_steps():
    w, g = mx.nd.full(100_000, 8), mx.nd.zeros(100_000)
    mx.nd.multi_sgd_update(w, g, w, g, out=[w, w], lrs=[1, 1], wds=[0.5, 0.25], num_weights=2)
    assert (w.asnumpy() == 3).all()


def test_clipping_keeps_nan_and_bounds_infinity():
    g = mx.nd.array([np.nan, np.inf, -np.inf])
    new = mx.nd.sgd_update(mx.nd.zeros(3), g, lr=1, clip_gradient=2)
    np.testing.assert_array_equal(new.asnumpy(), [np.nan, -2, 2])


@pytest.mark.parametrize("scale", [0, np.inf, np.nan])
def test_adamw_skips_a_step_that_overflowed(scale):
    arrays = [mx.nd.ones(3) for _ in "wgmv"]
    mx.nd.contrib.adamw_update(*arrays, mx.nd.array([scale]), lr=1, eta=1, wd=1, out=arrays[0])
    assert all((array.asnumpy() == 1).all() for array in arrays)


@pytest.mark.stock_kernels
def test_what_goes_to_stock():
    w, g = mx.nd.ones((2, 1)), mx.nd.array([[0], [1]])
    with served() as counts:
        assert mx.nd.sgd_update(w, g, lr=1, clip_gradient=np.inf).asnumpy().tolist() == [[1], [0]]
        mx.nd.sgd_update(w, g.tostype("row_sparse"), lr=0.5, wd=1, lazy_update=False, out=w)
    assert w.asnumpy().tolist() == [[0.5], [0]]
    assert not counts


def test_adam_leaves_a_float16_weight_that_has_no_gradient():
    """In stock, epsilon rounds to 0 and the weight becomes NaN."""
    weight, *zeros = (mx.nd.full(3, value, dtype="float16") for value in (1, 0, 0, 0))
    mx.nd.adam_update(weight, *zeros, lr=0.1, out=weight)
    assert weight.asnumpy().tolist() == [1, 1, 1]


def test_lambs_step_is_its_rate_times_the_norm_of_millions_of_weights():
    """Stock sums their squares one by one in float32."""
    weight = mx.nd.full(5_000_000, 0.3)
    with served() as counts:
        mx.optimizer.get_updater(mx.optimizer.LAMB(0.5))([0], [mx.nd.ones_like(weight)], [weight])
    np.testing.assert_allclose(weight.asnumpy(), 0.15, 1e-4)
    assert counts["_multi_lamb_update"] == 1
