import mxnet as mx
import numpy as np
import pytest

from operators import FRONT_ENDS, check, make_case, run
from support import FLOATS, assert_close, from_mx

pytestmark = pytest.mark.kernels

SMALL_SHAPES = [(5,), (4, 2), (4, 3, 4), (4, 6, 4, 5), (4, 5, 6, 4, 5), (2, 3, 2, 3, 2, 3, 2)]

# Between them, these take every branch of the work plan.
LARGE_SHAPES = [
    ((1, 3), 1),
    ((40, 1), 1),
    ((3, 3, 200, 201), 1),
    ((9, 70, 300), 1),
    ((3, 2500, 7), 1),
    ((70, 300, 7), 1),
    ((700, 5, 50), 1),
    ((50_001, 3), -1),
    ((9001, 8), -1),
    ((9001, 16), -1),
    ((3001, 24), -1),
    ((2100, 100), -1),
    ((300, 700), -1),
    ((33, 2049), -1),
    ((1500, 1100), -1),
]


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", SMALL_SHAPES, ids=str)
def test_every_axis(shape, dtype, train):
    for axis in range(-len(shape), len(shape)):
        check(make_case("batch_norm", shape, dtype, train=train, axis=axis, output_mean_var=True))


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("shape", "axis"), LARGE_SHAPES, ids=str)
def test_large_shapes(shape, axis, dtype, train):
    check(make_case("batch_norm", shape, dtype, train=train, axis=axis))


@pytest.mark.parametrize("front_end", FRONT_ENDS)
@pytest.mark.parametrize(
    "arguments",
    [
        {"eps": 0},
        {"eps": 0.5},
        {"momentum": 0},
        {"momentum": 0.3},
        {"momentum": 1},
        {"fix_gamma": True},
        {"use_global_stats": True},
        {"use_global_stats": True, "fix_gamma": True},
        {"output_mean_var": True},
        {"cudnn_off": True},
    ],
    ids=str,
)
def test_arguments(arguments, front_end):
    check(make_case("batch_norm", (4, 3, 5), **arguments), front_end)


def test_gamma_is_fixed_by_default_and_becomes_ones():
    case = make_case("batch_norm", (4, 3, 5))
    del case.arguments["fix_gamma"]
    assert not check(case)["dgamma"].asnumpy().any()
    assert case.inputs["gamma"].asnumpy().tolist() == [1, 1, 1]


@pytest.mark.parametrize("backward_passes", [0, 1, 3])
def test_moving_statistics_change_once_per_forward_pass(backward_passes):
    x = mx.nd.array([[1], [2], [3], [6]])
    x.attach_grad()
    mean, var = mx.nd.array([1]), mx.nd.array([0.5])
    with mx.autograd.record():
        y = mx.nd.BatchNorm(x, mx.nd.ones(1), mx.nd.zeros(1), mean, var, momentum=0.5)
    for _ in range(backward_passes):
        y.backward(retain_graph=True)
    assert (mean.asscalar(), var.asscalar()) == (2, 2)


def test_a_mirrored_forward_pass_does_not_count(monkeypatch):
    monkeypatch.setenv("MXNET_BACKWARD_DO_MIRROR", "1")
    check(make_case("batch_norm", (4, 3, 5), momentum=0.5), "bind")


@pytest.mark.parametrize(
    ("mean", "shape", "axis"),
    [(1e4, (64, 4, 56, 56), 1), (1e4, (64, 56, 56, 4), -1), (100, (2_000_000, 2), 1)],
    ids=str,
)
def test_mean_far_above_the_spread(rng, mean, shape, axis):
    check(make_case("batch_norm", rng.normal(mean, 1, shape), axis=axis, eps=1e-5))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_outlier_at_any_position(rng, dtype):
    # One of these lands on each element that the first estimate of the mean is made from.
    x = rng.normal(size=(2000, 2000)) + 1e6 * np.eye(2000)
    check(make_case("batch_norm", x, dtype))


@pytest.mark.parametrize(
    ("dtype", "size"),
    [("float16", 6e4), ("float32", 1e20), ("float32", 3e38), ("float64", 1e200)],
)
def test_variance_out_of_range(dtype, size):
    case = make_case("batch_norm", [[size], [-size]], dtype, gamma=[1], beta=[0], eps=1e-5)
    assert from_mx(check(case)["y"]).tolist() == [[1], [-1]]


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize(("dtype", "size"), [("float32", 1e30), ("float64", 1e-200)])
def test_one_extreme_channel_beside_ordinary_ones(rng, dtype, size, axis):
    x = rng.normal(size=(17, 3, 16))
    np.moveaxis(x, axis, 0)[1] *= size
    check(make_case("batch_norm", x, dtype, axis=axis, eps=0))


@pytest.mark.parametrize("eps", [0, 1e-5])
def test_a_constant_channel_gives_beta(eps):
    case = make_case("batch_norm", np.full((50, 2), 1234.567), beta=[3, 4], eps=eps, momentum=0)
    results = run(case)
    assert (results["y"].asnumpy() == [3, 4]).all()
    assert not results["moving_var"].asnumpy().any()


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("axis", [1, 2])
def test_nan_stays_in_its_channel(rng, axis, train):
    x = rng.normal(size=(3, 5, 40))
    x[1, 2, 3] = np.nan
    results = check(make_case("batch_norm", x, axis=axis, train=train))
    assert np.isnan(from_mx(results["y"])).sum() == (x.size // x.shape[axis] if train else 1)


@pytest.mark.parametrize("storage", ["csr", "row_sparse"])
def test_sparse_data(rng, storage):
    case = make_case("batch_norm", rng.normal(size=(6, 4)) * (rng.random((6, 1)) < 0.5))
    case.inputs["x"] = case.inputs["x"].tostype(storage)
    check(case)


def test_parameters_with_extra_unit_axes():
    case = make_case("batch_norm", (4, 3, 5), train=False)
    x, *parameters = case.inputs.values()
    y = mx.nd.BatchNorm(x, *(array.reshape(1, 3, 1) for array in parameters), fix_gamma=False)
    assert_close(y, case.expected()["y"])


def test_an_empty_batch_leaves_the_moving_statistics():
    with mx.np_shape():
        results = run(make_case("batch_norm", (0, 2), moving_mean=[1, 2], moving_var=[3, 4]))
        assert results["y"].shape == (0, 2)
        assert results["moving_mean"].asnumpy().tolist() == [1, 2]
        assert results["moving_var"].asnumpy().tolist() == [3, 4]
        assert results["dgamma"].asnumpy().tolist() == results["dbeta"].asnumpy().tolist() == [0, 0]
