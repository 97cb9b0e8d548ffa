"""Stock's update operators on mxop's kernel, against their formulas in float64."""

import mxnet as mx
import numpy as np
import pytest

import mxop

from support import blocked, from_mx, to_mx
from updates import BETAS, MIXED_RULES, RULES, SIZES, STATES, function_of, step

pytestmark = pytest.mark.kernels

FORMS = [(name, "float32") for name in RULES] + [(name, "float16") for name in MIXED_RULES]
FORMS += [(name, "float64") for name, rule in RULES.items() if rule != "adamw"]
FORMS += [(name, "float16") for name, rule in RULES.items() if "adam" not in rule]


def assert_near(array, expected):
    """Every term is below 8 or so."""
    arithmetic = np.finfo(np.promote_types(array.dtype, "float32")).eps
    rounding = np.finfo(array.dtype).eps / 2
    np.testing.assert_allclose(from_mx(array), expected, rtol=rounding, atol=16 * arithmetic)


def served(name):
    return mxop.status()["ran"].get(name, 0)


@pytest.mark.parametrize("clip", [{}, {"clip_gradient": 0.25}], ids=str)
@pytest.mark.parametrize(("name", "dtype"), FORMS)
def test_each_operator(rng, name, dtype, clip):
    rule, is_mixed = {**RULES, **MIXED_RULES}[name], name in MIXED_RULES
    count, state_dtype = STATES.get(rule, 1), "float32" if is_mixed else dtype
    shared = {"rescale_grad": 0.5, **clip, **BETAS[count]}
    inputs, own, expected = [], [], []
    for k, shape in enumerate(SIZES if "multi" in name else SIZES[-1:]):
        w, g = (to_mx(rng.normal(size=shape), dtype) for _ in "wg")
        m, v, master = (to_mx(rng.random(shape), state_dtype) for _ in "mvw")
        own.append({"lr": (k + 1) / 16, "wd": (k + 2) / 32, "eta": 1 / 2**k})
        new = step(rule, *map(from_mx, (master if is_mixed else w, g, m, v)), **own[k], **shared)
        scaled = np.clip(from_mx(g) / 2, *np.array([-1, 1]) * clip.get("clip_gradient", np.inf))
        inputs.append([w, g, *[m, v][:count], *[master] * is_mixed])
        left = scaled if name == "_adamw_update" else from_mx(g)
        expected.append([new[0], left, *new[1 : 1 + count], *new[:is_mixed]])

    keys = ["lr", "wd", "eta"][: 3 if rule == "adamw" else 2]
    arguments = {key: own[0][key] for key in keys}
    if "multi" in name:
        arguments = {key + "s": [each[key] for each in own] for key in keys}
        arguments["num_weights"] = len(own)
    flat = [array for arrays in inputs for array in arrays]
    if rule == "adamw":
        flat.append(mx.nd.array([shared.pop("rescale_grad")]))
    before = served(name)
    function_of(name)(*flat, out=[arrays[0] for arrays in inputs], **arguments, **shared)
    assert served(name) == before + 1
    for arrays, values in zip(inputs, expected):
        for array, value in zip(arrays, values):
            assert_near(array, value)


@pytest.mark.parametrize(("name", "expected"), [("sgd", [1.5, 4]), ("nag", [-0.25, 1])])
def test_without_out_the_weight_stays(name, expected):
    w, m = mx.nd.array([1, 2]), mx.nd.array([4, 8])
    new = getattr(mx.nd, f"{name}_mom_update")(w, mx.nd.array([2, 2]), m, 0.5, 0.5, wd=1)
    assert [array.asnumpy().tolist() for array in (new, w, m)] == [expected, [1, 2], [0.5, 2]]


@pytest.mark.parametrize("which", range(3))
def test_an_array_in_mkldnns_layout(rng, which):
    arrays = [to_mx(rng.normal(size=(2, 32, 3, 3)), "float32") for _ in "wgm"]
    settings = {"lr": 0.5, "wd": 0.25, "momentum": 0.5}
    w, m, _ = step("momentum", *map(from_mx, arrays), 0, **settings)
    arrays[which] = blocked(arrays[which])
    mx.nd.sgd_mom_update(*arrays, out=arrays[0], **settings)
    assert_near(arrays[0], w)
    assert_near(arrays[2], m)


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
    before = served("sgd_update")
    w, g = mx.nd.ones((2, 1)), mx.nd.array([[0], [1]])
    assert mx.nd.sgd_update(w, g, lr=1, clip_gradient=np.inf).asnumpy().tolist() == [[1], [0]]
    mx.nd.sgd_update(w, g.tostype("row_sparse"), lr=0.5, wd=1, out=w)
    assert w.asnumpy().tolist() == [[1], [0]]  # a row without a gradient does not decay
    assert served("sgd_update") == before
