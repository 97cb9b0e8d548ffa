"""RNN beyond its records: the last states, dropout, lengths, and the front ends."""

import mxnet as mx
import numpy as np
import pytest
from beside_stock import settle

from mxop._opinfo import RECORDS
from mxop._opinfo.product._tape import Node
from mxop._opinfo.product.recurrent import GATES, run_layers

from operators import served
from support import from_mx, to_mx

FORMS = [(mode, form) for mode in GATES for form in range(len(RECORDS[mode].forms(())))]


def run_with_states(values, arguments, learned, seed=0):
    """Returns the outputs, their random head gradients, and the inputs' gradients."""
    arrays = {name: to_mx(each, "float64") for name, each in values.items()}
    for name in learned:
        arrays[name].attach_grad()
    mx.random.seed(seed)
    with served() as counts, mx.autograd.record():
        outputs = mx.nd.RNN(*arrays.values(), state_outputs=True, **arguments)
    heads = [np.random.default_rng(3).normal(size=each.shape) for each in outputs]
    if learned:
        mx.autograd.backward(outputs, [to_mx(each, "float64") for each in heads])
    assert counts["RNN"] == 1
    return (
        list(map(from_mx, outputs)),
        heads,
        {name: from_mx(arrays[name].grad) for name in learned},
    )


def drawn(mode, shape=(4, 5, 3), **arguments):
    inputs, _, arguments = RECORDS[mode].spec(shape, "float64", **arguments).values()
    return {name: values for name, (values, _) in inputs.items()}, arguments


def reference(values, arguments):
    nodes = {name: each if name == "lengths" else Node(each) for name, each in values.items()}
    return [each.value for each in run_layers(**{"cell": nodes["state"], **nodes}, **arguments)]


def assert_slopes(rng, forward, values, heads, gradients):
    def loss(name, change):
        outputs = forward({**values, name: values[name] + change})
        return sum((output * head).sum() for output, head in zip(outputs, heads))

    for name, gradient in gradients.items():
        direction = rng.normal(size=gradient.shape)
        slope = (loss(name, 1e-7 * direction) - loss(name, -1e-7 * direction)) / 2e-7
        assert (gradient * direction).sum() == pytest.approx(slope, rel=1e-5), name


@pytest.mark.kernels
@pytest.mark.parametrize(("mode", "form"), FORMS)
@pytest.mark.parametrize("first", [0, 1], ids=["with dx", "without dx"])
def test_last_states_and_finite_differences(rng, mode, form, first):
    values, arguments = drawn(mode, form=form)
    outputs, heads, gradients = run_with_states(values, arguments, RECORDS[mode].learned[first:])
    for ours, expected in zip(outputs, reference(values, arguments)):
        np.testing.assert_allclose(ours, expected, atol=1e-13)
    assert_slopes(rng, lambda changed: reference(changed, arguments), values, heads, gradients)


@pytest.mark.parametrize("mode", GATES)
def test_gradients_have_the_masks_of_the_forward_pass(rng, mode):
    values, arguments = drawn(mode, form=3, num_layers=3, p=0.4)
    _, heads, gradients = run_with_states(values, arguments, RECORDS[mode].learned)
    assert_slopes(rng, lambda v: run_with_states(v, arguments, ())[0], values, heads, gradients)


def test_dropout_is_between_layers_only_in_training_and_follows_the_seed():
    """Each of the two layers passes its input on, so y shows the mask."""
    layer = mx.gluon.rnn.RNN(50, 2, dropout=0.75, input_size=50)
    layer.initialize(mx.init.Zero())
    for weight in layer.l0_i2h_weight, layer.l1_i2h_weight:
        weight.set_data(mx.nd.eye(50))
    x = mx.nd.ones((30, 20, 50))

    def mask(seed=None):
        if seed:
            mx.random.seed(seed)
        with mx.autograd.train_mode():
            return layer(x).asnumpy()

    first = mask(1)
    assert set(first.ravel()) == {0, 4} and (layer(x).asnumpy() == 1).all()
    assert (mask(1) == first).all()
    neighbours = [np.roll(first, 1, axis) for axis in range(3)]
    for other in [x.asnumpy(), mask(), mask(2), *neighbours]:  # each is independent of the first
        assert (first * other).mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
def test_padding_changes_nothing_even_if_it_is_nan(dtype):
    layer = mx.gluon.rnn.LSTM(1, use_sequence_length=True)
    layer.initialize(mx.init.One())
    x = mx.nd.array([1, np.nan]).reshape(2, 1, 1)
    with mx.autograd.record():
        y, (state, _) = layer(x, layer.begin_state(1), mx.nd.array([1], dtype=dtype))
    y.backward()
    results = [*y.asnumpy().ravel(), state.asnumpy().item()]
    np.testing.assert_allclose(results, [0.3696, 0, 0.3696], 1e-3)
    assert np.isfinite(layer.l0_i2h_weight.grad().asnumpy()).all()


@pytest.mark.parametrize("length", [-1, 5, np.nan])
def test_a_length_out_of_range(length):
    values, arguments = drawn("gru", form=3)
    values["lengths"] = np.array([1, 2, length, 4, 0])
    with pytest.raises(
        mx.MXNetError, match=r"RNN: sequence_length must be from 0 to the 4 .* 2 is"
    ):
        run_with_states(values, arguments, ())
    settle()


@pytest.mark.parametrize(("weights", "expected"), [([2, 3], [3, 2]), ([2, 3, 4], [12, 8, 6])])
def test_the_weights_of_each_layer_in_float64(weights, expected):
    layers = len(weights)
    parameters = np.concatenate([np.outer(weights, [1, 0]).ravel(), np.zeros(2 * layers)])
    parameters = to_mx(parameters, "float64")
    parameters.attach_grad()
    x, state = to_mx([[[1]]], "float64"), to_mx(np.zeros((layers, 1, 1)), "float64")
    with mx.autograd.record():
        y = mx.nd.RNN(x, parameters, state, state_size=1, num_layers=layers, mode="rnn_relu")
    y.backward()
    assert parameters.grad[: 2 * layers : 2].asnumpy().tolist() == expected


def test_nan_in_a_cell_may_be_clipped():
    values, arguments = drawn("lstm", form=6)
    values["cell"][:] = np.nan
    for clips in False, True:
        (y, *_), _, _ = run_with_states(values, {**arguments, "lstm_state_clip_nan": clips}, ())
        assert np.isfinite(y).all() == clips


GLUON_LAYERS = {
    "lstm": lambda: mx.gluon.rnn.LSTM(7, 2),
    "projected": lambda: mx.gluon.rnn.LSTM(7, 2, bidirectional=True, projection_size=3),
    "clipped": lambda: mx.gluon.rnn.LSTM(7, state_clip_min=-0.1, state_clip_max=0.2),
    "with lengths": lambda: mx.gluon.rnn.LSTM(7, bidirectional=True, use_sequence_length=True),
    "gru": lambda: mx.gluon.rnn.GRU(6, 3, layout="NTC", dropout=0.5, bidirectional=True),
    "rnn": lambda: mx.gluon.rnn.RNN(5, activation="tanh"),
}


def joins_its_weights(counts):
    return counts["_rnn_param_concat"] > 0


@pytest.mark.parametrize("way", ["imperative", "hybridized", "numpy mode"])
@pytest.mark.parametrize("name", GLUON_LAYERS)
def test_a_gluon_layer_predicts_on_its_weights_where_they_lie(rng, name, way):
    is_numpy = way == "numpy mode"
    with mx.util.np_shape(is_numpy), mx.util.np_array(is_numpy):
        layer, make = GLUON_LAYERS[name](), mx.np.array if is_numpy else mx.nd.array
        layer.initialize(mx.init.Normal(0.5))
        layer.hybridize(way == "hybridized")
        given = [make(rng.normal(size=(4, 4, 3)), dtype="float32")]
        given.append([each + 0.5 for each in layer.begin_state(4, make_ones(is_numpy))])
        given += [make([4, 1, 2, 3], dtype="float32")] * (name == "with lengths")
        for change in 0, 0.25:
            with served() as joining, mx.autograd.record(train_mode=False):
                layer(*given)
            for parameter in layer.collect_params().values():
                parameter.data()[:] += change
            with mx.autograd.record(train_mode=False):
                y, states = layer(*given)
            mx.nd.waitall()
            with served() as counts:
                own, own_states = layer(*given)
            assert joins_its_weights(joining) and not joins_its_weights(counts)
            assert counts["RNN"] == 1 and type(own) is type(y)
            for ours, expected in zip([own, *own_states], [y, *states]):
                np.testing.assert_array_equal(ours.asnumpy(), expected.asnumpy())


def make_ones(is_numpy):
    return lambda shape, **_: (mx.np.ones if is_numpy else mx.nd.ones)(shape)


def test_an_executor_infers_the_shapes_of_weights_that_it_reads_apart(rng):
    layer = mx.gluon.rnn.GRU(6, 2, prefix="")
    y, _ = layer(mx.sym.var("x"), [mx.sym.var("state")])
    executor = y.simple_bind(mx.cpu(), "null", x=(4, 5, 3))
    for array in executor.arg_arrays:
        array[:] = rng.normal(size=array.shape)
    named = {name: array.asnumpy().astype(float) for name, array in executor.arg_dict.items()}
    parts = [f"l{k}_{g}2h_{t}" for t in ("weight", "bias") for k in (0, 1) for g in "ih"]
    values = {"x": named["x"], "state": named["state"]}
    values["parameters"] = np.concatenate([named[name].ravel() for name in parts])
    expected = reference(values, drawn("gru", state_size=6, num_layers=2)[1])[0]
    for is_train in False, True:
        with served() as counts:
            np.testing.assert_allclose(executor.forward(is_train)[0].asnumpy(), expected, atol=1e-5)
        assert joins_its_weights(counts) == is_train


def test_a_gluon_layer_that_cannot_read_its_weights_apart_does_as_before():
    layer = mx.gluon.rnn.GRU(4, input_size=3, dtype="float64")
    layer.initialize()
    with served() as counts:
        assert layer(mx.nd.ones((2, 2, 3), dtype="float64")).dtype == np.float64
    assert joins_its_weights(counts)
    with pytest.raises(mx.MXNetError, match="Shape inconsistent"):
        layer(mx.nd.ones((2, 2, 5), dtype="float64"))


def test_a_fused_cell_in_an_executor_and_numpy_mode(rng):
    """The executor is not told that a backward pass follows its prediction."""
    cell = mx.rnn.FusedRNNCell(6, 2, mode="gru", bidirectional=True, prefix="")
    y, _ = cell.unroll(4, mx.sym.var("x"), layout="TNC", merge_outputs=True)
    values, arguments = drawn("gru", form=2, state_size=6)
    values["state"] *= 0
    executor = y.simple_bind(mx.cpu(), x=values["x"].shape)
    dy = rng.normal(size=executor.outputs[0].shape)
    expected = RECORDS["gru"].formula(dy=dy, **values, **arguments)
    with served() as counts:
        executor.forward(x=values["x"], parameters=values["parameters"])
        executor.backward(mx.nd.array(dy))
        arrays = [mx.np.array(each, dtype="float32") for each in values.values()]
        results = [("y", mx.npx.rnn(*arrays, **arguments)), ("y", executor.outputs[0])]
        for name, array in [*results, ("dx", executor.grad_dict["x"])]:
            np.testing.assert_allclose(array.asnumpy(), expected[name].value, atol=1e-5)
    assert (counts["RNN"], counts["RNN backward"]) == (2, 1)
