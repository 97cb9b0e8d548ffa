import threading
import warnings

import mxnet as mx
import numpy as np
import pytest

from gluon_utils import clip_global_norm

from operators import check_clip
from support import blocked, from_mx, run_python, to_mx

pytestmark = pytest.mark.kernels

WARNING = "nan or inf is detected. Clipping results will be undefined."


@pytest.mark.parametrize("check_isfinite", [True, False])
@pytest.mark.usefixtures("context")
def test_gluons_own_example(check_isfinite):
    arrays = [mx.nd.array(np.ones((size, size))) for size in (3, 4)]
    norm = clip_global_norm(arrays, 1, check_isfinite)
    if check_isfinite:
        assert isinstance(norm, float) and norm.item() == norm
    else:
        assert (type(norm), norm.shape, norm.dtype) == (mx.nd.NDArray, (1,), np.float32)
    assert (norm if check_isfinite else norm.asscalar()) == 5
    assert all((array.asnumpy() == np.float32(0.2)).all() for array in arrays)


@pytest.mark.usefixtures("context")
def test_the_norm_is_float64_if_an_array_is():
    norm = clip_global_norm([to_mx([3], "float16"), to_mx([4], "float64")], 1, check_isfinite=False)
    assert (norm.dtype, norm.asscalar()) == (np.float64, 5)


@pytest.mark.stock_kernels
@pytest.mark.usefixtures("context")
def test_sparse_arrays_stay_sparse(rng):
    values = to_mx(rng.normal(size=(30, 5)) * (rng.random((30, 1)) < 0.3), "float32")
    empty = mx.nd.sparse.zeros("row_sparse", (4, 2))
    arrays = [values.tostype("row_sparse"), values.tostype("csr"), empty, values]
    rows = arrays[0].indices.asnumpy()
    check_clip(arrays, 1)
    np.testing.assert_array_equal(arrays[0].indices.asnumpy(), rows)


def test_several_contexts(rng):
    contexts = [mx.cpu(2), mx.cpu(0), mx.cpu(1), mx.cpu_pinned(), mx.Context("cpu_shared")]
    arrays = [mx.nd.array(rng.normal(size=50), context) for context in contexts]
    check_clip(arrays, 1)
    assert clip_global_norm(arrays, 1, check_isfinite=False).context == mx.cpu(2)


def test_blocked_arrays_and_slices_of_them(rng):
    whole, sliced = (blocked(to_mx(rng.normal(size=(3, 32, 4, 5)), "float32")) for _ in "12")
    rest = from_mx(sliced)[0]
    check_clip([whole, sliced[1:]], 1)
    np.testing.assert_array_equal(from_mx(sliced)[0], rest)


@pytest.mark.usefixtures("context")
def test_memory_that_is_listed_twice_counts_once():
    array = mx.nd.array([1, 2, 2, 4, 9])
    assert clip_global_norm([array[1:4], array[:2], array[:2], array[2:3]], 2.5) == 5
    np.testing.assert_allclose(array.asnumpy(), [0.5, 1, 1, 2, 9], rtol=1e-6)


@pytest.mark.stock_kernels
@pytest.mark.usefixtures("context")
def test_a_generator_of_numpy_style_arrays():
    with mx.np_shape():
        arrays = [mx.np.array(3.0), mx.np.array([4.0]), mx.np.zeros((0, 2))]
        norm = clip_global_norm((array for array in arrays), 1, check_isfinite=False)
        assert (type(norm), norm.tolist()) == (mx.np.ndarray, [5])
        assert [arrays[0].item(), arrays[1].item()] == pytest.approx([0.6, 0.8])


@pytest.mark.parametrize("check_isfinite", [True, False])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.usefixtures("context")
def test_a_norm_that_is_not_finite(poison, check_isfinite):
    arrays = [mx.nd.array([1, poison]), mx.nd.array([5, poison])]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        norm = clip_global_norm(arrays, 1, check_isfinite)
    seen = [(warning.category, str(warning.message), warning.filename) for warning in caught]
    assert seen == ([(UserWarning, WARNING, __file__)] if check_isfinite else [])
    np.testing.assert_equal(norm if check_isfinite else norm.asscalar(), poison)
    np.testing.assert_array_equal(arrays[1].asnumpy(), [5, poison])


def test_returns_while_earlier_work_is_pending():
    release, finished = threading.Event(), threading.Event()

    class Gate(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            release.wait(timeout=20)
            self.assign(out_data[0], req[0], in_data[0])
            finished.set()

    @mx.operator.register("gate")
    class GateProperties(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Gate()

    pending = mx.nd.Custom(mx.nd.array([[3], [0]]), op_type="gate")
    arrays = [pending, (pending * 4 / 3).as_in_context(mx.cpu(1)).tostype("row_sparse")]
    norm = clip_global_norm(arrays, 1, check_isfinite=False)
    returned_first = not finished.is_set()
    release.set()
    assert returned_first
    assert norm.asscalar() == 5
    assert [array.asnumpy()[0, 0] for array in arrays] == pytest.approx([0.6, 0.8])


@pytest.mark.stock_kernels
@pytest.mark.usefixtures("context")
def test_runs_between_the_work_before_and_after_it():
    gradient, total = mx.nd.zeros(10_000), mx.nd.zeros(10_000)
    for step in range(1, 1001):
        gradient[:] = step
        clip_global_norm([gradient], 50, check_isfinite=False)
        total += gradient
    np.testing.assert_allclose(total.asnumpy(), 500, rtol=1e-5)


def test_needs_no_loading_and_takes_over_nothing():
    run_python("""
        from gluon_utils import clip_global_norm
        assert clip_global_norm([mx.nd.array([300, 400], dtype="float16")], 1) == 500
        assert not mx.nd.L2Normalization(mx.nd.array([[300, 400]], dtype="float16")).asnumpy().any()
    """)


@pytest.mark.parametrize(
    ("other", "max_norm", "cause"),
    [
        (None, -1, "max_norm must be a number that is zero or more, but is -1"),
        (None, np.nan, "max_norm must be"),
        (None, None, "max_norm must be"),
        (lambda: np.ones(2), 1, r"arrays\[1\] must be an NDArray, but is a ndarray"),
        (lambda: to_mx([1], "int32"), 1, r"arrays\[1\] must have a floating-point dtype.*int32"),
        (lambda: mx.nd.NDArray(mx.nd.ndarray._new_empty_handle()), 1, "has no shape"),
        (lambda: mx.nd.NDArray(mx.nd.ndarray._new_empty_handle(), False), 1, "read-only"),
    ],
)
def test_bad_input_changes_nothing(other, max_norm, cause):
    array = mx.nd.array([3, 4])
    with pytest.raises(ValueError, match=f"clip_global_norm: .*{cause}"):
        clip_global_norm([array, other()] if other else [array], max_norm)
    assert array.asnumpy().tolist() == [3, 4]


@pytest.mark.parametrize(("arrays", "cause"), [([], "must not be empty"), (3, "must be a list")])
def test_no_arrays(arrays, cause):
    with pytest.raises(ValueError, match=f"clip_global_norm: arrays {cause}"):
        clip_global_norm(arrays, 1)


@pytest.mark.parametrize("make", [mx.np.array, lambda value: mx.nd.array([value])])
def test_max_norm_as_an_array(make):
    array = mx.nd.array([3, 4])
    assert clip_global_norm([array], make(2.5)) == 5
    assert array.asnumpy().tolist() == [1.5, 2]


@pytest.mark.parametrize("order", [1, -1])
def test_an_array_and_its_dlpack_alias_are_clipped_once(order):
    array = mx.nd.array([3, 4])
    alias = mx.nd.from_dlpack(array.to_dlpack_for_write())
    assert clip_global_norm([array, alias][::order], 2.5) == 5
    assert array.asnumpy().tolist() == [1.5, 2]
