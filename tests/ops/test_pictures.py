"""Flips, changes of colour, resizing and decoding, beyond their records."""

import itertools

import mxnet as mx
import numpy as np
import pytest
from beside_stock import settle

from operators import served
from support import run_python, to_mx

image = mx.nd.image
BYTES_AND_FLOATS = pytest.mark.parametrize("dtype", ["uint8", "float32"])


def seeded_pictures():
    """Those that stock gets right: flips of even sizes, and no change of saturation."""
    rng = np.random.default_rng(0)
    for shape, dtype in itertools.product(
        [(8, 6, 3), (200, 176, 3), (30, 4, 1)], ["uint8", "float32"]
    ):
        x, has_colour = (
            mx.nd.array(rng.uniform(0, 256, shape).astype(dtype), dtype=dtype),
            shape[2] == 3,
        )
        if dtype == "float32":
            x /= 3  # stock's hue loses digits where a pixel's lightness comes near 255
        mx.random.seed(shape[0])
        for _ in range(6):
            yield "flips", image.random_flip_top_bottom(image.random_flip_left_right(x))
            yield "brightness", image.random_brightness(x, 0.5, 1.5)
            yield "contrast", image.random_contrast(x, 0.5, 1.5)
            yield "jitter", image.random_color_jitter(x, 0.4, 0.4, 0, 0.3 * has_colour)
            image.random_color_jitter(x, 0.4, 0.4, 0.4, 0.1)
            if has_colour:
                yield "hue", image.random_hue(x, 0.7, 1.3)
                yield "lighting", image.random_lighting(x, 0.1)
    for _ in range(150):
        shape = (
            *[2] * rng.integers(2),
            *rng.integers(1, rng.choice([6, 60, 300]), 2),
            rng.integers(1, 5),
        )
        size = tuple(rng.integers(1, rng.choice([6, 60, 300]), 2).tolist())
        for dtype in "uint8", "float32":
            x = mx.nd.array(rng.uniform(0, 256, shape).astype(dtype), dtype=dtype)
            yield (shape, size), image.resize(x, size)
            yield (
                (shape, "halved"),
                image.resize(x.repeat(2, -2).repeat(2, -3).flip(len(shape) - 2), x.shape[-2:-4:-1]),
            )


@pytest.mark.kernels
def test_seeded_draws_and_bytes_are_stocks():
    run_python("""
        import beside_stock, mxop
        from ops.test_pictures import seeded_pictures
        for label, stock, ours in beside_stock.before_and_after(seeded_pictures):
            tolerance = 0 if stock.dtype == "uint8" else 0.02
            np.testing.assert_allclose(ours, stock, 0, tolerance, err_msg=label)
        assert {"_image_resize", "_image_random_color_jitter"} <= mxop.status()["ran"].keys()
    """)


@pytest.mark.kernels
@BYTES_AND_FLOATS
def test_a_flip_keeps_the_middle(rng, dtype):
    for width in range(1, 40):
        values = rng.integers(0, 256, (3, width, 3))
        assert (image.flip_left_right(to_mx(values, dtype)).asnumpy() == values[:, ::-1]).all()
        assert (image.flip_top_bottom(to_mx(values, dtype)).asnumpy() == values[::-1]).all()


@BYTES_AND_FLOATS
def test_changes_that_leave_a_picture_as_it_is(rng, dtype):
    greys, colours = np.arange(256).repeat(3).reshape(16, 16, 3), rng.integers(0, 256, (9, 9, 3))
    colours[0, 0] = 200, 50, 50
    for values, change in [
        (greys, lambda x: image.random_saturation(x, 0.5, 0.5)),
        (colours, lambda x: image.random_saturation(x, 1, 1)),
        (colours, lambda x: image.random_color_jitter(x, 0, 0, 0, 1e-8)),
        (colours, lambda x: image.random_color_jitter(x, 0, 0, 0, 0)),
        (colours[..., :1], lambda x: image.random_hue(x, 0.3, 0.3)),
        (colours[..., :1], lambda x: image.random_lighting(x, 1)),
    ] * 4:
        np.testing.assert_array_equal(change(to_mx(values, dtype)).asnumpy(), values)


def test_the_contrast_of_a_large_even_picture():
    """Stock's one sum in float32 drifts by several levels."""
    y = image.random_contrast(mx.nd.full((1000, 1000, 3), 200, dtype="uint8"), 0, 0).asnumpy()
    assert 199 <= y.min() <= y.max() <= 200


@pytest.mark.parametrize("hybridizes", [False, True])
def test_the_gradient_follows_the_draws(rng, hybridizes):
    transforms = mx.gluon.data.vision.transforms
    net = mx.gluon.nn.HybridSequential()
    net.add(transforms.RandomFlipLeftRight(), transforms.RandomFlipTopBottom())
    net.add(transforms.RandomColorJitter(0.4, 0.4, 0.4, 0.4), transforms.RandomLighting(0.1))
    net.hybridize(hybridizes)
    x, dy, step = (to_mx(rng.uniform(0, size, (5, 7, 3)), "float64") for size in (255, 1, 1e-6))
    x.attach_grad()
    for seed in range(8):

        def loss(x, seed=seed):
            mx.random.seed(seed)
            return (net(x) * dy).sum()

        with mx.autograd.record():
            total = loss(x)
        total.backward()
        change = (loss(x + step) - loss(x - step)).asscalar() / 2
        assert (x.grad * step).sum().asscalar() == pytest.approx(change, rel=1e-5)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: image.resize(x[None], 2, interp=10), "interp must be from 0 to 5, but is 10"),
        (lambda x: mx.image.imresize(x, 2, 2, -1), "interp must be from 0 to 5"),
        (lambda x: image.resize(x[None].astype("int32"), 2), "data must be uint8, .* is int32"),
        (lambda x: image.resize(x[None].tile(2), 3, interp=3), "interp 3 takes up to 4 channels"),
        (lambda x: image.crop(x, -1, 0, 2, 2), "x and y must not be negative"),
        (lambda x: image.adjust_lighting(x, (1, 2)), "alpha must have three numbers"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        call(mx.nd.ones((4, 4, 3))).wait_to_read()
    settle()


def test_pictures_are_decoded_beside_other_operators(rng, tmp_path):
    cv2 = pytest.importorskip("cv2")
    pictures = [rng.integers(0, 256, (30 + k, 41, 3), np.uint8) for k in range(20)]
    files = [cv2.imencode(".png", picture)[1].tobytes() for picture in pictures]
    (tmp_path / "0.png").write_bytes(files[0])
    with served() as counts:
        decoded = [mx.image.imread(str(tmp_path / "0.png")), *map(mx.image.imdecode, files[1:])]
        flipped = [each.flip(2) for each in decoded]
        assert all((each.asnumpy() == picture).all() for each, picture in zip(flipped, pictures))
    assert counts["imdecode"] == 20
    with pytest.raises(mx.MXNetError, match="Decoding failed"):
        mx.image.imdecode(b"no picture").wait_to_read()
    settle()
