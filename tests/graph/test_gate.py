"""A rewrite is only an optimization: where it may not hold, the user's own graph runs."""

from unittest import mock

import mxnet as mx
import numpy as np
import pytest
from mxnet import symbol as F

import mxop
from mxop._patches import graphs

from operators import served
from support import run_python

X = F.var("x")


def as_block(symbol):
    return mx.nd.CachedOp(symbol, [("inline_limit", 0)])


def gradient_of(symbol, values):
    x = mx.nd.array(values)
    x.attach_grad()
    with mx.autograd.record():
        y = as_block(symbol)(x)
    y.backward()
    return x.grad.asnumpy().tolist()


@pytest.mark.parametrize(
    "without_gradient",
    [
        F.stop_gradient,
        lambda y: y > 1,
        lambda y: F.broadcast_like(F.argmax(y, 0, keepdims=True), y),
        lambda y: F.where(y, F.ones_like(X) * 2, F.ones_like(X) * 3),
    ],
)
@pytest.mark.parametrize("branch", [F.sqrt(F.square(X) * 2), F.exp(F.shuffle(X) * 2)], ids=str)
def test_a_branch_without_a_gradient_is_not_differentiated(without_gradient, branch):
    with served() as counts:
        assert gradient_of((X + without_gradient(branch)) * 2 * 3 + 1, [0, 1, 2]) == [6, 6, 6]
    assert counts["fused chain backward"] >= 1


def test_a_chains_condition_gets_no_gradient():
    y = F.where(F.sqrt(F.square(X) * 2), X * 2, X * 3) + 1
    with served() as counts:
        assert gradient_of(y, [0, 1, 2]) == [3, 2, 2]
    assert counts["fused chain backward"] == 1


def test_a_block_predicts_with_what_has_no_gradient():
    y = F.FullyConnected(X, F.ones((1, 3)), num_hidden=1, no_bias=True)
    y = F.broadcast_add(y, F.stop_gradient(F.shuffle(X) * 2).sum(1, keepdims=True))
    with served() as counts:
        assert as_block(y)(mx.nd.array([[1, 2, 3]])).asscalar() == 18
    assert counts["fused layer"] == 1


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_sparse_stays_sparse_between_dense_calls(stype):
    block, x = as_block(F.sqrt(F.abs(X) * 2)), mx.nd.array([[0, -2], [0, 0]])
    for given in "default", stype, "default":
        with served() as counts:
            y = block(x.tostype(given))
        assert (y.stype, y.asnumpy().tolist()) == (given, [[0, 2], [0, 0]])
        assert counts["fused chain"] == (given == "default")


def test_a_sparse_gradient_stays_sparse():
    table = F.var("table") * 2 * 3 * 4
    y = F.Embedding(X, table, input_dim=3, output_dim=1, sparse_grad=True)
    executor = y.simple_bind(mx.cpu(), {"table": "write"}, x=(1,))
    executor.forward(is_train=True, x=mx.nd.array([2]))
    executor.backward(mx.nd.ones((1, 1)))
    gradient = executor.grad_dict["table"]
    assert (gradient.indices.asscalar(), gradient.data.asscalar()) == (2, 24)


def test_an_operator_that_takes_no_sparse_array_says_so():
    dense = mx.gluon.nn.Dense(2, in_units=3)
    dense.initialize()
    x = mx.nd.ones((2, 3))
    dense.optimize_for(x, backend="MKLDNN")
    with pytest.raises(mx.MXNetError, match="its inputs must be dense"):
        dense(x.tostype("csr")).wait_to_read()


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32"])
def test_a_declared_dtype(dtype):
    executor = F.relu(F.var("x", dtype=dtype) * 2 + 1).simple_bind(mx.cpu(), x=(2,))
    (y,) = executor.forward(x=mx.nd.array([-1, 1], dtype=dtype))
    assert (y.dtype, y.asnumpy().tolist()) == (np.dtype(dtype), [0, 3])


def test_a_block_takes_another_dtype_and_survives_a_bad_call():
    block = as_block(F.relu((X + F.var("y")) * 2 + 1))
    with pytest.raises(mx.MXNetError, match="Error in operator"):
        block(mx.nd.ones(2), mx.nd.ones(3))
    for dtype in "float32", "float64":
        with served() as counts:
            y = block(*[mx.nd.ones(1, dtype=dtype)] * 2)
        assert (y.dtype, y.asscalar()) == (np.dtype(dtype), 5)
        assert counts["fused chain"] == (dtype == "float32")


@pytest.mark.parametrize("length", [11, 40])
def test_a_long_formula_is_split(length):
    y = X + 1
    for _ in range(length):
        y = y**0.5
    with served() as counts:
        np.testing.assert_allclose(gradient_of(y, [1]), 2 ** (0.5**length - 1 - length), 1e-5)
    assert 0 < counts["fused chain backward"] < length / 2


@pytest.mark.parametrize("has_gradient_arrays", [False, True])
def test_an_executor_runs_in_the_mode_of_the_call(has_gradient_arrays):
    y = F.BatchNorm(F.FullyConnected(X, F.ones((1, 1)), num_hidden=1, no_bias=True), eps=0)
    arguments = [mx.nd.array([[1], [3]]), mx.nd.ones(1), mx.nd.zeros(1)]
    gradients = [each.copy() for each in arguments] if has_gradient_arrays else None
    executor = y.bind(mx.cpu(), arguments, gradients, "null", [mx.nd.zeros(1), mx.nd.ones(1)])
    with served() as counts:
        for is_train, expected in (False, [1, 3]), (True, [-1, 1]), (False, [1, 3]):
            assert executor.forward(is_train)[0].asnumpy().ravel().tolist() == expected
    assert counts["fused layer"] >= 1


def test_the_users_graph_runs_if_ours_cannot_be_bound():
    def handed_back():
        return sum(mxop.status()["stock"].get("fusion", {}).values())

    before = handed_back()
    with mock.patch.object(graphs, "StockCachedOp", side_effect=mx.MXNetError("refused")):
        assert gradient_of(F.square(X * 2) + 1, [1]) == [8]
    assert handed_back() == before + 1


def test_an_infinite_bound_after_a_kernel_has_met_a_range_error():
    run_python("""
        import mxop; mxop.load()
        x, y = mx.nd.array([-1, 2]), mx.sym.var("x") * 2
        for clip in (
            lambda: mx.nd.clip(x, 0, np.inf),
            lambda: mx.np.clip(x.as_np_ndarray(), 0, None),
            lambda: mx.nd.CachedOp((y / 4).clip(0, np.inf) * 2)(x),
        ):
            mx.nd.log2(mx.nd.zeros(1)).wait_to_read()
            assert clip().asnumpy().tolist() == [0, 2]
        assert mxop.status()["ran"]["fused chain"] == 1
    """)


def test_duplicates_are_merged_as_in_stock_before_they_are_fused():
    """Merged, the two roots are one chain. Dropouts and outputs stay apart."""
    twice = [F.sqrt(F.square(X) + 9) for _ in range(2)]
    with served() as counts:
        np.testing.assert_allclose(gradient_of(F.dot(*twice), [4, 0]), [8, 0], rtol=1e-6)
    assert counts["fused chain"] == 1
    graph = as_block(F.Group([F.Dropout(X * 2 + 1, mode="always") for _ in range(2)] + twice))
    dropped, again, root, same = graph(mx.nd.ones(200) * 4)
    root[:] = 0
    assert (dropped != again).sum() > 50 and same.asnumpy().tolist() == [5] * 200
