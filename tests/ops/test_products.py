"""Attention and contractions, beyond their records."""

import mxnet as mx
import numpy as np
import pytest
from beside_stock import settle

from operators import served


@pytest.mark.parametrize("kind", ["selfatt_qk", "selfatt_valatt", "encdec_qk", "encdec_valatt"])
@pytest.mark.parametrize("heads", [0, -1])
def test_there_must_be_a_head(kind, heads):
    inputs = [mx.nd.ones((2, 2, 6))] * (1 if kind == "selfatt_qk" else 2)
    with pytest.raises(mx.MXNetError, match=f"{kind}: heads must be at least 1, but is {heads}"):
        getattr(mx.nd.contrib, f"interleaved_matmul_{kind}")(*inputs, heads=heads)


def test_too_few_matrices_of_attention():
    inputs = mx.nd.ones((2, 2, 6)), mx.nd.ones((1, 2, 2))
    with pytest.raises(mx.MXNetError, match="attention must have 4 matrices"):
        mx.nd.contrib.interleaved_matmul_selfatt_valatt(*inputs, heads=2).wait_to_read()
    settle()


@pytest.mark.kernels
@pytest.mark.parametrize("request_", ["write", "add"])
@pytest.mark.parametrize("transposes", [(False, False), (False, True), (True, False), (True, True)])
@pytest.mark.parametrize(
    "shape", [(1, 300, 333), (333, 300, 1), (5, 16001, 33), (50, 601, 890), (290, 1, 300)], ids=str
)
def test_dot_with_one_large_operand(rng, shape, transposes, request_):
    """In small integers, whose sums are exact."""
    rows, terms, columns = shape
    a, b, dy = (
        rng.integers(-2, 3, each) for each in [(rows, terms), (terms, columns), (rows, columns)]
    )
    arrays = [mx.nd.array(m.T if is_turned else m) for m, is_turned in zip((a, b), transposes)]
    for array in arrays:
        array.attach_grad(request_)
        array.grad[:] = 1
    with served() as counts:
        with mx.autograd.record():
            y = mx.nd.dot(*arrays, *transposes)
        y.backward(mx.nd.array(dy))
    assert counts["dot"] == 1
    np.testing.assert_array_equal(y.asnumpy(), a @ b)
    for array, is_turned, expected in zip(arrays, transposes, [dy @ b.T, a.T @ dy]):
        gradient = array.grad.asnumpy() - (request_ == "add")
        np.testing.assert_array_equal(gradient.T if is_turned else gradient, expected)


def drawn_einsum(rng):
    """Up to four operands, whose axes of 1 broadcast."""
    lengths = dict(zip("abcde", rng.choice([1, 2, 3, 9, 18], 5)))
    inputs = [
        "".join(rng.permutation(list(lengths))[: rng.integers(5)])
        for _ in range(rng.integers(1, 5))
    ]
    letters = sorted(set("".join(inputs)))
    output = "".join(rng.permutation(letters)[: rng.integers(len(letters) + 1)])
    shapes = [[lengths[c] if rng.random() < 0.9 else 1 for c in each] for each in inputs]
    return inputs, output, [rng.integers(-2, 3, shape) * 1.0 for shape in shapes]


@pytest.mark.kernels
@pytest.mark.parametrize("request_", ["write", "add"])
def test_einsum_of_any_operands(rng, request_):
    """In small integers, whose sums are exact. It is linear in each, which gives the gradients."""
    for _ in range(150):
        inputs, output, values = drawn_einsum(rng)
        subscripts = ",".join(inputs) + ("->" + output) * (rng.random() < 0.8)
        expected = np.einsum(subscripts, *values)
        dy = rng.integers(-2, 3, expected.shape) * 1.0
        with mx.np_shape(), served() as counts:
            arrays = [mx.np.array(each, "float32") for each in values]
            for array in arrays:
                array.attach_grad(request_)
                mx.np.ones(array.shape).copyto(array.grad)
            with mx.autograd.record():
                y = mx.np.einsum(subscripts, *arrays)
            y.backward(mx.np.array(dy, "float32"))
            np.testing.assert_array_equal(y.asnumpy(), expected, subscripts)
            for k, array in enumerate(arrays):
                step = rng.integers(-9, 9, array.shape)
                change = np.einsum(subscripts, *values[:k], step, *values[k + 1 :])
                gradient = array.grad.asnumpy().astype(float) - (request_ == "add")
                assert (gradient * step).sum() == (change * dy).sum(), subscripts
        assert counts["_npi_einsum"] == counts["_npi_einsum backward"] == 1


def test_a_diagonal_stays_stocks():
    with mx.np_shape(), served() as counts:
        assert mx.np.einsum("ii,i->", mx.np.eye(3) * 2, mx.np.arange(3)).item() == 6
    assert not counts["_npi_einsum"]


@pytest.mark.parametrize("axes", [1, 0, ([0], [1]), ([0, 1], [1, 0])], ids=str)
def test_tensordot_that_is_not_recorded_has_no_arguments_as_text(rng, axes):
    a, b = rng.integers(-9, 9, (5, 7)), rng.integers(-9, 9, (7, 5))
    with mx.np_shape(), served() as counts:
        y = mx.np.tensordot(mx.np.array(a, "float32"), mx.np.array(b, "float32"), axes)
    np.testing.assert_array_equal(y.asnumpy(), np.tensordot(a, b, axes))
    assert counts["_npi_tensordot"] + counts["_npi_tensordot_int_axes"] == 1


def test_the_dot_of_two_long_vectors():
    with served() as counts:
        y = mx.nd.dot(mx.nd.ones(20_000_000), mx.nd.ones(20_000_000))
    assert y.shape == (1,) and y.asscalar() == 20_000_000 and counts["dot"]


@pytest.mark.kernels
@pytest.mark.parametrize("rows", [5, 301])
@pytest.mark.parametrize("transposes", [False, True])
def test_rows_that_are_whole_pages_apart(rng, rows, transposes):
    """The kernel copies those, if they meet enough columns."""
    a, b = rng.integers(-9, 9, (rows, 1024)) * 1.0, rng.integers(-9, 9, (1024, 1100)) * 1.0
    operands = mx.nd.array(a), mx.nd.array(b.T if transposes else b)
    with served() as counts:
        y = mx.nd.dot(*operands, transpose_b=transposes)
    np.testing.assert_array_equal(y.asnumpy(), a @ b)
    assert counts["dot"] == 1


def csr_and_dense(rng, shape, dtype="float32"):
    """Some rows and columns are empty."""
    values = (rng.normal(size=shape) * (rng.random(shape) < 0.2)).astype(dtype)
    values[1::3], values[:, 1::4], values[0, 0] = 0, 0, 1
    return mx.nd.array(values, dtype=dtype).tostype("csr"), values.astype(float)


@pytest.mark.kernels
@pytest.mark.parametrize("width", [1, 3, 16, 70, 133])
@pytest.mark.parametrize("shape", [(1, 1), (7, 130), (400, 900)])
@pytest.mark.parametrize(
    ("of_weight", "of_gradient", "request_"),
    [
        ("default", "default", "write"),
        ("default", "default", "add"),
        ("default", "row_sparse", "write"),
        ("row_sparse", "row_sparse", "write"),
    ],
)
def test_a_csr_array_times_a_weight(rng, shape, width, of_weight, of_gradient, request_):
    sparse, x = csr_and_dense(rng, shape)
    w, dy = rng.normal(size=(shape[1], width)), rng.normal(size=(shape[0], width))
    weight = mx.nd.array(w).tostype(of_weight)
    gradient = mx.nd.ones(w.shape).tostype(of_gradient)
    mx.autograd.mark_variables(weight, gradient, request_)
    with served() as counts:
        with mx.autograd.record():
            y = mx.nd.dot(sparse, weight)
        y.backward(mx.nd.array(dy))
        turned = mx.nd.dot(sparse, mx.nd.array(dy), transpose_a=True)
    np.testing.assert_allclose(y.asnumpy(), x @ w, atol=1e-4)
    np.testing.assert_allclose(gradient.asnumpy(), x.T @ dy + (request_ == "add"), atol=1e-4)
    np.testing.assert_allclose(turned.asnumpy(), x.T @ dy, atol=1e-4)
    assert turned.indices.asnumpy().tolist() == np.flatnonzero(x.any(0)).tolist()
    assert (counts["dot"], counts["dot backward"]) == (2, 1)


def test_the_gradient_of_a_transposed_csr_product(rng):
    sparse, x = csr_and_dense(rng, (9, 14))
    weight, dy = mx.nd.ones((9, 5)), rng.normal(size=(14, 5))
    weight.attach_grad()
    with served() as counts:
        with mx.autograd.record():
            y = mx.nd.dot(sparse, weight, transpose_a=True, forward_stype="default")
        y.backward(mx.nd.array(dy))
    np.testing.assert_allclose(y.asnumpy(), x.T @ np.ones((9, 5)), atol=1e-5)
    np.testing.assert_allclose(weight.grad.asnumpy(), x @ dy, atol=1e-5)
    assert (counts["dot"], counts["dot backward"]) == (1, 1)


@pytest.mark.stock_kernels
@pytest.mark.parametrize(
    ("dtype", "learns", "scale"),
    [("float64", False, 1), ("float32", True, 1), ("float32", False, 0)],
)
def test_stock_still_gets_a_dense_copy_of_the_csr_array(rng, dtype, learns, scale):
    x = scale * csr_and_dense(rng, (9, 14), dtype)[1]
    sparse = mx.nd.array(x, dtype=dtype).tostype("csr")
    weight = mx.nd.ones((14, 5), dtype=dtype)
    weight.attach_grad()
    dx = mx.nd.zeros(x.shape, dtype=dtype)
    if learns:
        mx.autograd.mark_variables(sparse, dx)
    with served() as counts:
        with mx.autograd.record():
            y = mx.nd.dot(sparse, weight)
        y.backward()
    np.testing.assert_allclose(weight.grad.asnumpy(), x.T @ np.ones((9, 5)), atol=1e-5)
    assert (dx.asnumpy() == 5 * learns).all() and not counts["dot backward"]


@pytest.mark.parametrize(
    ("columns", "starts", "cause"),
    [
        ([0, 3], [0, 1, 2], "index 3 is out of bounds"),
        ([0, -1], [0, 1, 2], "index -1 is out of bounds"),
        ([0, 1], [0, 1, 3], "the indptr of lhs must have 3 numbers that rise from 0 to 2"),
        ([0, 1], [0, 2, 1], "the indptr of lhs must"),
    ],
)
@pytest.mark.parametrize("transposes", [False, True])
def test_a_malformed_csr_array(columns, starts, cause, transposes):
    sparse = mx.nd.sparse.csr_matrix(([1.0, 2.0], columns, starts), (2, 3), dtype="float32")
    with pytest.raises(mx.MXNetError, match=f"dot: {cause}"):
        mx.nd.dot(sparse, mx.nd.ones((3 - transposes, 4)), transposes).wait_to_read()
    settle()
