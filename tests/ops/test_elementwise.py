"""Elementwise operators and sums, beyond their records."""

import mxnet as mx
import numpy as np
import pytest

from operators import check, check_output, make_case, served
from support import blocked, from_mx, to_mx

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
@pytest.mark.parametrize("operator", ["gelu", "sigmoid", "tanh"])
def test_float64_is_stocks(operator):
    case = make_case(operator, [-1, 2], "float64")
    with served() as counts:
        (y,) = case.call()
    np.testing.assert_allclose(from_mx(y), case.expected()["y"].value, rtol=1e-6)
    assert not counts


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
