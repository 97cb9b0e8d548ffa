"""Operators on one picture, with its channels last.

Here the random ones have no choice. Their draws, and bytes, are compared with stock's in a test.
"""

from __future__ import annotations

import colorsys
from typing import Any, Callable, Sequence

import numpy as np

from mxop._opinfo._expected import Expected
from mxop._opinfo._record import Arguments, Array, Results, Shape, Table, both_passes
from mxop._opinfo._thin import Forms, Thin

GREY = np.array([0.299, 0.587, 0.114], np.float32).astype(float)
COMPONENTS = [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]
LIGHTS = np.multiply(COMPONENTS, [55.46, 4.794, 1.148])


class Picture(Thin):
    """`change` does the same in numpy, and `back` gives the gradient from dy."""

    dtypes: Sequence[str] = ("float16", "float32")
    ranks = (3, 3)
    samples: Table = (((4, 21, 3), {}),)
    threaded: Table = (((170, 201, 3), {}),)
    shapes: Table = ((1, 1, 3), (170, 201, 3), (5, 7, 1), (6, 8, 3))
    blocked: Table = ()
    checked_shape = (16, 16, 3)
    timed_shape = (375, 500, 3)

    def __init__(
        self,
        name: str,
        change: Callable[..., Array],
        back: Callable[..., Array] | None,
        forms: Forms = lambda _: [{}],
        **fields: Any,
    ) -> None:
        super().__init__(name, both_passes(name)[1] if back else None, forms)
        self.change, self.back, self.learned = change, back, ("x",) if back else ()
        vars(self).update(fields)

    def usable(self, shape: Shape) -> Shape:
        return (*super().usable(shape[:2]), 1 if shape[2] == 1 else 3)

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        return self.change(np.ones(shape), **self.own_arguments(shape, arguments)).shape, dtype

    def formula(self, x: Array, dy: Array, **arguments: Any) -> Results:
        y = self.change(x, **arguments)
        results = {"y": Expected(y, abs(x).max() + abs(y).max())}
        if self.back:
            results["dx"] = Expected(self.back(dy, size=x.shape, **arguments), abs(dy).max())
        return results


class Augmentation(Picture):
    agrees_with_stock = False


class Symmetric(Augmentation):
    needs_its_domain = True

    def in_domain(self, x: Array) -> Array:
        return (x + x[::-1]) / 4 + (x + x[::-1])[:, ::-1] / 4


class Resize(Picture):
    dtypes = ("float32",)


def _grey(x: Array) -> Array:
    return x @ GREY[:, None] if x.shape[2] == 3 else x


def _spread(dy: Array) -> Array:
    """The transpose of _grey."""
    return dy.sum(2, keepdims=True) * (GREY if dy.shape[2] == 3 else 1)


def _factors(*factors: float) -> Forms:
    return lambda _: [{"min_factor": each, "max_factor": each} for each in factors]


def _mixed(other: Callable[[Array], Array]) -> Callable[..., Array]:
    return lambda x, min_factor, **_: min_factor * x + (1 - min_factor) * other(x)


def _hue(x: Array, min_factor: float, **_: Any) -> Array:
    if x.shape[2] == 1:
        return x
    least = x.min() - 1  # colorsys takes no negative values, and a shift of all three is no change
    turned = (colorsys.rgb_to_hsv(*pixel) for pixel in (x - least).reshape(-1, 3).tolist())
    pixels = [colorsys.hsv_to_rgb((hue + min_factor) % 1, *rest) for hue, *rest in turned]
    return np.reshape(pixels, x.shape) + least


def _light(x: Array, alpha: Any = (0, 0, 0), **_: Any) -> Array:
    return x + LIGHTS @ alpha if x.shape[2] == 3 else x


def _same(x: Array, **_: Any) -> Array:
    return x


def _flip(axis: int) -> Callable[..., Array]:
    return lambda x, **_: np.flip(x, axis)


def _crop(picture: Array, x: int, y: int, width: int, height: int) -> Array:
    return picture[y : y + height, x : x + width]


class Crop(Picture):
    """Its argument `x` is not its input."""

    def expected(
        self, inputs: Any, dy: Array, train: bool, arguments: Any, y_dtype: str
    ) -> Results:
        dx = np.zeros_like(inputs["x"])
        _crop(dx, **arguments)[...] = dy
        return {"y": Expected(_crop(inputs["x"], **arguments), 0), "dx": Expected(dx, 0)}


def _crops(shape: Shape) -> list[Arguments]:
    height, width, _ = shape
    return [
        {"x": width // 3, "y": height // 2, "width": (width + 1) // 2, "height": (height + 3) // 4}
    ]


def _resize(x: Array, w: int = 0, h: int = 0, size: Any = None) -> Array:
    def weights(inputs: int, outputs: int) -> Array:
        places = ((np.arange(outputs) + 0.5) * inputs / outputs - 0.5).astype(np.float32)
        return (1 - abs(places.clip(0, inputs - 1)[:, None] - np.arange(inputs))).clip(0)

    w, h = size or (w, h)
    rows = np.tensordot(weights(x.shape[0], h), x, 1)
    return weights(x.shape[1], w) @ rows


def _sizes(shape: Shape) -> list[Shape]:
    return [(shape[1] + 3, 2 * shape[0] + 1), ((shape[1] + 2) // 3, shape[0] + 1)]


RECORDS = [
    Augmentation("_image_flip_left_right", _flip(1), _flip(1)),
    Augmentation("_image_flip_top_bottom", _flip(0), _flip(0)),
    Symmetric("_image_random_flip_left_right", _same, None),
    Symmetric("_image_random_flip_top_bottom", _same, None),
    Augmentation(
        "_image_random_brightness", _mixed(np.zeros_like), _mixed(np.zeros_like), _factors(1.5)
    ),
    Augmentation(
        "_image_random_contrast",
        _mixed(lambda x: _grey(x).mean()),
        _mixed(lambda dy: _spread(dy).mean((0, 1))),
        _factors(0.25, 1.5),
    ),
    Augmentation("_image_random_saturation", _mixed(_grey), _mixed(_spread), _factors(0.25, 1.5)),
    Augmentation("_image_random_hue", _hue, None, _factors(0.125, 1.75), epsilons=32),
    Augmentation(
        "_image_random_color_jitter",
        _same,
        _same,
        lambda _: [dict.fromkeys(["brightness", "contrast", "saturation", "hue"], 0)],
    ),
    Augmentation("_image_adjust_lighting", _light, _same, lambda _: [{"alpha": (0.5, -1, 2)}]),
    Augmentation("_image_random_lighting", _light, _same, lambda _: [{"alpha_std": 0}]),
    Crop("_image_crop", _crop, _same, _crops, counted=("_image_crop", "_backward_image_crop")),
    Resize("_image_resize", _resize, None, lambda shape: [{"size": n} for n in _sizes(shape)]),
    Resize(
        "_cvimresize", _resize, None, lambda shape: [{"w": w, "h": h} for w, h in _sizes(shape)]
    ),
]
