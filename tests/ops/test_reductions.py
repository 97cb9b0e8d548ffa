"""What is particular to softmax, log_softmax, norm and moments, beyond their records."""

import mxnet as mx
import numpy as np
import pytest

import reference
from support import assert_close, from_mx, to_mx


@pytest.mark.parametrize(("name", "expected"), [("softmax", 2**-12), ("log_softmax", -8.318)])
def test_numpy_modes_softmax(name, expected):
    y = getattr(mx.npx, name)(mx.np.zeros(4096, "float16"))
    np.testing.assert_allclose(y.asnumpy(), expected, rtol=1e-3)


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize(
    ("shape", "order", "axis"),
    [
        ((3, 4, 5), None, None),
        ((9,), 1, None),
        ((3, 4), "fro", None),
        ((3, 4, 5), None, -2),
        ((3, 4, 5), 1, 0),
        ((3, 4, 5), "fro", (2, 0)),
    ],
    ids=str,
)
def test_numpy_modes_norm(rng, shape, order, axis, keepdims):
    """In float16, where stock's sums are less exact."""
    values = rng.normal(0, 300, shape).astype("float16")
    values[..., 0] = 0
    with mx.np_shape():
        x = mx.np.array(values, "float16")
        x.attach_grad("add")
        for _ in range(2):
            with mx.autograd.record():
                y = mx.np.linalg.norm(x, order, axis, keepdims)
            y.backward()
        exact = values.astype(float)
        assert y.shape == np.linalg.norm(exact, order, axis, keepdims).shape
        expected = reference.norm(exact, np.ones(y.shape), "float16", axis, 1 if order == 1 else 2)
        assert_close(y, expected["y"])
        np.testing.assert_allclose(from_mx(x.grad), 2 * expected["dx"].value, rtol=2**-10)


@pytest.mark.parametrize(("order", "axis"), [(3, 1), (2, (0, 1)), ("nuc", None), (-1, 0)], ids=str)
def test_numpy_modes_other_norms_go_to_stock(rng, order, axis):
    values = rng.uniform(1, 2, (3, 4))
    with mx.np_shape():
        y = mx.np.linalg.norm(mx.np.array(values, "float64"), order, axis).asnumpy()
    np.testing.assert_allclose(y, np.linalg.norm(values, order, axis), rtol=1e-6)


@pytest.mark.parametrize("norm", [mx.nd.norm, mx.nd.mxop_norm])
def test_sparse_and_integer_data_go_to_stock(norm):
    x = mx.nd.array([[0, 0], [3, 4]])
    for storage in "csr", "row_sparse":
        assert norm(x.tostype(storage)).asscalar() == 5
        assert norm(x.tostype(storage), axis=1).asnumpy().tolist() == [0, 5]
    assert norm(x.astype("int32"), ord=1).asscalar() == 7


def test_a_gradient_through_one_of_the_moments():
    x = mx.nd.array([[1, 3]])
    x.attach_grad()
    for output, expected in enumerate([[0.5, 0.5], [-1, 1]]):
        with mx.autograd.record():
            y = mx.nd.moments(x, axes=1)[output]
        y.backward()
        assert x.grad.asnumpy().tolist() == [expected]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_the_gradient_of_the_lengths_is_zero(dtype):
    x, length = mx.nd.ones((3, 4)), to_mx([1, 2, 3], dtype)
    gradient = to_mx([-7] * 3, dtype)
    mx.autograd.mark_variables([x, length], [mx.nd.ones_like(x), gradient])
    with mx.autograd.record():
        y = mx.nd.softmax(x, length, use_length=True)
    y.backward()
    assert gradient.asnumpy().tolist() == [0, 0, 0]


@pytest.mark.parametrize(("name", "expected"), [("norm", 0), ("moments", np.nan)])
def test_an_empty_axis(context, name, expected):
    arguments = {"axis" if name == "norm" else "axes": (1,)}
    with mx.np_shape():
        results = getattr(mx.nd, f"mxop_{name}")(mx.nd.empty((3, 0)), **arguments)
    for result in results if name == "moments" else [results]:
        np.testing.assert_array_equal(result.asnumpy(), [expected] * 3)
