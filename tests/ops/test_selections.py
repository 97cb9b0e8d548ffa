"""Ties, NaN, float16 and integers in the largest, sorting and running sums."""

import itertools

import mxnet as mx
import numpy as np
import pytest

from operators import served
from support import run_python, to_mx

pytestmark = pytest.mark.kernels
DTYPES = ["float16", "float32", "float64", "uint8", "int8", "int32", "int64"]


def tied_selections():
    rng = np.random.default_rng(0)
    for shape, kinds in itertools.product([(3, 9), (40, 700), (1, 40_000), (300, 2)], [2, 50]):
        x = mx.nd.array(rng.integers(0, kinds, shape) * rng.choice([-1.0, 1.0], shape))
        for axis, ascends in itertools.product([0, 1, None], [False, True]):
            label = shape, kinds, axis, ascends
            yield label, x.argsort(axis=axis, is_ascend=ascends)
            yield label, (x.argmin if ascends else x.argmax)(axis=axis or 0)
            length = x.size if axis is None else shape[axis]
            for k in {1, length // 8 + 1, max(length // 8, 1), min(length, 5)}:
                for kind in "indices", "mask":
                    yield (*label, k, kind), x.topk(axis=axis, k=k, ret_typ=kind, is_ascend=ascends)
        x.attach_grad()
        with mx.autograd.record():
            y = x.sort(axis=1) + x.topk(axis=1, k=1, ret_typ="value") + x.max(1, keepdims=True)
        y.backward(mx.nd.array(rng.integers(0, 9, shape)))
        yield (shape, kinds, "gradient"), x.grad


def test_ties_fall_as_in_stock():
    run_python("""
        import beside_stock, mxop
        from ops.test_selections import tied_selections
        for label, stock, ours in beside_stock.before_and_after(tied_selections):
            np.testing.assert_array_equal(ours, stock, label)
        assert {"argsort", "topk", "argmax", "_backward_topk"} <= mxop.status()["ran"].keys()
    """)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(4,), (52,), (70_001,), (5, 3000), (900, 41)], ids=str)
def test_the_whole_range_is_ordered_as_in_numpy(rng, dtype, shape):
    """Random bits, among which floats have NaN of both signs, infinities and denormals."""
    values = (
        np.frombuffer(rng.bytes(np.prod(shape) * np.dtype(dtype).itemsize), dtype)
        .reshape(shape)
        .copy()
    )
    if values.dtype.kind == "f":
        values.flat[1:4] = np.nan, np.inf, -np.inf
    with mx.np_shape(), served() as counts, np.errstate(all="ignore"):
        x = to_mx(values, dtype)
        for axis in range(len(shape)):
            ordered, k = np.sort(values, axis), min(4, shape[axis])
            for result, expected in [
                (x.sort(axis), ordered),
                (x.topk(axis, k, "value"), np.flip(ordered, axis).take(range(k), axis)),
                (x.topk(axis, k, "value", True), ordered.take(range(k), axis)),
                (x.max(axis, keepdims=True), values.max(axis, keepdims=True)),
                (x.min(axis, keepdims=True), values.min(axis, keepdims=True)),
                (x.as_np_ndarray().argmax(axis), values.argmax(axis)),
                (x.as_np_ndarray().argmin(axis), values.argmin(axis)),
                (x.as_np_ndarray().all(axis), values.all(axis)),
            ]:
                np.testing.assert_array_equal(result.asnumpy(), expected)
            order = x.argsort(axis, dtype="int32").asnumpy()
            np.testing.assert_array_equal(np.take_along_axis(values, order, axis), ordered)
            if values.dtype.kind != "f":
                np.testing.assert_array_equal(
                    mx.nd.cumsum(x, axis).asnumpy(), values.cumsum(axis, dtype)
                )
    assert {"sort", "argsort", "topk", "max", "min", "_npi_argmax", "_np_all"} <= counts.keys()


def test_a_far_index_in_float16():
    row = np.zeros(3000)
    row[2049] = 1
    with mx.np_shape():
        assert to_mx(row, "float16").as_np_ndarray().argmax().item() == 2049


def test_booleans():
    values = np.arange(12).reshape(3, 4) < 6
    with mx.np_shape():
        x = mx.np.array(values, dtype=bool)
        assert x.any(1).tolist() == [True, True, False] and x.all(1).tolist() == [
            True,
            False,
            False,
        ]


def test_sort_has_a_gradient_without_an_axis():
    x = mx.nd.array([3, 1, 2])
    x.attach_grad()
    with mx.autograd.record():
        y = x.sort()
    y.backward(mx.nd.array([10, 20, 30]))
    assert x.grad.asnumpy().tolist() == [30, 10, 20]
