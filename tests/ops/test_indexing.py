"""Indexing with arrays and slices, sparse gradients, and bad indices."""

import itertools

import mxnet as mx
import numpy as np
import pytest
from beside_stock import settle
from hypothesis import given, settings
from hypothesis import strategies as st

from operators import served
from support import run_python, to_mx

nd = mx.nd
BOUNDS = st.none() | st.integers(-6, 6)
SLICES = st.builds(slice, BOUNDS, BOUNDS, st.sampled_from([None, None, 1, 2, 3, -1, -2]))


@settings(max_examples=300)
@given(st.lists(SLICES | st.integers(-3, 2), min_size=1, max_size=3).map(tuple))
def test_slices_read_and_write_as_in_numpy(key):
    values = np.arange(60.0).reshape(3, 4, 5)
    if not values[key].size:
        return
    x = nd.array(values)
    x.attach_grad()
    with mx.autograd.record():
        part = x[key]
    assert part.asnumpy().tolist() == np.atleast_1d(values[key]).tolist()
    part.backward()
    for value in 1.5, np.atleast_1d(-values[key]):
        y, expected = nd.zeros(x.shape), np.zeros(x.shape)
        y[key], expected[key] = value, np.squeeze(value)[()] if np.size(value) == 1 else value
        np.testing.assert_array_equal(y.asnumpy(), expected)
    y = nd.zeros(x.shape)
    y[key] = nd.array(np.atleast_1d(-values[key]))
    np.testing.assert_array_equal(y.asnumpy(), expected)
    expected[key] = 1
    np.testing.assert_array_equal(x.grad.asnumpy(), expected)


def indexed_arrays():
    """Each result, what a write to it does to the array, and assignments at the same key."""
    rest = slice(None)
    keys = [
        1,
        -1,
        rest,
        (rest, 2),
        (1, rest, slice(1, 3)),
        (rest, slice(0, 4, 2)),
        (2, slice(1, 3)),
        slice(1, None),
        (rest, rest),
        (-1, 2, 4),
        (slice(1, 2), -2, slice(1, 4)),
    ]
    for api in nd, mx.np:
        rows = [api.array([[2, 0], [2, 1]], dtype=each) for each in ("int64", "float32")]
        masks = [api.array([1, 0, 1], dtype="bool")] if api is mx.np else []
        for number, key in enumerate([*keys, *rows, *masks]):
            x = api.array(np.arange(60, dtype="float32").reshape(3, 4, 5))
            x.attach_grad()
            with mx.autograd.record():
                part = x[key]
            part.backward()
            yield (api.__name__, number), part.copy()
            yield (api.__name__, number, "gradient"), x.grad
            x, part = x.copy(), part.copy()
            x[key][:] = -1
            yield (api.__name__, number, "as a view"), x.copy()
            for value in (2.5, part, part.astype("int32"), part.asnumpy()) * (number < len(keys)):
                x[key] = value
                yield (api.__name__, number, type(value)), x.copy()
    line = mx.np.arange(100_000)
    line[1:][:] = line[:-1]
    yield "overlapping", line


def test_the_usual_keys_do_what_stocks_do():
    run_python("""
        import beside_stock
        from ops.test_indexing import indexed_arrays
        for label, stock, ours in beside_stock.before_and_after(indexed_arrays):
            np.testing.assert_array_equal(ours, stock, str(label))
            assert ours.shape == stock.shape, label
    """)


def test_a_part_in_one_piece_is_still_a_view():
    x = nd.zeros((3, 4, 5))
    x[1, 1:3][:] = 1
    x[:, 1:3][:] = 2
    assert x.sum().asscalar() == 10


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
def test_a_negative_index_counts_from_the_end_in_both_passes(dtype):
    rows, values = to_mx([[-1, 0], [1, -2]], dtype), np.arange(6).reshape(2, 3)
    for key in ([1], [-1]), ([0], [-1]), rows, (slice(None), rows):
        x, expected = nd.array(values), np.zeros((2, 3))
        x.attach_grad()
        with served() as counts:
            with mx.autograd.record():
                y = x[key]
            y.backward()
            x[key] = -1
        plain = rows.asnumpy().astype(int)
        plain = plain if key is rows else (key[0], plain) if key[1] is rows else key
        np.add.at(expected, plain, 1)
        np.testing.assert_array_equal(y.asnumpy(), values[plain])
        np.testing.assert_array_equal(x.grad.asnumpy(), expected)
        np.testing.assert_array_equal(x.asnumpy(), np.where(expected, -1, values))
        assert counts["gather_nd"] and counts["_backward_gather_nd"] and counts["_scatter_set_nd"]


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (
            lambda x: nd.scatter_nd(x[0], nd.array([[0, 1, 4]]), 4),
            IndexError,
            "scatter_nd: index 4 is",
        ),
        (
            lambda x: x[nd.array([-3])],
            IndexError,
            "index -3 is out of bounds for an axis of size 2",
        ),
        (lambda x: x[nd.array([np.nan])], IndexError, "index nan"),
        (lambda x: x.take(nd.array([2]), mode="raise"), mx.MXNetError, "take: index 2 is"),
        (lambda x: x.take(nd.array([-1]), mode="raise"), mx.MXNetError, "take: index -1 is"),
        (lambda x: x.pick(nd.array([])), mx.MXNetError, "pick: index must have 2 elements"),
        (lambda x: x.flip(-3), mx.MXNetError, "axis -3 is out of range"),
        (
            lambda x: nd.SequenceLast(x, nd.array([1, 3, 1]), True),
            mx.MXNetError,
            "from 0 to 2, but element 1 is 3",
        ),
        (
            lambda x: nd.SequenceMask(x, nd.array([1, -1, 1]), True),
            mx.MXNetError,
            "element 1 is -1",
        ),
        (
            lambda x: nd.SequenceReverse(x, nd.array([np.nan] * 3), True),
            mx.MXNetError,
            "element 0 is nan",
        ),
    ],
)
def test_bad_indices(call, error, cause):
    with pytest.raises(error, match=cause):
        call(nd.ones((2, 3))).wait_to_read()
    settle()


def test_far_indices_are_clipped_to_their_own_end():
    indices = nd.array([1e30, -1e30, np.inf, np.nan])
    assert nd.arange(3).take(indices).asnumpy().tolist() == [2, 0, 2, 0]


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64"])
def test_integers(rng, dtype):
    values, indices = rng.integers(0, 100, (9, 20)), rng.integers(0, 9, 30)
    x, at = to_mx(values, dtype), to_mx(indices, dtype)
    for axis in 0, 1:
        np.testing.assert_array_equal(x.take(at, axis).asnumpy(), values.take(indices, axis))
    padded = x[None, None].pad("constant", (0, 0, 0, 0, 1, 2, 3, 4), 7).asnumpy()[0, 0]
    np.testing.assert_array_equal(padded, np.pad(values, [(1, 2), (3, 4)], constant_values=7))


@pytest.mark.kernels
def test_the_last_of_repeated_assignments_stays(rng):
    indices, x, expected = rng.integers(0, 50, 40_000), nd.zeros(50), np.zeros(50)
    x[to_mx(indices, "int32")] = expected[indices] = np.arange(40_000)
    np.testing.assert_array_equal(x.asnumpy(), expected)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_row_sparse_gradient_has_the_rows_that_occur(rng, dtype):
    indices, dy = rng.integers(-1, 400, (2, 90)) * 3, rng.integers(-3, 4, (2, 90, 19))
    weight, expected = nd.zeros((1000, 19), dtype=dtype), np.zeros((1000, 19))
    mx.autograd.mark_variables(weight, nd.sparse.zeros("row_sparse", weight.shape, dtype=dtype))
    with served() as counts:
        with mx.autograd.record():
            y = nd.Embedding(nd.array(indices), weight, 1000, 19, dtype, sparse_grad=True)
        y.backward(to_mx(dy, dtype))
    np.add.at(expected, indices.clip(0, 999), dy)
    assert weight.grad.indices.asnumpy().tolist() == np.unique(indices.clip(0, 999)).tolist()
    np.testing.assert_array_equal(
        weight.grad.data.asnumpy(), expected[np.unique(indices.clip(0, 999))]
    )
    assert counts["_backward_Embedding"] == 1


def lazy_updates():
    settings = {"learning_rate": 0.1, "wd": 0.01, "clip_gradient": 1, "rescale_grad": 0.5}
    kinds = [
        ("sgd", {}),
        ("sgd", {"momentum": 0.9}),
        ("adam", {}),
        ("adam", {"lazy_update": False}),
        ("adagrad", {"wd": 0}),
        ("ftrl", {}),
    ]
    for (name, own), stype, width in itertools.product(kinds, ["default", "row_sparse"], [3, 100]):
        rng, update = (
            np.random.default_rng(0),
            mx.optimizer.get_updater(mx.optimizer.create(name, **{**settings, **own})),
        )
        weight = nd.array(rng.normal(size=(2000, width))).tostype(stype)
        for count in 700, 0, 1, 900:
            rows = np.sort(rng.choice(2000, count, replace=False))
            gradient = (
                nd.sparse.row_sparse_array(
                    (rng.normal(0, 2, (count, width)), rows), weight.shape, dtype="float32"
                )
                if count
                else nd.sparse.zeros("row_sparse", weight.shape)
            )
            update(0, gradient, weight)
        yield (name, own, stype, width), weight


@pytest.mark.kernels
def test_lazy_updates_are_stocks():
    run_python("""
        import beside_stock, mxop
        from ops.test_indexing import lazy_updates
        for label, stock, ours in beside_stock.before_and_after(lazy_updates):
            np.testing.assert_allclose(ours, stock, 1e-5, 1e-6, err_msg=label)
        for name in "sgd", "sgd_mom", "adam", "_sparse_adagrad":
            assert mxop.status()["ran"][f"{name}_update"] >= 14
        assert mxop.status()["ran"]["ftrl_update"] >= 6
    """)
