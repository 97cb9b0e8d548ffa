"""GELU, sigmoid, tanh and the gradients of broadcasting, against float64."""

import functools
import math

import mxnet as mx
import numpy as np
import pytest

from passes import run_passes, served
from support import blocked, to_mx

pytestmark = pytest.mark.kernels

EPSILON, TINY = np.finfo("float32").eps, np.finfo("float32").tiny


def normal_distribution(x):
    return np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


def bell(x):
    return np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


# The operator, its formula, and its slope from x and y.
CURVES = {
    "sigmoid": (mx.nd.sigmoid, sigmoid, lambda x, y: y * (1 - y)),
    "tanh": (mx.nd.tanh, np.tanh, lambda x, y: 1 - y**2),
    "LeakyReLU": (
        functools.partial(mx.nd.LeakyReLU, act_type="gelu"),
        lambda x: x * normal_distribution(x),
        lambda x, y: normal_distribution(x) + x * bell(x),
    ),
}


@pytest.mark.parametrize("name", CURVES)
def test_a_curve_over_the_whole_range(rng, name):
    function, formula, slope = CURVES[name]
    sizes = np.concatenate([np.linspace(0, 16, 17_001), np.geomspace(1e-44, 3e38, 2000)])
    x = np.concatenate([sizes, -sizes]).astype("float32")
    dy = rng.uniform(-1, 1, x.shape).astype("float32")
    with served() as counts:
        y, (dx,) = run_passes(function, [x], dy, ["write"])
    assert sum(count for key, count in counts.items() if name in key) == 2
    x, dy = x.astype("float64"), dy.astype("float64")
    # In GELU's left tail, one rounding of x changes the result x^2 times as much.
    epsilons = 4 + (name == "LeakyReLU") * x.clip(-15, 0) ** 2 / 2
    assert (np.abs(y - formula(x)) <= epsilons * EPSILON * np.abs(formula(x)) + TINY).all()
    np.testing.assert_allclose(dx, dy * slope(x, y.astype("float64")), rtol=0, atol=4 * EPSILON)


@pytest.mark.parametrize(
    ("name", "ends"), [("sigmoid", [0, 1]), ("tanh", [-1, 1]), ("LeakyReLU", [0, np.inf])]
)
def test_a_curve_at_infinity_and_nan(name, ends):
    x = np.float32([-np.inf, np.inf, np.nan])
    y, (dx,) = run_passes(CURVES[name][0], [x], np.ones(3), ["write"])
    np.testing.assert_array_equal(y, [*ends, np.nan])
    np.testing.assert_array_equal(dx, [0, name == "LeakyReLU", np.nan])


@pytest.mark.stock_kernels
@pytest.mark.parametrize("name", CURVES)
def test_a_curve_on_mkldnns_layout_adding_and_in_place(rng, name):
    function, formula, slope = CURVES[name]
    x, dy = (rng.integers(-9, 9, (2, 32, 3, 5)) / 4 for _ in "xy")
    arrays = [blocked(to_mx(each, "float32")) for each in (x, dy, x)]
    y, (dx,) = run_passes(function, arrays[:1], arrays[1], ["add"])
    function(arrays[2], out=arrays[2])
    for result in y, arrays[2].asnumpy():
        np.testing.assert_allclose(result, formula(x), atol=8 * EPSILON)
    np.testing.assert_allclose(dx, dy * slope(x, formula(x)), atol=16 * EPSILON)


@pytest.mark.stock_kernels
@pytest.mark.parametrize("name", CURVES)
def test_a_curve_in_float64_is_stocks(name):
    function, formula, _ = CURVES[name]
    with served() as counts:
        y, _ = run_passes(function, [np.float64([-1, 2])], np.ones(2), ["write"])
    np.testing.assert_allclose(y, formula(np.float64([-1, 2])), rtol=1e-6)
    assert not counts


def summed_to(shape, values):
    values = values.sum(tuple(range(values.ndim - len(shape))))
    return values.sum(tuple(np.flatnonzero(np.array(shape) == 1)), keepdims=True)


def check_broadcast(rng, name, shapes, requests):
    """In small integers, whose sums are exact. Returns whether mxop served it."""
    a, b = (rng.integers(-9, 9, shape).astype("float32") for shape in shapes)
    dy = rng.integers(-9, 9, (a + b).shape).astype("float32")
    with served() as counts:
        _, gradients = run_passes(getattr(mx.nd, f"broadcast_{name}"), [a, b], dy, requests)
    terms = {"add": (dy, dy), "sub": (dy, -dy), "mul": (dy * b, dy * a)}[name]
    for gradient, shape, term in zip(gradients, shapes, terms):
        if gradient is not None:
            np.testing.assert_array_equal(gradient, summed_to(shape, term))
    return counts[f"_backward_broadcast_{name}"] == 1


@pytest.mark.parametrize("name", ["add", "sub", "mul"])
@pytest.mark.parametrize(
    "shapes",
    [
        [(33, 1031), (1031,)],
        [(1031, 33), (1031, 1)],
        [(3, 5, 7, 9), (1, 5, 1, 1)],
        [(3, 5, 7, 9), (3, 1, 7, 9)],
        [(2, 3, 1, 4, 3), (1, 3, 1, 1, 3)],
        [(7, 5), (1,)],
    ],
    ids=str,
)
def test_the_gradients_of_broadcasting(rng, name, shapes):
    for order in 1, -1:
        for requests in ("write", "write"), ("add", "null"), ("null", "add"):
            assert check_broadcast(rng, name, shapes[::order], requests)


@pytest.mark.stock_kernels
@pytest.mark.parametrize(
    "shapes", [[(3, 1), (1, 4)], [(3, 4), (1, 3, 4)], [(2, 3, 4, 5), (2, 1, 4, 1)]], ids=str
)
def test_broadcasting_that_goes_to_stock(rng, shapes):
    assert not check_broadcast(rng, "mul", shapes, ["write"] * 2)


@pytest.mark.parametrize("shape", [(3, 1), (1, 3)])
def test_the_sums_of_broadcasting_are_wider_than_float32(shape):
    dy = np.float32([[2**30, 1, -(2**30)]] * 3)
    dy = dy if shape == (3, 1) else dy.T
    _, (_, gradient) = run_passes(mx.nd.broadcast_add, [dy, np.ones(shape, "f")], dy, ["write"] * 2)
    assert (gradient == 1).all()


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
    x, scale, weight = (each.astype("float32") for each in inputs)
    y, (ds, dx, dw) = run_passes(graph, [scale, x, weight], dy, ["write"] * 3)
    expected, gradients = run_passes(functools.partial(block, mx.nd), inputs, dy, ["write"] * 3)
    for ours, values in zip([y, dx, ds, dw], [expected, *gradients]):
        np.testing.assert_allclose(ours, values, atol=1e-5 * np.abs(values).max())
