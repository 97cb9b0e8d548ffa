import mxnet as mx
import numpy as np
import pytest

from support import run_python


def sync_batch_norm(x, **arguments):
    channels = x.shape[1]
    gamma, beta, mean, var = (mx.nd.full(channels, value) for value in (1, 0, 0, 1))
    return mx.nd.contrib.SyncBatchNorm(x, gamma, beta, mean, var, key="k", **arguments)


def test_a_large_mean_and_the_variance_as_an_output():
    x = mx.nd.array([[9998], [10002]])
    with mx.autograd.record():
        y, mean, var = sync_batch_norm(x, eps=1e-12, output_mean_var=True)
    assert [a.asnumpy().ravel().tolist() for a in (y, mean, var)] == [[-1, 1], [10000], [4]]


def test_sparse_data_is_made_dense():
    y = sync_batch_norm(mx.nd.array([[0, 2]]).tostype("csr"), eps=3)
    np.testing.assert_array_equal(y.asnumpy(), [[0, 1]])


def test_data_needs_two_axes():
    with pytest.raises(mx.MXNetError, match=r"SyncBatchNorm: axis 1 is out of range"):
        mx.nd.contrib.SyncBatchNorm(*(mx.nd.ones(3) for _ in range(5)), key="k")


# Several contexts change which scratch memory and generators later tests would get, so they run in
# processes of their own.
@pytest.mark.parametrize("engine", ["ThreadedEnginePerDevice", "ThreadedEngine"])
def test_several_contexts_train_as_one_does_on_the_whole_batch(engine):
    if engine == "ThreadedEnginePerDevice" and mx.context.num_gpus():
        pytest.skip("beside a GPU, a waiting cpu(0) cannot copy data to the other contexts")
    run_python("import contexts; contexts.compare_with_one()", MXNET_ENGINE_TYPE=engine)


def test_contexts_that_cannot_meet_get_an_error():
    printed = run_python("import contexts; contexts.print_errors()", MXOP_SYNC_TIMEOUT="2").stdout
    *mismatches, naive, alone, result = printed.splitlines()
    cause = "data must differ between contexts only in its first axis"
    assert [cause in line for line in mismatches] == [True] * 20
    assert "ndev is 2, but NaiveEngine" in naive
    assert "ndev is 2, but after 2 seconds" in alone and "key 'k'" in alone
    assert result == "[[-1.0], [1.0]]"
