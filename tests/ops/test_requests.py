"""Outputs in place or unaligned, operators within a graph, and gradients by finite differences."""

import dataclasses

import mxnet as mx
import numpy as np
import pytest

from mxop._opinfo import RECORDS
from mxop._opinfo._accuracy import GPU_FLOATS

from operators import check, check_output, make_case
from support import dtype_name, from_mx, to_mx
from table import SAMPLES

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("context")]


def each_sample(condition):
    samples = [sample for sample in SAMPLES if condition(RECORDS[sample[0]])]
    return pytest.mark.parametrize(("operator", "shape", "arguments"), samples, ids=str)


@each_sample(lambda record: record.takes_out)
@pytest.mark.parametrize("shift", [0, 1, -3])
def test_output_over_the_input(operator, shape, arguments, shift):
    case = make_case(operator, shape, **arguments)
    x, y = case.inputs["x"], case.expected()["y"].value
    memory = mx.nd.zeros(max(x.size, y.size) + 8, dtype=x.dtype)
    source = memory[4 : 4 + x.size].reshape(shape)
    source[:] = x
    check_output(case, memory[4 + shift : 4 + shift + y.size].reshape(y.shape), source)


@each_sample(lambda record: record.takes_out)
def test_nothing_is_written_around_an_unaligned_output(operator, shape, arguments):
    for dtype in set(GPU_FLOATS) & set(RECORDS[operator].dtypes):
        case = make_case(operator, shape, dtype, train=False, **arguments)
        y = case.expected()["y"].value
        memory = to_mx(np.full(y.size + 40, 7), dtype_name(case.dy))
        check_output(case, memory[3 : 3 + y.size].reshape(y.shape))
        assert (np.delete(from_mx(memory), slice(3, 3 + y.size)) == 7).all()


@each_sample(lambda record: record.learned and not record.is_loss)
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


@each_sample(lambda record: record.learned and not record.is_loss)
@pytest.mark.stock_kernels
def test_gradients_match_finite_differences(rng, operator, shape, arguments):
    """They are taken in float64. Where mxop does not serve that, this checks the formula."""
    case = make_case(operator, shape, "float64", **arguments)
    is_served = "float64" in case.record.dtypes

    def results_of(case):
        if is_served:
            return {name: from_mx(array) for name, array in check(case).items()}
        return {name: each.value for name, each in case.expected().items()}

    gradients = results_of(case)
    step = case.record.finite_step

    def loss(name, change):
        inputs = {**case.inputs, name: case.inputs[name] + to_mx(change, "float64")}
        results = results_of(dataclasses.replace(case, inputs=inputs))
        pairs = zip(case.record.outputs, case.heads())
        return sum((results[name] * from_mx(dy)).sum() for name, dy in pairs)

    for name in case.record.learned * 3:
        direction = rng.normal(size=case.inputs[name].shape)
        slope = (loss(name, step * direction) - loss(name, -step * direction)) / (2 * step)
        assert (gradients[f"d{name}"] * direction).sum() == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize("shape", [(3, 4, 700), (700, 4)], ids=str)
def test_a_channel_that_needs_a_wider_type_in_place_or_added(rng, shape):
    x = rng.normal(size=shape)
    x[:, 2] *= 1e37
    case = make_case("batch_norm", x, cudnn_off=True)
    check(case, requests={"x": "add"})
    check_output(case, case.inputs["x"])
