"""Arrays as MKLDNN's convolutions leave them, such as nChw16c."""

import itertools

import mxnet as mx
import numpy as np
import pytest

from mxop._opinfo import RECORDS
from mxop._opinfo._data import scaled_at

import reference
from operators import check, check_output, front_ends_of, make_case, start_gradients
from support import assert_close, blocked, from_mx, is_blocked, run_python, to_mx
from table import rows_of

pytestmark = pytest.mark.kernels

SHAPES = [
    (4, 16, 6, 5),
    (2, 48, 1, 1),
    (20, 32, 3, 3),
    (3, 32, 30, 31),
    (2, 32, 9),
    (2, 32, 3, 4, 5),
]
CASES = [
    ("l2_normalization", {"mode": "instance"}),
    ("l2_normalization", {"mode": "channel"}),
    ("batch_norm", {"axis": 1}),
    ("batch_norm", {"axis": 3}),
    ("batch_norm", {"use_global_stats": True}),
    ("layer_norm", {"axis": 1}),
    ("instance_norm", {}),
    ("normalize", {"mean": tuple(range(32)), "std": tuple(range(1, 33))}),
]
each_case = pytest.mark.parametrize(("operator", "arguments"), CASES, ids=lambda v: str(v)[:24])


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_batch_norm_on_every_axis(shape, train):
    for axis in range(len(shape)):
        case = make_case("batch_norm", shape, train=train, axis=axis)
        case.inputs["x"], case.dy = blocked(case.inputs["x"]), blocked(case.dy)
        results, as_in_stock = check(case), (len(shape), axis) == (4, 1)
        assert is_blocked(results["y"]) == is_blocked(results["dx"]) == as_in_stock


@pytest.mark.parametrize("size", [1e25, 1e37])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_batch_norm_with_squares_that_overflow(shape, size):
    case = make_case("batch_norm", scaled_at(shape, np.s_[:, ::3], size))
    case.inputs["x"], case.dy = blocked(case.inputs["x"]), blocked(case.dy)
    check(case)


@each_case
@pytest.mark.parametrize("request_", ["write", "add", "null"])
def test_every_mix_of_layouts(operator, arguments, request_):
    for of_x, of_dy, of_dx in itertools.product([blocked, mx.nd.NDArray.copy], repeat=3):
        case = make_case(operator, (3, 32, 4, 5), **arguments)
        case.inputs["x"], case.dy = of_x(case.inputs["x"]), of_dy(case.dy)
        gradients = start_gradients(case)
        gradients["x"] = of_dx(gradients["x"])
        check(case, requests={"x": request_}, gradients=gradients)


@each_case
@pytest.mark.parametrize("view", [lambda x: x[1:], lambda x: x.reshape(2, 32, 8, 5)])
def test_a_slice_or_reshape(rng, operator, arguments, view):
    x, dy = (view(blocked(to_mx(rng.normal(size=(4, 32, 4, 5)), "float32"))) for _ in "12")
    case = make_case(operator, x.shape, **arguments)
    case.inputs["x"], case.dy = x, dy
    check(case)


@each_case
def test_in_place(operator, arguments):
    case = make_case(operator, (3, 32, 4, 5), train=False, **arguments)
    x = blocked(case.inputs["x"])
    check_output(case, x, x)


def test_to_tensor():
    case = make_case("to_tensor", (2, 32, 5, 16))
    case.inputs["x"], case.dy = blocked(case.inputs["x"]), blocked(case.dy)
    check(case)


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("axis", [0, 1, 2, 3, -1])
def test_training_batch_norm_after_a_convolution(rng, axis, hybridize):
    net = mx.gluon.nn.HybridSequential()
    convolution, norm = mx.gluon.nn.Conv2D(16, 3), mx.gluon.nn.BatchNorm(axis=axis)
    net.add(convolution, norm)
    net.initialize(mx.init.Normal(1))
    net.hybridize(hybridize)
    x, dy = (to_mx(rng.normal(size=shape), "float32") for shape in [(4, 3, 8, 8), (4, 16, 6, 6)])
    with mx.autograd.record():
        y = net(x)
    y.backward(dy)

    ones = np.ones(dy.shape[axis])
    expected = reference.batch_norm(
        from_mx(convolution(x)),
        from_mx(dy),
        ones,
        0 * ones,
        0 * ones,
        ones,
        True,
        axis,
        1e-5,
        0.9,
        False,
    )
    assert_close(y, expected["y"])
    assert_close(norm.gamma.grad(), expected["dgamma"])
    assert_close(norm.running_var.data(), expected["moving_var"])
    windows = np.lib.stride_tricks.sliding_window_view(from_mx(x), (3, 3), (2, 3))
    dweight = np.einsum("nchwij,nfhw->fcij", windows, expected["dx"].value)
    np.testing.assert_allclose(convolution.weight.grad().asnumpy(), dweight, atol=1e-4)


def blocked_view(array):
    """A convolution's output, reshaped. MKLDNN blocks only float32, in whole blocks."""
    if array.dtype != np.float32 or array.size % 32:
        return array
    return blocked(array.reshape(1, -1, 1, 2)).reshape(array.shape)


@pytest.mark.parametrize(
    ("operator", "arguments", "front_end"),
    [(*row, name) for row in rows_of("blocked") for name in front_ends_of(RECORDS[row[0]])[:2]],
    ids=str,
)
def test_data_parameters_and_statistics(operator, arguments, front_end):
    case = make_case(operator, (3, 32, 4), **arguments)
    for name in list(case.inputs)[1:]:
        case.inputs[name] = blocked_view(case.inputs[name])
    gradients, learned = start_gradients(case), case.record.learned
    gradients.update({name: blocked_view(gradients[name]) for name in learned[1:]})
    check(case, front_end, dict.fromkeys(learned[1:2] or learned, "add"), gradients)

    if case.inputs["x"].dtype == np.float32:
        case.inputs["x"] = blocked(case.inputs["x"])
        if case.dy.shape[1:] == (32, 4) and case.dy.dtype == np.float32:
            case.dy = blocked(case.dy)
        check(case, front_end)


@pytest.mark.parametrize("half", [4, 8])
def test_normalize_between_a_concatenation_and_a_convolution(rng, half):
    """concat's backward pass ends the process on a block that straddles its inputs."""
    parts = [to_mx(rng.normal(size=(1, half, 8, 8)), "float32") for _ in "12"]
    dy = to_mx(rng.normal(size=(1, 2 * half, 8, 8)), "float32")
    for part in parts:
        part.attach_grad()
    with mx.autograd.record():
        y = mx.nd.image.normalize(mx.nd.concat(*parts), 0.5, 2)
    y.backward(blocked(dy))
    np.testing.assert_array_equal(
        np.hstack([from_mx(part.grad) for part in parts]), from_mx(dy) / 2
    )


@pytest.mark.parametrize("replace", ["all", "-fusion"])
def test_a_gradient_whose_blocks_straddle_the_inputs_of_concat(replace):
    code = """
        import mxop, support
        mxop.load()
        parts = [mx.nd.ones((1, channels, 2, 2)) for channels in (4, 8, 20)]
        dy = mx.nd.arange(128).reshape((1, 32, 2, 2))
        for part in parts:
            part.attach_grad()
        with mx.autograd.record():
            y = mx.nd.concat(*parts)
        y.backward(support.blocked(dy))
        assert (np.hstack([part.grad.asnumpy() for part in parts]) == dy.asnumpy()).all()
    """
    run_python(code, MXOP_REPLACE=replace)


def test_the_channels_last_that_stocks_pointwise_layer_leaves():
    """It does so in prediction, with AVX-512."""
    code = """
        import mxop, support
        from operators import served
        mxop.load()
        rng = np.random.default_rng(0)
        for shape in [(2, 32, 6, 5), (2, 16, 9), (2, 16, 3, 4, 5)]:
            x, y = rng.normal(size=(2, *shape)).astype("float32")
            row = y[:1, :, :1]
            last = lambda values: support.blocked(mx.nd.array(values))
            for function, expected in [
                (lambda: mx.nd.relu(last(x)), np.maximum(x, 0)),
                (lambda: last(x) * last(y), x * y),
                (lambda: mx.nd.array(x) - last(y), x - y),
                (lambda: last(x) + mx.nd.array(row), x + row),
                (lambda: mx.nd.relu(z := last(x), out=z), np.maximum(x, 0)),
                (lambda: mx.nd.relu(last(x), out=last(y)), np.maximum(x, 0)),
                (lambda: mx.nd.swapaxes(last(x), 0, 2), x.swapaxes(0, 2)),
            ]:
                with served() as counts:
                    np.testing.assert_array_equal(function().asnumpy(), expected)
                assert counts
    """
    run_python(code, MXOP_REPLACE="-Convolution")
