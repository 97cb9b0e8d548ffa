"""Dropout and the samplers draw stock's very numbers."""

import mxnet as mx
import numpy as np
import pytest

from support import run_python


@pytest.mark.parametrize("threads", ["1", "3"])
def test_a_seeded_program_gets_stocks_masks_and_generators(threads):
    code = """
        import mxop

        def draws():
            mx.random.seed(7)
            for shape in [(1,), (3, 21), (4, 6, 5), (70, 1001), (3, 300_007)]:
                for arguments in [{"p": 0.3}, {"p": 0.9, "axes": (0,)}, {"mode": "always"}]:
                    x = mx.nd.array(np.arange(np.prod(shape)).reshape(shape) % 7 + 1)
                    x.attach_grad()
                    with mx.autograd.record(train_mode="mode" not in arguments):
                        y = mx.nd.Dropout(x, **arguments)
                    y.backward(x, train_mode="mode" not in arguments)
                    yield from (y, x.grad, mx.nd.random.uniform(shape=70_000))

        expected = [each.asnumpy() for each in draws()]
        mxop.load()
        for ours, stock in zip(draws(), expected):
            np.testing.assert_array_equal(ours.asnumpy(), stock)
        assert mxop.status()["ran"]["Dropout"] == mxop.status()["ran"]["Dropout backward"] == 15
    """
    run_python(code, OMP_NUM_THREADS=threads)


@pytest.mark.kernels
@pytest.mark.stock_kernels
def test_a_seeded_program_gets_stocks_samples_and_generators():
    code = """
        import mxop

        def draws():
            mx.random.seed(7)
            for size in [1, 2, 63, 65, 311, 700, 70_001, 1_000_003]:
                yield mx.nd.random.uniform(-0.3, 7, size)
                yield mx.nd.random.normal(0.1, 2.7, size)
                yield mx.nd.random.randint(0, 1000, 5)  # which may leave an odd place
                yield mx.nd.random.uniform_like(mx.nd.zeros(size), -0.3, 7)
                yield mx.nd.random.normal_like(mx.nd.zeros(size), 0.1, 2.7)
                yield mx.np.random.uniform(-0.3, 7, size)
                yield mx.np.random.normal(0.1, 2.7, size)

        expected = [each.asnumpy() for each in draws()]
        mxop.load()
        for ours, stock in zip(draws(), expected):
            np.testing.assert_array_equal(ours.asnumpy(), stock)
        ran = mxop.status()["ran"]
        for pattern in "_random_{}", "_random_{}_like", "_npi_{}":
            assert ran[pattern.format("uniform")] == ran[pattern.format("normal")] == 8
    """
    run_python(code, OMP_NUM_THREADS="3")


@pytest.mark.kernels
def test_each_backward_pass_has_the_mask():
    """In stock, the second one drops nothing."""
    x = mx.nd.ones(10_000)
    x.attach_grad()
    with mx.autograd.record():
        y = mx.nd.Dropout(x, p=0.75)
    assert set(y.asnumpy()) == {0, 4} and y.asnumpy().mean() == pytest.approx(1, abs=0.1)
    for _ in range(2):
        y.backward(retain_graph=True)
        np.testing.assert_array_equal(x.grad.asnumpy(), y.asnumpy())
