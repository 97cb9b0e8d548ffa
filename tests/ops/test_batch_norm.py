import mxnet as mx
import numpy as np
import pytest

from mxop._opinfo.normalization.batch_norm import ARGUMENTS

from operators import FRONT_ENDS, check, make_case, run
from support import assert_close

pytestmark = [pytest.mark.kernels, pytest.mark.usefixtures("context")]


@pytest.mark.parametrize("front_end", FRONT_ENDS)
@pytest.mark.parametrize("arguments", ARGUMENTS, ids=str)
def test_arguments(arguments, front_end):
    check(make_case("batch_norm", (4, 3, 5), **arguments), front_end)


def test_gamma_is_fixed_by_default_and_becomes_ones():
    case = make_case("batch_norm", (4, 3, 5))
    del case.arguments["fix_gamma"]
    assert not check(case)["dgamma"].asnumpy().any()
    assert case.inputs["gamma"].asnumpy().tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("backward_passes", "expected"), [(0, (1, 0.5)), (1, (2, 2)), (2, (2.5, 2.75))]
)
def test_moving_statistics_change_in_each_backward_pass(backward_passes, expected):
    x = mx.nd.array([[1], [2], [3], [6]])
    x.attach_grad()
    mean, var = mx.nd.array([1]), mx.nd.array([0.5])
    with mx.autograd.record():
        y = mx.nd.BatchNorm(
            x, mx.nd.array([1]), mx.nd.zeros(1), mean, var, momentum=0.5, cudnn_off=True
        )
    for _ in range(backward_passes):
        y.backward(x, retain_graph=True)
    assert (mean.asscalar(), var.asscalar()) == pytest.approx(expected, 1e-6)


def test_a_mirrored_forward_pass_does_not_count(monkeypatch):
    monkeypatch.setenv("MXNET_BACKWARD_DO_MIRROR", "1")
    check(make_case("batch_norm", (4, 3, 5), momentum=0.5), "bind")


@pytest.mark.parametrize("eps", [0, 1e-5])
def test_a_constant_channel_gives_beta(eps):
    case = make_case("batch_norm", np.full((50, 2), 1234.567), beta=[3, 4], eps=eps, momentum=0)
    results = run(case)
    assert (results["y"].asnumpy() == [3, 4]).all()
    assert not results["moving_var"].asnumpy().any()


@pytest.mark.parametrize("storage", ["csr", "row_sparse"])
@pytest.mark.stock_kernels
def test_sparse_data(rng, storage):
    case = make_case("batch_norm", rng.normal(size=(6, 4)) * (rng.random((6, 1)) < 0.5))
    case.inputs["x"] = case.inputs["x"].tostype(storage)
    check(case)


def test_parameters_with_extra_unit_axes():
    case = make_case("batch_norm", (4, 3, 5), train=False)
    x, *parameters = case.inputs.values()
    y = mx.nd.BatchNorm(x, *(array.reshape(1, 3, 1) for array in parameters), fix_gamma=False)
    assert_close(y, case.expected()["y"], epsilons=case.epsilons())


def test_an_empty_batch_leaves_the_moving_statistics():
    with mx.np_shape():
        results = run(make_case("batch_norm", (0, 2), moving_mean=[1, 2], moving_var=[3, 4]))
        assert results["y"].shape == (0, 2)
        assert results["moving_mean"].asnumpy().tolist() == [1, 2]
        assert results["moving_var"].asnumpy().tolist() == [3, 4]
        assert results["dgamma"].asnumpy().tolist() == results["dbeta"].asnumpy().tolist() == [0, 0]
