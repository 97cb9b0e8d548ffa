"""Outputs in place or unaligned, operators within a graph, and gradients by finite differences."""

import mxnet as mx
import numpy as np
import pytest

from operators import check, make_case
from specs import TRANSPOSING
from support import assert_close, from_mx, to_mx
from table import SAMPLES

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("context")]

each_case = pytest.mark.parametrize(("operator", "shape", "arguments"), SAMPLES, ids=str)


@each_case
@pytest.mark.parametrize("shift", [0, 1, -3])
def test_output_over_the_input(operator, shape, arguments, shift):
    case = make_case(operator, shape, **arguments)
    expected = case.expected()["y"]
    x, *parameters = case.inputs.values()
    memory = mx.nd.zeros(x.size + 8)
    source, target = (memory[start : start + x.size].reshape(shape) for start in (4, 4 + shift))
    source[:] = x
    with mx.autograd.train_mode():
        case.function(mx.nd)(source, *parameters, out=target, **case.arguments)
    assert_close(target, expected, epsilons=case.epsilons())


@each_case
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_nothing_is_written_around_an_unaligned_output(operator, shape, arguments, dtype):
    case = make_case(operator, shape, dtype, train=False, **arguments)
    size = int(np.prod(shape))
    memory = to_mx(np.full(size + 40, 7), "float32" if operator in TRANSPOSING else dtype)
    target = memory[3 : 3 + size].reshape(shape)
    case.function(mx.nd)(*case.inputs.values(), out=target, **case.arguments)
    assert_close(target, case.expected()["y"], epsilons=case.epsilons())
    assert (np.delete(from_mx(memory), slice(3, 3 + size)) == 7).all()


@each_case
@pytest.mark.parametrize("front_end", ["bind", "hybrid", "static"])
@pytest.mark.stock_kernels
def test_in_the_middle_of_a_graph(operator, shape, arguments, front_end):
    """Here MXNet's memory planner runs passes in place, and sums two gradients of one input."""
    case = make_case(operator, shape, momentum=1) if operator == "batch_norm" else None
    case = case or make_case(operator, shape, **arguments)
    x, *parameters = map(mx.sym.var, case.inputs)
    shared = x * 2 / 2
    first, second = (case.function(mx.sym)(shared, *parameters, **case.arguments) for _ in "12")
    case.symbol = lambda: first * 0.5 + second * 0.5
    check(case, front_end)


@each_case
@pytest.mark.stock_kernels
def test_gradients_match_finite_differences(rng, operator, shape, arguments):
    case = make_case(operator, shape, "float64", **arguments)
    results = check(case)
    # Those return float32, but they are linear, so a long step is exact.
    step = 100 if operator in TRANSPOSING else 1e-5

    def loss(name, change):
        inputs = {**case.inputs, name: case.inputs[name] + to_mx(change, "float64")}
        with mx.autograd.train_mode():
            y = case.function(mx.nd)(*inputs.values(), **case.arguments)
        return (from_mx(y) * from_mx(case.dy)).sum()

    for name in [name for name in ("x", "gamma", "beta") if name in case.inputs] * 3:
        direction = rng.normal(size=case.inputs[name].shape)
        slope = (loss(name, step * direction) - loss(name, -step * direction)) / (2 * step)
        assert (from_mx(results[f"d{name}"]) * direction).sum() == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize("shape", [(3, 4, 700), (700, 4)], ids=str)
def test_a_channel_that_needs_a_wider_type_in_place_or_added(rng, shape):
    x = rng.normal(size=shape)
    x[:, 2] *= 1e30
    case = make_case("batch_norm", x, cudnn_off=True)
    check(case, requests={"x": "add"})
    x, expected = case.inputs["x"], case.expected()["y"]
    with mx.autograd.train_mode():
        mx.nd.BatchNorm(*case.inputs.values(), out=x, **case.arguments)
    assert_close(x, expected)
