"""What convolution and pooling promise beyond their records: fast must not mean wrong."""

import os
import pickle

import mxnet as mx
import numpy as np
import pytest

from mxop._opinfo.convolution.convolution import convolve

import image_calls
from operators import check, make_case, run, served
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
                # Next to a huge value, only the forward pass promises as many digits as elsewhere.
                sizes = np.where(np.isfinite(expected), abs(expected), 0)
                bound = np.where(sizes > 1e20, 1e32, 1e-3)
                bound = bound if name == "y" else np.full(sizes.shape, 1e-5 * max(sizes.max(), 10))
                if not np.allclose(values / bound, expected / bound, 1e-4, 1, equal_nan=True):
                    wrong.append(f"{name} of {description}")
                if is_blocked and not is_blocked_in_stock:
                    wrong.append(f"the layout of {name} of {description}")
    assert not wrong, "\n".join(wrong)
    assert counts["Convolution"] > count / 2 and counts["Pooling backward"] > count / 5


@pytest.mark.kernels
@pytest.mark.parametrize("outputs", [16, 13])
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


def masked_region(x, weight, dy, value):
    x[..., 5:], dy[..., 4:] = value, 0
    return ["dx", "dweight"]


def masked_pixel_of_one_channel(x, weight, dy, value):
    x[1, 3, 2, 2], dy[1, :, 1:4, 1:4] = value, 0
    return ["dweight"]


def gradient_over_zeros(x, weight, dy, value):
    dy[1, 5, 2, 2], x[1, :, 1:4, 1:4] = value, 0
    return ["dx", "dweight"]


def masked_taps(x, weight, dy, value):
    """As in PixelCNN. The last row meets only zeros."""
    weight[:, :, 1:] = 0
    x[:, :, -1] = value
    return ["y"]


def masked_taps_of_a_gradient(x, weight, dy, value):
    weight[:, :, 1:] = 0
    dy[:, :, 0] = value
    return ["dx"]


def unused_channel_that_hides_another(x, weight, dy, value):
    x[:, 0], weight[:, 0], x[0, 1, 3, 3] = value, 0, value
    return ["y"]


def weights_that_meet_only_zeros(x, weight, dy, value):
    x[:, 2, 1:], weight[:, 2, 2] = 0, value
    return ["y"]


@pytest.mark.kernels
@pytest.mark.parametrize("value", [-9999, -1e7, 1e20])
@pytest.mark.parametrize("shape", [(2, 32, 16, 20), (2, 13, 8, 9)])
@pytest.mark.parametrize(
    "spoil",
    [
        masked_region,
        masked_pixel_of_one_channel,
        gradient_over_zeros,
        masked_taps,
        masked_taps_of_a_gradient,
        unused_channel_that_hides_another,
        weights_that_meet_only_zeros,
    ],
)
def test_a_value_that_meets_only_zeros_changes_no_result(rng, spoil, shape, value):
    """Each such result is held to the size of its own terms, so one without any is zero."""
    x, dy = rng.normal(size=(2, *shape)).astype("float32")
    weight = rng.normal(size=(shape[1], shape[1], 3, 3)).astype("float32")
    tame = [each.astype(float) for each in (x, weight, dy)]
    spoil(*tame, 1)
    names = spoil(x, weight, dy, value)
    arrays = [mx.nd.array(each) for each in (x, weight)]
    for array in arrays:
        array.attach_grad()
    with served() as counts, mx.autograd.record():
        y = mx.nd.Convolution(*arrays, kernel=(3, 3), pad=(1, 1), num_filter=shape[1], no_bias=True)
        y.backward(mx.nd.array(dy))
    assert counts["Convolution"] == counts["Convolution backward"] == 1
    given = [each.astype(float) for each in (x, weight, dy)]
    exact, sizes = convolve(*given, pad=(1, 1)), convolve(*map(abs, given), pad=(1, 1))
    results = {"y": y, "dx": arrays[0].grad, "dweight": arrays[1].grad}
    without_value = convolve(*tame, pad=(1, 1))
    for (name, result), expected, size, other in zip(results.items(), exact, sizes, without_value):
        is_wrong = (abs(from_mx(result) - expected) > 2e-6 * size) & (expected == other)
        assert name not in names or not is_wrong.any(), name


@pytest.mark.kernels
@pytest.mark.parametrize("operator", ["winograd_convolution", "narrow_convolution"])
@pytest.mark.parametrize("channels", [24, 32])
def test_blocked_arrays_stay_blocked(operator, channels):
    widths = {"widths": (0, channels)} if operator == "winograd_convolution" else {}
    case = make_case(operator, (2, channels, 11, 13), **widths)
    case.dy = blocked(case.dy)
    results = check(case)
    assert image_calls.is_blocked(results["y"]) and image_calls.is_blocked(results["dx"])


SHAPES = [
    ((4, 16, 32, 32), 16),
    ((4, 64, 16, 16), 64),
    ((2, 20, 17, 17), 27),
    ((1, 256, 7, 7), 128),
]


def test_rounding_errors_are_within_three_times_stocks(tmp_path):
    code = f"""
        import pickle
        from operators import make_case, run
        cases = (make_case("winograd_convolution", shape, widths=(0, n)) for shape, n in {SHAPES})
        results = [{{name: a.asnumpy() for name, a in run(case).items()}} for case in cases]
        pickle.dump(results, open(sys.argv[1], "wb"))
    """
    run_python(code, tmp_path / "stock")
    for (shape, outputs), of_stock in zip(SHAPES, pickle.loads((tmp_path / "stock").read_bytes())):
        case = make_case("winograd_convolution", shape, widths=(0, outputs))
        x, weight, bias = map(from_mx, case.inputs.values())
        y, dx, dweight = convolve(x, weight, from_mx(case.dy), **case.arguments)
        with case.assert_served({"x": "write"}):
            ours = run(case)
        for name, exact in {"y": y + bias[:, None, None], "dx": dx, "dweight": dweight}.items():
            error = np.linalg.norm(from_mx(ours[name]) - exact)
            assert error <= 3 * np.linalg.norm(of_stock[name] - exact), (shape, name)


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
        net.add(*(nn.Conv2D(16, 3, padding=1, activation="relu") for _ in range(2)))
        net.add(nn.Conv2D(16, 3, padding=1, groups=8), nn.MaxPool2D(), nn.Dense(10))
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
    assert (stock[1], ours[1]) == ("0", str(2 * 28 * 6))
