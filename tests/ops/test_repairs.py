"""Operators that stay stock's, on the inputs for which its kernels are wrong or never return."""

import mxnet as mx
import numpy as np
import pytest
from beside_stock import settle

from support import run_python

nd, array, ones = mx.nd, mx.nd.array, mx.nd.ones
SQUARES = {
    "tensordot": lambda a, b: mx.np.tensordot(a, b, ([0], [1])),
    "einsum": lambda a, b: mx.np.einsum("ij,jk,kl->il", a, b, a, optimize=True),
    "trace": lambda a, b: mx.np.trace(a),
    "rot90": lambda a, b: mx.np.rot90(a),
    "moveaxis": lambda a, b: mx.np.moveaxis(a, 0, 1),
    "diff": lambda a, b: mx.np.diff(a),
    "hsplit": lambda a, b: mx.np.hsplit(a, 2)[0],
    "inv": lambda a, b: mx.np.linalg.inv(a),
    "solve": mx.np.linalg.solve,
    "tensorinv": lambda a, b: mx.np.linalg.tensorinv(a, 1),
    "polyval": lambda a, b: mx.np.polyval(a[0], b),
    "nd.gemm2": nd.linalg.gemm2,
    "nd.trmm": nd.linalg.trmm,
    "nd.box_iou": nd.contrib.box_iou,
    "nd.boolean_mask": lambda a, b: nd.contrib.boolean_mask(a, array([1, 0, 1, 1])),
    "nd.Crop": lambda a, b: nd.Crop(a[None, None], h_w=(2, 2), num_args=1),
    "nd.LinearRegressionOutput": lambda a, b: nd.LinearRegressionOutput(a, b.detach()),
    "nd.SVMOutput": lambda a, b: nd.SVMOutput(a, nd.zeros(4)),
    "nd.SpatialTransformer": lambda a, b: nd.SpatialTransformer(
        a[None, None], b.reshape(1, -1)[:, :6] / 4, (3, 3), "affine", "bilinear"
    ),
}


@pytest.mark.parametrize("name", SQUARES)
def test_a_gradient_that_is_added_twice_is_twice_the_written_one(rng, name):
    values, gradients = rng.uniform(0.5, 1.5, (2, 4, 4)), []
    with mx.np_shape(not name.startswith("nd.")):
        for request, passes in ("write", 1), ("add", 2):
            inputs = [
                array(each) if name.startswith("nd.") else mx.np.array(each, "float32")
                for each in values
            ]
            for each in inputs:
                each.attach_grad(request)
            for _ in range(passes):
                with mx.autograd.record():
                    y = SQUARES[name](*inputs)
                y.backward()
            gradients.append([each.grad.asnumpy() / passes for each in inputs])
    np.testing.assert_allclose(*gradients, 1e-5, 1e-5)


MENDED = {
    **{f"rot90 {k}": lambda np, x, k=k: np.rot90(x, k, (2, 0)) for k in (1, 2, -1, 7)},
    **{f"arctan2 {n}": lambda np, x, n=n: np.arctan2(n, x) for n in (0.7, -2)},
    "atleast_2d": lambda np, x: np.atleast_2d(x[0, 0] * x[1, 0], x[0, 1])[1],
    "atleast_1d": lambda np, x: np.atleast_1d(x.sum()),
    "atleast_3d": lambda np, x: np.atleast_3d(x[0]),
    **{f"norm {n}": lambda np, x, n=n: np.linalg.norm(x[0], n) for n in (2, -2, 1, np.inf, "nuc")},
    "norms": lambda np, x: np.linalg.norm(x, 2, (0, 2)),
    "last norms": lambda np, x: np.linalg.norm(x, -2, (-2, -1), keepdims=True),
}


@pytest.mark.parametrize("request_", ["write", "add"])
@pytest.mark.parametrize("name", MENDED)
def test_a_gradient_agrees_with_numpys_differences(rng, name, request_):
    function, values = MENDED[name], rng.uniform(0.5, 1.5, (2, 3, 4))
    dy = rng.normal(size=np.shape(function(np, values)))
    steps = 1e-6 * np.eye(values.size).reshape(-1, *values.shape)
    rises = [(function(np, values + each) - function(np, values - each)) * dy for each in steps]
    with mx.np_shape():
        x = mx.np.array(values, "float64")
        x.attach_grad(request_)
        x.grad[:] = 1
        with mx.autograd.record():
            y = function(mx.np, x)
        y.backward(mx.np.array(dy, "float64"))
        found = x.grad.asnumpy().ravel() - (request_ == "add")
    np.testing.assert_allclose(found, [each.sum() / 2e-6 for each in rises], 1e-5, 1e-6)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("of_condition", ["bool", "int32", "float32"])
@pytest.mark.parametrize("rows", [1, 2])
def test_where_with_a_number_passes_the_gradient_to_the_chosen(dtype, of_condition, rows):
    with mx.np_shape():
        condition = mx.np.array([[1, 0, 1], [1, 0, 0]], of_condition)
        x, y = (mx.np.ones((rows, 3), dtype) for _ in range(2))
        x.attach_grad(), y.attach_grad()
        with mx.autograd.record():
            total = mx.np.where(condition, x, 7) + mx.np.where(condition, 7, y)
        total.backward()
        assert x.grad.tolist() == ([[2, 0, 1]] if rows == 1 else [[1, 0, 1], [1, 0, 0]])
        assert y.grad.tolist() == ([[0, 2, 1]] if rows == 1 else [[0, 1, 0], [0, 1, 1]])


@pytest.mark.parametrize(("dtype", "out"), [("float16", None), ("float32", "float64")])
def test_var_and_std_have_a_gradient(dtype, out):
    with mx.np_shape():
        x = mx.np.array([[1, 3], [1, 3]], dtype)
        x.attach_grad()
        with mx.autograd.record():
            y = x.var(dtype=out) + x.std(dtype=out)
        y.backward()
        assert y.item() == 2 and x.grad.tolist() == [[-0.75, 0.75]] * 2


def test_each_backward_pass_of_a_spatial_transformer_has_the_grid():
    """Stock's first one overwrites it. Each pixel goes to its mirror image."""
    x, dy = nd.ones((1, 1, 3, 5)), nd.arange(15).reshape(1, 1, 3, 5)
    x.attach_grad()
    kinds = {"transform_type": "affine", "sampler_type": "bilinear", "target_shape": (3, 5)}
    with mx.autograd.record():
        y = nd.SpatialTransformer(x, nd.array([[-1, 0, 0, 0, 1, 0]]), **kinds)
    for _ in range(2):
        y.backward(dy, retain_graph=True)
        np.testing.assert_array_equal(x.grad.asnumpy(), dy.asnumpy()[..., ::-1])
    with pytest.raises(mx.MXNetError, match="loc must have a row for each of 2 images, but has 1"):
        nd.SpatialTransformer(nd.ones((2, 1, 3, 5)), nd.ones((1, 6)), **kinds).wait_to_read()


def test_a_label_that_cannot_be_spelled_has_an_infinite_loss():
    x = nd.zeros((2, 2, 3))
    x.attach_grad()
    with mx.autograd.record():
        loss = nd.CTCLoss(x, array([[1, 1], [1, 2]]))
    loss.backward()
    np.testing.assert_allclose(loss.asnumpy(), [np.inf, np.log(9)], 1e-6)
    assert not x.grad[:, 0].asnumpy().any() and x.grad[:, 1].asnumpy().all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_softmax_output_takes_the_head_gradient_if_asked(dtype):
    x = nd.zeros((1, 2), dtype=dtype)
    x.attach_grad()
    with mx.autograd.record():
        y = nd.SoftmaxOutput(x, nd.zeros(1, dtype=dtype), out_grad=True)
    y.backward(array([[4, 6]], dtype=dtype))
    assert x.grad.asnumpy().tolist() == [[-2, 3]]


def test_a_quantized_layer_takes_new_weights():
    run_python("""
        import mxop; mxop.load()
        from mxnet.contrib.quantization import quantize_model
        rng = np.random.default_rng(0)
        x = mx.nd.array(rng.uniform(0, 1, (4, 16)))
        x[:, ::2] = 0  # without VNNI, stock's sum of two neighbouring terms can overflow 16 bits
        net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=8, no_bias=True, name="dense")
        graph = net.get_backend_symbol("MKLDNN_QUANTIZE")
        weight, module = mx.nd.array(rng.uniform(-1, 1, (8, 16))), None
        for scale in 1, -1, 3:
            symbol, weights, _ = quantize_model(
                graph, {"dense_weight": weight * scale}, {}, label_names=None, calib_mode="naive",
                calib_data=mx.io.NDArrayIter(x, batch_size=4), quantized_dtype="auto",
            )
            if not module:
                fused = symbol.get_backend_symbol("MKLDNN_QUANTIZE")
                module = mx.mod.Module(fused, label_names=None)
                module.bind([("data", x.shape)], for_training=False)
            module.set_params(weights, {})
            module.forward(mx.io.DataBatch([x]))
            expected = x.asnumpy() @ weight.asnumpy().T * scale
            np.testing.assert_allclose(module.get_outputs()[0].asnumpy(), expected, 0, 0.2)
        assert "it is quantized" in str(mxop.status())
    """)


def test_multivariate_normal_has_its_covariance(rng):
    covariance = [[1, 0.9], [0.9, 1]]
    with mx.np_shape():
        samples = mx.np.random.multivariate_normal(mx.np.zeros(2), mx.np.array(covariance), 20_000)
    np.testing.assert_allclose(np.cov(samples.asnumpy().T), covariance, atol=0.05)


def test_a_choice_without_replacement_has_any_order(rng):
    with mx.np_shape():
        for size in 5, 3, 2:
            drawn = np.array(
                [mx.np.random.choice(5, size, replace=False).tolist() for _ in range(500)]
            )
            assert all(len(set(row)) == size for row in drawn)
            assert all(np.bincount(column, minlength=5).min() > 60 for column in drawn.T)


def test_only_classes_that_can_occur_are_drawn(rng):
    probabilities = [0.3, 0.3, 0.3, 0]
    drawn, logs = nd.random.multinomial(array([probabilities] * 2), 500, get_prob=True)
    assert drawn.max().asscalar() == 2
    np.testing.assert_allclose(logs.asnumpy(), np.log(0.3), 1e-6)
    with mx.np_shape():
        assert mx.np.random.choice(4, 500, p=mx.np.array(probabilities)).asnumpy().max() == 2


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_parameter_that_allows_no_sample_gives_nan(bad):
    given, good = array([bad, 0.5]), array([0.5, 0.5])
    with mx.np_shape():
        for samples in [
            nd.random.gamma(given, good, 3),
            nd.random.gamma(array([-1, 1]), good, 3),
            nd.random.poisson(given, 3),
            nd.random.negative_binomial(given, good, 3),
            nd.random.generalized_negative_binomial(good, given, 3),
            mx.np.random.gamma(given.as_np_ndarray(), 1, (3, 2)).T,
        ]:
            assert np.isnan(samples.asnumpy()).tolist() == [[True] * 3, [False] * 3]


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("reshape", [mx.sym.flatten, lambda y: y.reshape((2, -1))])
def test_a_blocked_volume_is_reshaped_in_place(rng, reshape, trains):
    x = rng.normal(size=(2, 32, 2, 3, 4)).astype("float32")
    own = {"kernel": (1, 1, 1), "num_filter": 32, "no_bias": True}
    y = mx.sym.Convolution(mx.sym.var("x"), mx.sym.var("weight"), **own)
    arrays = {"x": nd.array(x), "weight": nd.eye(32).reshape(32, 32, 1, 1, 1)}
    gradients = {"x": nd.zeros(x.shape)} if trains else None
    executor = reshape(y).reshape((-1, 4)).sign().bind(mx.cpu(), arrays, gradients)
    assert (executor.forward(trains)[0].asnumpy() == np.sign(x).reshape(-1, 4)).all()


def test_numpys_pad_takes_its_value():
    with mx.np_shape():
        assert mx.np.pad(mx.np.ones((1, 1)), ((0, 0), (1, 2)), constant_values=3).tolist() == [
            [3, 1, 3, 3]
        ]


def backward(function, dy):
    x = ones((2, 3))
    x.attach_grad()
    with mx.autograd.record():
        y = function(x)
    return y.backward(dy) if isinstance(dy, nd.NDArray) else mx.autograd.grad([y], [x], dy)


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_head_gradient_may_have_more_rows_as_in_stock(is_listed):
    x, dy = ones((2, 3)), nd.arange(12).reshape(4, 3)
    x.attach_grad()
    with mx.autograd.record():
        y = x * x
    mx.autograd.backward([y], [dy]) if is_listed else y.backward(dy)
    assert x.grad.asnumpy().tolist() == [[0, 2, 4], [6, 8, 10]]


in_numpy_mode = mx.util.use_np_shape
IMAGE, WEIGHT = (1, 2, 3, 3), (2, 2, 1, 1)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: backward(lambda x: x * x, ones(2)), r"head gradient must have shape \(2, 3\)"),
        (lambda: backward(lambda x: x * x, ones((1, 3))), r"but has shape \(1, 3\)"),
        (lambda: backward(lambda x: x.tile(2), [ones((2, 3))]), r"must have shape \(2, 6\)"),
        (
            lambda: nd.Convolution(
                ones(IMAGE), ones(WEIGHT), None, (1, 1), num_filter=2, num_group=0
            ),
            "Convolution: num_group must be at least 1",
        ),
        (lambda: nd.sample_gamma(ones(1), array([])), "gamma: input 1 must not be empty"),
        (lambda: nd.sample_normal(array([]), array([])), "normal: input 0 must not be empty"),
        (lambda: nd.random.multinomial(array([])), "must not be empty"),
        (lambda: nd.random_pdf_normal(ones((1, 2)), array([]), array([])), "must not be empty"),
        (lambda: nd.random.gamma(np.inf), "alpha must be finite"),
        (lambda: nd.CTCLoss(ones((2, 1, 3)), array([[3, 1]])), "label must be from 0 to 2"),
        (
            lambda: nd.CTCLoss(ones((2, 1, 3)), ones((1, 1)), array([9]), use_data_lengths=True),
            "data_lengths must",
        ),
        (lambda: nd.contrib.index_copy(ones((2, 2)), array([2]), ones((1, 2))), "from 0 to 1"),
        (in_numpy_mode(lambda: mx.np.moveaxis(mx.np.ones((2, 3)), -3, 0)), "source -3 is out of"),
        (in_numpy_mode(lambda: mx.np.moveaxis(mx.np.ones(2), 0, -9)), "destination -9 is out of"),
        (in_numpy_mode(lambda: mx.np.random.choice(3, 5, replace=False)), "too few for 5"),
        (in_numpy_mode(lambda: mx.np.random.choice(3, 5, p=mx.np.ones(2))), "p must have 3"),
        (
            in_numpy_mode(
                lambda: nd.contrib.box_encode(
                    *map(ones, [(1, 2), (1, 2), (1, 2, 4), (1, 0, 4), 4, 4])
                )[0]
            ),
            "box_encode: input 3 must not be empty",
        ),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        call().wait_to_read()
    settle()
