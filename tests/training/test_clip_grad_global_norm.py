"""Clipping that takes Parameters. test_trainer.py compares it with GluonNLP's."""

import itertools
import threading

import mxnet as mx
import numpy as np
import pytest

from gluon_utils import clip_global_norm, clip_grad_global_norm
from mxop._clip import _clip_by_stock

from support import to_mx

NUMBERS = itertools.count()


def parameter_with(gradient, dtype="float32", contexts=None, **options):
    values = to_mx(gradient, dtype)
    name = f"p{next(NUMBERS)}"
    parameter = mx.gluon.Parameter(name, shape=values.shape, dtype=dtype, **options)
    parameter.initialize(init="zeros", ctx=contexts)
    for copy in parameter.list_grad() if parameter.grad_req != "null" else ():
        values.tostype(copy.stype).copyto(copy)
    return parameter


def gradients_of(*parameters):
    return [copy.asnumpy().ravel().tolist() for each in parameters for copy in each.list_grad()]


def as_parameter_dict(parameters):
    collected = mx.gluon.ParameterDict()
    collected.update({each.name: each for each in parameters})
    return collected


@pytest.mark.parametrize("check_isfinite", [True, False])
@pytest.mark.parametrize("collect", [list, iter, as_parameter_dict, lambda p: dict(enumerate(p))])
def test_mixed_dtypes_sparse_rows_and_a_frozen_parameter(collect, check_isfinite):
    rows = parameter_with([[0], [4], [0]], grad_stype="row_sparse")
    half, frozen = parameter_with([3], "float16"), parameter_with([9], grad_req="null")
    norm = clip_grad_global_norm(collect([rows, half, frozen]), 2.5, check_isfinite)
    assert type(norm) is (np.float64 if check_isfinite else mx.nd.NDArray)
    assert (norm if check_isfinite else norm.asscalar()) == 5
    assert gradients_of(rows, half) == [[0, 2, 0], [1.5]]
    assert rows.grad().indices.asnumpy().tolist() == [1]


@pytest.mark.parametrize("make", [float, mx.np.array, lambda value: mx.nd.array([value])])
@pytest.mark.parametrize("check_isfinite", [True, False])
def test_copies_count_once_and_all_are_scaled(make, check_isfinite):
    first = parameter_with([3], contexts=[mx.cpu(0), mx.cpu(1)])
    second = parameter_with([4], "float64", [mx.cpu(2), mx.cpu(0), mx.cpu(1)])
    norm = clip_grad_global_norm([first, second, first], make(2.5), check_isfinite)
    assert (norm if check_isfinite else norm.asscalar()) == 5
    np.testing.assert_allclose(gradients_of(first, second), [[1.5]] * 2 + [[2]] * 3, rtol=1e-8)


def test_the_way_for_a_gpu_on_which_the_kernels_cannot_start():
    first = parameter_with([3], "float16", [mx.cpu(0), mx.cpu(1)])
    second = parameter_with([[0], [4]], grad_stype="row_sparse")
    assert _clip_by_stock([first.list_grad(), second.list_grad()], 2.5).asscalar() == 5
    assert gradients_of(first, second) == [[1.5], [1.5], [0, 2]]


def test_a_norm_that_is_not_finite():
    parameter = parameter_with([1, np.inf])
    with pytest.warns(UserWarning, match="nan or inf is detected") as caught:
        assert clip_grad_global_norm([parameter], 1) == np.inf
    assert [warning.filename for warning in caught] == [__file__]
    assert gradients_of(parameter) == [[1, np.inf]]


@pytest.mark.parametrize("takes_parameters", [True, False])
def test_returns_while_max_norm_is_pending(takes_parameters):
    release, finished = threading.Event(), threading.Event()

    class Gate(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            release.wait(timeout=20)
            self.assign(out_data[0], req[0], in_data[0])
            finished.set()

    @mx.operator.register(f"limit_gate_{takes_parameters}")
    class GateProperties(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Gate()

    parameter = parameter_with([3, 4], contexts=[mx.cpu(0), mx.cpu(1)][: 1 + takes_parameters])
    limit = mx.nd.Custom(mx.nd.array([2.5]), op_type=f"limit_gate_{takes_parameters}")
    if takes_parameters:
        norm = clip_grad_global_norm([parameter], limit, check_isfinite=False)
    else:
        norm = clip_global_norm(parameter.list_grad(), limit, check_isfinite=False)
    returned_first = not finished.is_set()
    release.set()
    assert returned_first and norm.asscalar() == 5
    assert gradients_of(parameter)[-1] == [1.5, 2]


def test_a_negative_max_norm_that_is_not_waited_for_fails_later():
    parameter = parameter_with([3, 4])
    norm = clip_grad_global_norm([parameter], mx.nd.array([-1]), check_isfinite=False)
    with pytest.raises(mx.MXNetError, match="max_norm must be a number that is zero or more"):
        norm.wait_to_read()
    mx.nd.waitall()
    assert gradients_of(parameter) == [[3, 4]]


@pytest.mark.parametrize(
    ("other", "max_norm", "cause"),
    [
        (list, -1, "max_norm must be a number that is zero or more, but is -1"),
        (lambda: [mx.nd.ones(1)], 1, r"parameters\[1\] must be a Parameter, but is a NDArray"),
        (lambda: [parameter_with([1], "int32")], 1, "must have a floating-point dtype"),
    ],
)
def test_bad_input_changes_nothing(other, max_norm, cause):
    parameter = parameter_with([3, 4])
    with pytest.raises(ValueError, match=f"clip_grad_global_norm: .*{cause}"):
        clip_grad_global_norm([parameter, *other()], max_norm)
    assert gradients_of(parameter) == [[3, 4]]


@pytest.mark.parametrize(("given", "cause"), [([], "no parameter has a gradient"), (3, "a list")])
def test_no_parameters(given, cause):
    with pytest.raises(ValueError, match=f"clip_grad_global_norm: .*{cause}"):
        clip_grad_global_norm(given, 1)
