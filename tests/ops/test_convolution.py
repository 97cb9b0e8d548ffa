"""What convolution and pooling promise beyond their records: fast must not mean wrong."""

import json
import os
import pickle
import textwrap

import mxnet as mx
import numpy as np
import pytest

from mxop._opinfo.convolution.convolution import convolve

import image_calls
from operators import check, make_case, served
from support import blocked, from_mx, run_python


@pytest.mark.kernels
@pytest.mark.stock_kernels
def test_values_nan_and_layouts_are_stocks(tmp_path):
    count = int(os.environ.get("EXAMPLES", 300))
    run_python(
        f"import image_calls; image_calls.save_outcomes({count}, sys.argv[1])", tmp_path / "stock"
    )
    wrong = []
    with served() as counts:
        for seed, (description, of_stock) in enumerate(
            pickle.loads((tmp_path / "stock").read_bytes())
        ):
            for name, (values, is_blocked) in image_calls.outcome(seed)[1].items():
                expected, is_blocked_in_stock = of_stock[name]
                # Some of stock's kernels multiply the padding's zeros by an infinity.
                if not description.endswith(" "):
                    expected = np.where(np.isnan(expected) & np.isfinite(values), values, expected)
                # Next to a huge value, only the forward pass promises as many digits as elsewhere.
                sizes = np.where(np.isfinite(expected), abs(expected), 0)
                bound = np.where(sizes > 1e20, 1e32, 1e-3)
                bound = bound if name == "y" else np.full(sizes.shape, 1e-5 * max(sizes.max(), 10))
                if not np.allclose(values / bound, expected / bound, 1e-4, 1, equal_nan=True):
                    wrong.append(f"{name} of {description}")
                if is_blocked and not is_blocked_in_stock:
                    wrong.append(f"the layout of {name} of {description}")
    assert not wrong, "\n".join(wrong)
    assert counts["Convolution"] > count / 3 and counts["Deconvolution backward"] > count / 10
    assert counts["Pooling backward"] > count / 5


# The numbers of Algorithm, in convolution.h.
KERNELS = {"direct": "1", "small tiles": "4", "large tiles": "5", "thin": "7"}


def run_with_kernel(kernel, code, *arguments):
    """That kernel runs each pass that it can, and another of ours the rest."""
    code = "import mxop; mxop.load()\n" + textwrap.dedent(code)
    return run_python(code, *arguments, _MXOP_ALGORITHM=KERNELS[kernel])


@pytest.mark.kernels
@pytest.mark.parametrize("kernel", KERNELS)
def test_each_kernel_on_every_kind_of_window(kernel):
    code = f"""
        import convolution_kernels
        convolution_kernels.check_drawn({os.environ.get("EXAMPLES", 120)})
        convolution_kernels.check_embedded_words()
    """
    run_with_kernel(kernel, code)


@pytest.mark.kernels
def test_a_window_that_lies_mostly_in_the_padding():
    run_with_kernel("direct", "import convolution_kernels; convolution_kernels.check_tiny_maps()")


@pytest.mark.kernels
@pytest.mark.parametrize("outputs", [64, 61])
@pytest.mark.parametrize("no_data", [0, -9999, -1e7, 1e20, 3e36, np.nan, -np.inf])
def test_an_output_depends_only_on_its_own_window(rng, no_data, outputs):
    x = rng.normal(size=(2, 80, 19, 22))
    x[0, :, 3:11, 5:12] = x[1, 70, 9, 9] = no_data
    case = make_case("winograd_convolution", x, widths=(0, outputs))
    results = check(case, requests=dict.fromkeys(case.inputs, "null"), poisoned=True)
    y, expected = from_mx(results["y"]), case.expected()["y"].value
    np.testing.assert_array_equal(np.isfinite(y), np.isfinite(expected))
    if no_data == 0:
        assert (y[0, :, 4:10, 6:11] == from_mx(case.inputs["bias"])[:, None, None]).all()


@pytest.mark.kernels
@pytest.mark.parametrize("kernel", ["small tiles", "large tiles"])
def test_a_value_that_meets_only_zeros_changes_no_result(kernel):
    run_with_kernel(kernel, "import masked_values; masked_values.check_all()")


@pytest.mark.kernels
@pytest.mark.parametrize("operator", ["winograd_convolution", "narrow_convolution"])
@pytest.mark.parametrize("channels", [24, 32])
def test_blocked_arrays_stay_blocked(operator, channels):
    widths = {"widths": (0, channels)} if operator == "winograd_convolution" else {}
    case = make_case(operator, (2, channels, 11, 13), **widths)
    case.dy = blocked(case.dy)
    results = check(case)
    assert image_calls.is_blocked(results["y"]) and image_calls.is_blocked(results["dx"])


# A record, the data's shape, the outputs, the window and its stride.
LAYERS = [
    ("convolution", (4, 16, 32, 32), 16, 3, 1),
    ("convolution", (4, 64, 16, 16), 64, 3, 1),
    ("convolution", (2, 20, 17, 17), 27, 3, 1),
    ("convolution", (1, 256, 7, 7), 128, 3, 1),
    ("convolution", (4, 32, 32, 32), 64, 4, 2),
    ("convolution", (2, 48, 28, 28), 48, 3, 2),
    ("convolution", (2, 16, 24, 24), 32, 5, 1),
    ("convolution", (1, 32, 6, 14, 14), 32, 3, 1),
    ("convolution", (2, 3, 60, 60), 32, 7, 2),
    ("convolution", (2, 32, 30, 30), 3, 9, 1),
    ("convolution", (8, 512, 14, 14), 64, 1, 1),
    ("deconvolution", (4, 64, 16, 16), 32, 4, 2),
]
ROUNDING_ERRORS = f"""
    import json
    from operators import make_case, run
    for name, shape, outputs, window, step in {LAYERS}:
        case = make_case(name, shape, widths=(0, outputs), window=window, step=step)
        results, exact = run(case), case.expected()
        errors = (results[key].asnumpy() - exact[key].value for key in ("y", "dx", "dweight"))
        print(json.dumps([float(np.linalg.norm(error)) for error in errors]))
"""


@pytest.fixture(scope="module")
def errors_of_stock():
    return list(map(json.loads, run_python(ROUNDING_ERRORS).stdout.splitlines()))


@pytest.mark.parametrize("kernel", KERNELS)
def test_rounding_errors_are_within_three_times_stocks(kernel, errors_of_stock):
    code = ROUNDING_ERRORS + "\n    assert not mxop.status()['stock']"
    ours = list(map(json.loads, run_with_kernel(kernel, code).stdout.splitlines()))
    ratios = np.divide(ours, errors_of_stock)
    assert ratios.shape == (len(LAYERS), 3) and (ratios <= 3).all(), ratios.round(1)


@pytest.mark.parametrize("shape", [(2, 4, 5), (2, 4, 5, 3)])
def test_deconvolution_with_stride_and_dilation_in_float64(rng, shape):
    rank = len(shape) - 2
    own = {"kernel": 3, "stride": 2, "dilate": 2, "pad": 1}
    own = {**{name: (size,) * rank for name, size in own.items()}, "num_group": 2}
    x, weight, bias = (rng.normal(size=each) for each in (shape, (4, 3, *own["kernel"]), 6))
    arrays = [mx.nd.array(each, dtype="float64") for each in (x, weight, bias)]
    arrays[0].attach_grad(), arrays[1].attach_grad()
    with served() as counts, mx.autograd.record():
        y = mx.nd.Deconvolution(*arrays, num_filter=6, no_bias=False, **own)
        dy = rng.normal(size=y.shape)
        y.backward(mx.nd.array(dy, dtype="float64"))
    dx, expected, dweight = convolve(dy, weight, x, **own)
    expected += bias.reshape(-1, *[1] * rank)
    for result, exact in (y, expected), (arrays[0].grad, dx), (arrays[1].grad, dweight):
        np.testing.assert_allclose(result.asnumpy(), exact, atol=1e-13)
    assert counts["Deconvolution"] == 1


@pytest.mark.parametrize(
    ("shape", "window", "groups"),
    [((2, 96, 4, 5), 1, 1), ((1, 512, 36, 27), 3, 1), ((5, 288, 6, 6, 6), 3, 3)],
)
def test_a_deconvolution_to_one_channel_has_a_gradient(rng, shape, window, groups):
    kernel = (window,) * (len(shape) - 2)
    x, weight = rng.normal(size=shape), rng.normal(size=(shape[1], 1, *kernel))
    data = mx.nd.array(x)
    data.attach_grad()
    own = {"kernel": kernel, "stride": (1,) * len(kernel), "pad": (0,) * len(kernel)}
    own["num_group"] = groups
    with mx.autograd.record():
        y = mx.nd.Deconvolution(data, mx.nd.array(weight), num_filter=groups, **own)
    dy = rng.normal(size=y.shape)
    mx.nd.waitall()
    with served() as counts:
        y.backward(mx.nd.array(dy))
    np.testing.assert_allclose(data.grad.asnumpy(), convolve(dy, weight, x, **own)[0], atol=1e-5)
    assert counts["Deconvolution backward"] == 1


@pytest.mark.parametrize(("target", "pad"), [(18, 1), (17, 2), (20, 0)])
def test_a_target_shape_sets_the_padding(rng, target, pad):
    x, weight = rng.normal(size=(2, 16, 9, 9)), rng.normal(size=(16, 16, 4, 4))
    own = {"kernel": (4, 4), "stride": (2, 2), "num_filter": 16, "target_shape": (target,) * 2}
    with served() as counts, mx.autograd.train_mode():
        y = mx.nd.Deconvolution(mx.nd.array(x), mx.nd.array(weight), pad=(9, 9), **own)
    expected = convolve(np.zeros(y.shape), weight, x, stride=(2, 2), pad=(pad, pad))[1]
    np.testing.assert_allclose(y.asnumpy(), expected, atol=1e-4)
    assert counts["Deconvolution"] == 1


@pytest.mark.parametrize("hybridizes", [False, True])
@pytest.mark.parametrize(("window", "depth"), [(3, 6), (3, 3), (4, 4)])
def test_a_network_for_volumes_has_the_gradients_of_float64(rng, window, depth, hybridizes):
    """Stock cannot run it. By itself, its first layer's gradient is wrong at the lesser depths."""
    nn, eps = mx.gluon.nn, 1e-5
    first, second = (
        nn.Conv3D(16, window, 2, 1, use_bias=False),
        nn.Conv3D(16, (3, 1, 1), 1, (1, 0, 0)),
    )
    net = nn.HybridSequential()
    net.add(
        first, nn.BatchNorm(epsilon=eps), nn.Activation("relu"), second, nn.AvgPool3D((1, 2, 2))
    )
    net.initialize(mx.init.Normal(0.2))
    net.hybridize(hybridizes)
    x = rng.normal(size=(3, 16, depth, 8, 8))
    with served() as counts, mx.autograd.record():
        y = net(mx.nd.array(x))
        dy = rng.normal(size=y.shape)
        y.backward(mx.nd.array(dy))
    assert counts["Convolution backward"] == 2 and counts["Pooling backward"] == 1
    weights = [from_mx(layer.weight.data()).astype(float) for layer in (first, second)]
    head = dy.repeat(2, 3).repeat(2, 4) / 4
    strided, axes = {"stride": (2, 2, 2), "pad": (1, 1, 1)}, (0, 2, 3, 4)

    def mean(array):
        return array.mean(axes, keepdims=True)

    sums = convolve(x, weights[0], head, **strided)[0]
    spread = np.sqrt(mean((sums - mean(sums)) ** 2) + eps)
    normal = (sums - mean(sums)) / spread
    _, dactive, dsecond = convolve(np.maximum(normal, 0), weights[1], head, pad=(1, 0, 0))
    dnormal = dactive * (normal > 0)
    dsums = (dnormal - mean(dnormal) - normal * mean(dnormal * normal)) / spread
    for layer, exact in (first, convolve(x, weights[0], dsums, **strided)[2]), (second, dsecond):
        np.testing.assert_allclose(
            from_mx(layer.weight.grad()), exact, atol=1e-5 * abs(exact).max()
        )


def test_a_maximum_that_stock_found_has_stocks_gradient():
    run_python("""
        import mxop
        x = mx.nd.array([[[1, 4, 3, 2]]])
        x.attach_grad()
        with mx.autograd.record():
            y = mx.nd.Pooling(x, kernel=2, stride=2)
        mxop.load()
        y.backward()
        assert x.grad.asnumpy().tolist() == [[[0, 1, 1, 0]]]
    """)


def test_a_small_network_learns_real_digits_as_well_as_in_stock():
    code = """
        import mxop
        from mxnet.gluon import nn
        from sklearn.datasets import load_digits
        mxop.load()
        mx.random.seed(0), np.random.seed(0)
        digits = load_digits()
        x, labels = mx.nd.array(digits.images[:, None] / 16), mx.nd.array(digits.target)
        net = nn.HybridSequential()
        net.add(*(nn.Conv2D(32, 3, padding=1, activation="relu") for _ in range(2)))
        net.add(nn.Conv2D(32, 3, padding=1, groups=16), nn.MaxPool2D(), nn.Dense(10))
        net.initialize(mx.init.Xavier())
        net.hybridize()
        trainer = mx.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.005})
        for start in [*range(0, 1400, 50)] * 6:
            with mx.autograd.record():
                batch = slice(start, start + 50)
                loss = mx.gluon.loss.SoftmaxCELoss()(net(x[batch]), labels[batch])
            loss.backward()
            trainer.step(50)
        print((net(x[1400:]).argmax(1) == labels[1400:]).mean().asscalar())
        print(mxop.status()["ran"].get("Convolution backward", 0))
    """
    stock, ours = (run_python(code, MXOP_REPLACE=each).stdout.split() for each in ("none", "all"))
    assert float(stock[0]) > 0.88 and float(ours[0]) == pytest.approx(float(stock[0]), abs=0.02)
    assert stock[1] == "0" and int(ours[1]) >= 2 * 28 * 6  # the first layer may be stock's
