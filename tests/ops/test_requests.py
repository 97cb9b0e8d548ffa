"""Outputs in place or unaligned, operators within a graph, and gradients by finite differences."""

import mxnet as mx
import numpy as np
import pytest

from operators import check, make_case
from support import assert_close, dtype_name, from_mx, to_mx
from table import SAMPLES

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("context")]

each_case = pytest.mark.parametrize(("operator", "shape", "arguments"), SAMPLES, ids=str)


@each_case
@pytest.mark.parametrize("shift", [0, 1, -3])
def test_output_over_the_input(operator, shape, arguments, shift):
    case = make_case(operator, shape, **arguments)
    expected = case.expected()["y"]
    x, y = case.inputs["x"], expected.value
    memory = mx.nd.zeros(x.size + 8)
    source = memory[4 : 4 + x.size].reshape(shape)
    target = memory[4 + shift : 4 + shift + y.size].reshape(y.shape)
    source[:] = x
    case.call(source, out=target)
    assert_close(target, expected, epsilons=case.epsilons())


@each_case
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_nothing_is_written_around_an_unaligned_output(operator, shape, arguments, dtype):
    case = make_case(operator, shape, dtype, train=False, **arguments)
    expected = case.expected()["y"]
    size = expected.value.size
    memory = to_mx(np.full(size + 40, 7), dtype_name(case.dy))
    target = memory[3 : 3 + size].reshape(expected.value.shape)
    case.call(out=target)
    assert_close(target, expected, epsilons=case.epsilons())
    assert (np.delete(from_mx(memory), slice(3, 3 + size)) == 7).all()


@each_case
@pytest.mark.parametrize("front_end", ["bind", "hybrid", "static"])
@pytest.mark.stock_kernels
def test_in_the_middle_of_a_graph(operator, shape, arguments, front_end):
    """Here MXNet's memory planner runs passes in place, and sums two gradients of one input."""
    case = make_case(operator, shape, **arguments)
    if "moving_mean" in case.inputs:
        case.arguments["momentum"] = 1
    x, *parameters = map(mx.sym.var, case.inputs)
    shared = x * 2 / 2
    first, second = (case.function(mx.sym)(shared, *parameters, **case.arguments) for _ in "12")
    case.symbol = lambda: mx.sym.Group([a * 0.5 + b * 0.5 for a, b in zip(first, second)])
    check(case, front_end)


@each_case
@pytest.mark.stock_kernels
def test_gradients_match_finite_differences(rng, operator, shape, arguments):
    case = make_case(operator, shape, "float64", **arguments)
    results = check(case)
    step = case.record.finite_step

    def loss(name, change):
        inputs = {**case.inputs, name: case.inputs[name] + to_mx(change, "float64")}
        with mx.autograd.train_mode():
            y = case.function(mx.nd)(*inputs.values(), **case.arguments)
        outputs = y if case.record.heads > 1 else [y]
        return sum((from_mx(y) * from_mx(dy)).sum() for y, dy in zip(outputs, case.heads()))

    for name in case.record.learned * 3:
        direction = rng.normal(size=case.inputs[name].shape)
        slope = (loss(name, step * direction) - loss(name, -step * direction)) / (2 * step)
        assert (from_mx(results[f"d{name}"]) * direction).sum() == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize("shape", [(3, 4, 700), (700, 4)], ids=str)
def test_a_channel_that_needs_a_wider_type_in_place_or_added(rng, shape):
    x = rng.normal(size=shape)
    x[:, 2] *= 1e37
    case = make_case("batch_norm", x, cudnn_off=True)
    check(case, requests={"x": "add"})
    x, expected = case.inputs["x"], case.expected()["y"]
    with mx.autograd.train_mode():
        mx.nd.BatchNorm(*case.inputs.values(), out=x, **case.arguments)
    assert_close(x, expected)
