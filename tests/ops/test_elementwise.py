"""Elementwise operators and sums, beyond their records."""

import mxnet as mx
import numpy as np
import pytest

from mxop._opinfo.elementwise.elementwise import Map
from mxop._opinfo.elementwise.steps import Step

from operators import check, check_output, make_case, served
from support import assert_close, blocked, from_mx, run_python, to_mx
from table import RECORDS

pytestmark = pytest.mark.kernels


def run_passes(function, inputs, dy):
    """Returns the output and the gradients, from numpy arrays."""
    arrays = [to_mx(each, dy.dtype) for each in inputs]
    for array in arrays:
        array.attach_grad()
    with mx.autograd.record():
        y = function(*arrays)
    y.backward(to_mx(dy, dy.dtype))
    return [from_mx(y), *(from_mx(array.grad) for array in arrays)]


@pytest.mark.stock_kernels
@pytest.mark.parametrize("operator", ["gelu", "sigmoid", "tanh"])
def test_on_mkldnns_layout_adding_and_in_place(operator):
    case = make_case(operator, (2, 32, 3, 5))
    case.inputs["x"], case.dy = blocked(case.inputs["x"]), blocked(case.dy)
    check(case, requests={"x": "add"})
    check_output(case, case.inputs["x"])


@pytest.mark.stock_kernels
@pytest.mark.parametrize("operator", ["gelu", "sin", "tanh"])
def test_some_functions_of_float64_are_stocks(operator):
    case = make_case(operator, [-1, 2], "float64")
    with served() as counts:
        (y,) = case.call()
    np.testing.assert_allclose(from_mx(y), case.expected()["y"].value, rtol=1e-6)
    assert not counts


# LeakyReLU's curves are served only in float32.
MAPS = [r.name for r in RECORDS if isinstance(r, (Map, Step)) and r.counted[0] != "LeakyReLU"]


@pytest.mark.parametrize("operator", MAPS)
def test_float16_is_worked_out_in_float32(operator):
    x = np.linspace(0.125, 0.875, 70).reshape(2, 35) + ("arccosh" in operator)
    case = make_case(operator, x, "float16")
    with case.assert_served():
        (y,) = case.call()
    assert_close(y, case.expected()["y"], epsilons=case.epsilons())


IN_FLOAT64 = (
    "add",
    "sub",
    "mul",
    "div",
    "maximum",
    "sqrt",
    "exp",
    "log",
    "relu",
    "sigmoid",
    "smooth_l1",
)


@pytest.mark.parametrize(
    "record",
    [r for r in RECORDS if r.name in MAPS and (isinstance(r, Step) or r.function in IN_FLOAT64)],
    ids=lambda record: record.name,
)
def test_float64(record):
    check(make_case(record.name, (3, 5, 207), "float64"), requests={"other": "add"})


def test_a_number_is_rounded_to_the_dtype_that_it_is_compared_with():
    for dtype in "float16", "float32", "float64":
        assert (mx.nd.array([0.1], dtype=dtype) == 0.1).asscalar() == 1


@pytest.mark.stock_kernels
def test_remainders_are_stocks_to_the_last_bit():
    run_python("""
        import beside_stock, mxop

        def program():
            sizes = [0, 1e-44, 1e-30, 0.1, 0.3, 1, 3, 7, 2**23 + 1, 2**24 - 1, 1e10, 3e38, np.inf]
            sizes += [np.nan, *np.random.default_rng(0).lognormal(0, 6, 300)]
            x = mx.nd.array([*sizes, *np.negative(sizes)])
            yield "all pairs", x.reshape(-1, 1) % x.reshape(1, -1)

        for _, stock, ours in beside_stock.before_and_after(program):
            np.testing.assert_array_equal(ours, stock)
        assert mxop.status()["ran"]["broadcast_mod"]
    """)


def test_the_logarithm_of_a_power_of_its_base_is_whole():
    for function, base, count in (mx.nd.log2, 2.0, 128), (mx.nd.log10, 10.0, 11):
        assert function(mx.nd.array(base ** np.arange(count))).asnumpy().tolist() == [*range(count)]


def test_the_slope_of_gammaln_on_both_sides_of_zero():
    check(make_case("gammaln", np.arange(-30, 3000) / 4 + 0.1))
    check(make_case("gammaln", np.arange(-3.0, 1)))


@pytest.mark.stock_kernels
def test_casts_and_the_signs_of_zeros_are_stocks():
    run_python("""
        import itertools, beside_stock, mxop

        def program():
            dtypes = "float16", "float32", "float64", "uint8", "int8", "int32", "int64"
            values = np.random.default_rng(0).normal(size=40_003) * np.geomspace(1e-6, 2e4, 40_003)
            for given, wanted in itertools.product(("bool", *dtypes), dtypes):
                x = mx.nd.array(values.astype(given), dtype=given)
                yield from (((given, wanted), y) for y in (mx.nd.cast(x, wanted), x.astype(wanted)))
            yield "wide", mx.nd.array([2**62 + 2**40, 1 - 2**31], dtype="int64").astype("int32")
            for name in "floor", "ceil", "trunc", "round", "rint", "sin", "log1p", "expm1", "erf":
                yield name, 1 / getattr(mx.nd, name)(mx.nd.array([0.0, -0.0, 0.25, -0.25])) > 0

        for label, stock, ours in beside_stock.before_and_after(program):
            assert ours.dtype == stock.dtype
            np.testing.assert_array_equal(ours, stock, label)
        assert mxop.status()["ran"]["Cast"] >= 56 + 49
    """)


@pytest.mark.stock_kernels
def test_a_comparison_in_a_chain_may_give_it_its_shape():
    small, large = (mx.sym.var(name).reshape((0, 0)) for name in "sl")
    graph = mx.nd.CachedOp(
        mx.sym.broadcast_add(small, large.floor() > 0).tile(1), [("inline_limit", 0)]
    )
    with served() as counts:
        y, dsmall, dlarge = run_passes(graph, [[[1, 2]], [[0.5, 1], [2, 3]]], np.ones((2, 2), "f"))
    assert y.tolist() == [[1, 3], [2, 3]] and dsmall.tolist() == [[2, 2]] and not dlarge.any()
    assert counts["fused chain backward"]


def summed_to(shape, values):
    values = values.sum(tuple(range(values.ndim - len(shape))))
    return values.sum(tuple(np.flatnonzero(np.array(shape) == 1)), keepdims=True)


def check_broadcast(rng, name, shapes):
    """In small integers, whose sums are exact. Returns whether mxop served it."""
    a, b = (rng.integers(-9, 9, shape) for shape in shapes)
    dy = rng.integers(-9, 9, (a + b).shape).astype("float32")
    with served() as counts:
        _, *gradients = run_passes(getattr(mx.nd, f"broadcast_{name}"), [a, b], dy)
    terms = {"add": (dy, dy), "sub": (dy, -dy), "mul": (dy * b, dy * a)}[name]
    for gradient, shape, term in zip(gradients, shapes, terms):
        np.testing.assert_array_equal(gradient, summed_to(shape, term))
    return counts[f"_backward_broadcast_{name}"] == 1


@pytest.mark.parametrize("name", ["add", "sub", "mul"])
@pytest.mark.parametrize(
    "shapes",
    [[(33, 1031), (1031,)], [(7, 5), (1,)], [(3, 1), (1, 4)], [(2, 3, 4, 5), (2, 1, 4, 1)]],
    ids=str,
)
def test_either_operand_may_be_broadcast_or_have_fewer_axes(rng, name, shapes):
    assert check_broadcast(rng, name, shapes) and check_broadcast(rng, name, shapes[::-1])


def test_softrelu_far_below_zero():
    y = mx.nd.Activation(mx.nd.array([-20, -15]), "softrelu")
    np.testing.assert_allclose(y.asnumpy(), [2.0611536e-9, 3.0590227e-7], rtol=1e-6)


def test_the_gradient_of_a_product_with_a_zero_is_served():
    with served() as counts:
        check(make_case("prod", [[3, 0]], dy=[[1]]))
    assert counts["_backward_prod"] == 1


@pytest.mark.stock_kernels
def test_gradients_of_gradients():
    x = to_mx([0.5, 1.5], "float32")
    x.attach_grad()
    with served() as counts, mx.autograd.record():
        (slope,) = mx.autograd.grad(mx.nd.elemwise_add(x.log(), x.tanh()), [x], create_graph=True)
    slope.backward()
    values = np.array([0.5, 1.5])
    expected = -1 / values**2 - 2 * np.tanh(values) / np.cosh(values) ** 2
    np.testing.assert_allclose(x.grad.asnumpy(), expected, rtol=1e-5)
    assert counts["_backward_log"] and counts["_backward_tanh"]


@pytest.mark.stock_kernels
def test_sparse_arrays_stay_stocks():
    x = mx.nd.array([[0, 0], [0, 3]]).tostype("row_sparse")
    with served() as counts:
        y = mx.nd.square(x) * 2
    assert y.stype == "row_sparse" and y.asnumpy().tolist() == [[0, 0], [0, 18]] and not counts


@pytest.mark.parametrize("axis", [0, 1])
def test_the_sums_of_broadcasting_are_wider_than_float32(axis):
    dy = np.moveaxis([[2**30, 1, -(2**30)]] * 3, 1, axis)
    results = check(make_case("broadcast_add", (3, 3), dy=dy, summed=(axis,)))
    assert (from_mx(results["dother"]) == 1).all()


@pytest.mark.stock_kernels
@pytest.mark.parametrize("flags", [{}, {"static_alloc": True, "static_shape": True}], ids=str)
def test_a_graph_that_works_in_place_after_convolutions(rng, flags):
    """A squeeze-and-excitation block, against the same in float64, which is all stock's."""

    def block(F, x, scale, weight):
        def convolve(x):
            return F.Convolution(x, weight, kernel=(1, 1), num_filter=32, no_bias=True)

        gated = F.broadcast_mul(F.sigmoid(scale), F.LeakyReLU(convolve(x), act_type="gelu"))
        return convolve(F.broadcast_sub(scale, F.tanh(convolve(gated))))

    shapes = (2, 32, 5, 3), (2, 32, 1, 1), (32, 32, 1, 1)
    inputs, dy = [rng.normal(size=shape) / 4 for shape in shapes], rng.normal(size=shapes[0])
    graph = mx.nd.CachedOp(block(mx.sym, *map(mx.sym.var, "xsw")), list(flags.items()))
    x, scale, weight = inputs
    y, ds, dx, dw = run_passes(graph, [scale, x, weight], dy.astype("float32"))
    expected = run_passes(lambda *arrays: block(mx.nd, *arrays), inputs, dy)
    for ours, values in zip([y, dx, ds, dw], expected):
        np.testing.assert_allclose(ours, values, atol=1e-5 * np.abs(values).max())
