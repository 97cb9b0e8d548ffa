"""Convolution and Deconvolution.

A spec gives `window`, and perhaps `step`, `margin` and `dilation`, each as one number for all axes.
`widths` has the input and the output channels of a group. An input width of 0 means all channels.
"""

from __future__ import annotations

import itertools
from typing import Any, Iterable, Iterator, Mapping

import numpy as np

from mxop._opinfo._case import Case
from mxop._opinfo._expected import Expected
from mxop._opinfo._record import (
    Arguments,
    Array,
    Inputs,
    Record,
    Results,
    Rng,
    Shape,
    Spec,
    Table,
    both_passes,
)


def convolve(x: Array, weight: Array, dy: Array, **given: Any) -> tuple[Array, Array, Array]:
    """y without a bias, dx and dweight, for the operator's own arguments."""
    sides, groups = x.ndim - 2, given.get("num_group", 1)
    strides, dilations = (given.get(name, (1,) * sides) for name in ("stride", "dilate"))
    pads = given.get("pad", (0,) * sides)
    padded = np.pad(x, [(0, 0), (0, 0), *zip(pads, pads)])
    y, dpadded, dweight = np.zeros_like(dy), np.zeros_like(padded), np.zeros_like(weight)

    def by_group(array: Array) -> Array:
        return array.reshape(len(x), groups, array.shape[1] // groups, np.prod(dy.shape[2:]))

    for tap in np.ndindex(*weight.shape[2:]):
        steps = zip(tap, dilations, strides, dy.shape[2:])
        window: Any = (..., *(slice(t * d, t * d + n * s, s) for t, d, s, n in steps))
        inputs, own = (
            by_group(padded[window]),
            weight[(..., *tap)].reshape(groups, -1, weight.shape[1]),
        )
        y += (own @ inputs).reshape(y.shape)
        dpadded[window] += (own.swapaxes(1, 2) @ by_group(dy)).reshape(padded[window].shape)
        dweight[(..., *tap)] = (
            (by_group(dy) @ inputs.swapaxes(2, 3)).sum(0).reshape(weight.shape[:2])
        )
    inside: Any = (..., *(slice(p, p + n) for p, n in zip(pads, x.shape[2:])))
    return y, dpadded[inside], dweight


class Convolution(Record):
    stock = "Convolution"
    counted = both_passes("Convolution")
    dtypes = ("float32",)
    learned = ("x", "weight", "bias")
    ranks = (3, 4)
    takes_any_data = False
    epsilons = 32  # as some hundred terms are added in a row, in float32
    family = "layers"

    def _arguments(self, shape: Shape, spec: Arguments) -> Arguments:
        sides, (inputs, outputs) = len(shape) - 2, spec["widths"]
        groups = shape[1] // inputs if inputs else 1
        window, dilation = spec["window"], spec.get("dilation", 1)
        sizes = {"kernel": window, "stride": spec.get("step", 1), "dilate": dilation}
        sizes["pad"] = spec.get("margin", window // 2 * dilation)
        sizes = {name: (size,) * sides for name, size in sizes.items()}
        return {**sizes, "num_group": groups, "num_filter": groups * outputs}

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        own = self._arguments(shape, arguments)
        arguments.clear()
        arguments.update(own)
        weight = rng.normal(size=(own["num_filter"], shape[1] // own["num_group"], *own["kernel"]))
        return {"weight": (weight, dtype), "bias": (rng.normal(size=len(weight)), dtype)}

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        own = self._arguments(shape, arguments)
        sizes = zip(shape[2:], own["kernel"], own["stride"], own["dilate"], own["pad"])
        image = ((n + 2 * p - (k - 1) * d - 1) // s + 1 for n, k, s, d, p in sizes)
        return (shape[0], own["num_filter"], *image), dtype

    def _squares_of(self, weight: Array) -> Array:
        return weight**2

    def _passes(self, x: Array, weight: Array, dy: Array, **given: Any) -> tuple[Array, ...]:
        return convolve(x, weight, dy, **given)

    def formula(self, x: Array, dy: Array, weight: Array, bias: Array, **given: Any) -> Results:
        """Roundings in a sum mostly cancel, so its scale is near the root of its terms' squares."""
        values = self._passes(x, weight, dy, **given)
        squares = self._passes(x**2, self._squares_of(weight), dy**2, **given)
        y, dx, dweight = (Expected(v, abs(v) + 2 * np.sqrt(s)) for v, s in zip(values, squares))
        bias, others = bias.reshape(-1, *[1] * (x.ndim - 2)), (0, *range(2, x.ndim))
        dbias = Expected(dy.sum(others), abs(dy).sum(others))
        y = Expected(y.value + bias, y.scale + abs(bias))
        return {"y": y, "dx": dx, "dweight": dweight, "dbias": dbias}

    def choices(self, shape: Shape) -> dict[str, Any]:
        return {"step": [1, 2, 3], "dilation": [1, 1, 2], "window": [1, 3, 3, 5]}

    def sweep(self) -> Iterable[Case]:
        for shape, arguments in self.threaded:
            yield self.row(shape, against_torch=False, **arguments)


class Narrow(Convolution):
    """Groups of few channels."""

    required: Table = (("window", 3), ("widths", (1, 1)))
    samples: Table = (((3, 4, 21), {}), ((2, 6, 7, 9), {"widths": (2, 3), "step": 2}))
    threaded: Table = (((3, 20, 41, 43), {}), ((2, 32, 28, 28), {"widths": (4, 4), "step": 2}))
    requested: Table = ({},)

    def serves(
        self, shapes: Mapping[str, Shape], dtype: str, requests: Mapping[str, str]
    ) -> tuple[bool, bool]:
        """Stock may keep a prediction whose taps are mostly padding, and one tap on large data."""
        (_, channels, *image), (_, inputs, *window) = shapes["x"], shapes["weight"]
        if max(window) == 1 and np.prod(shapes["x"]) > 2**13:
            return False, False
        return (channels > inputs and min(image) >= max(window),) * 2

    def usable(self, shape: Shape) -> Shape:
        """Large data with few channels may be stock's."""
        batch, _, *image = (extent or 1 for extent in shape)
        return (batch, max(shape[1], 5 if batch * np.prod(image) < 500 else 16), *image)

    def choices(self, shape: Shape) -> dict[str, Any]:
        inputs = [width for width in (1, 2, 3, 4) if shape[1] % width == 0]
        return {**super().choices(shape), "widths": list(itertools.product(inputs, [1, 2, 4]))}

    def cases(self) -> Iterator[Spec]:
        for window, step, width in itertools.product([3, 5], [1, 2], [5, 19]):
            yield self.spec((2, 32, 6, width), window=window, step=step)
        for step, width in itertools.product([1, 2], [3, 4]):
            yield self.spec((2, 19, 7, width), step=step, margin=1)
        yield self.spec((1, 9, 300, 70), window=4, step=3, margin=3, widths=(3, 2))
        yield self.spec((70, 2, 9, 8), window=2, dilation=3, margin=0)
        yield self.spec((2, 24, 1), window=1, step=2, widths=(4, 4))


class Winograd(Convolution):
    ranks = (4, 4)
    epsilons = 64  # at worst, in a corner. The tests bound the typical error by stock's
    required: Table = (("window", 3), ("widths", (0, 16)))
    samples: Table = (
        ((2, 16, 12, 11), {"widths": (0, 36)}),
        ((1, 13, 8, 9), {"widths": (0, 21), "margin": 0}),
    )
    threaded: Table = (
        ((3, 32, 30, 31), {"widths": (0, 48)}),
        ((2, 176, 12, 8), {"widths": (0, 144)}),
        ((3, 20, 17, 17), {"widths": (0, 27)}),
    )
    blocked: Table = ()
    checked_shape = (2, 16, 24, 24)
    checked_arguments = (("widths", (0, 32)),)

    def serves(
        self, shapes: Mapping[str, Shape], dtype: str, requests: Mapping[str, str]
    ) -> tuple[bool, bool]:
        """Stock's kernel is faster on small images with much padding."""
        image, (_, inputs, *window) = shapes["x"][2:], shapes["weight"]
        return (window == [3, 3] and inputs >= 12 and min(image) >= 8,) * 2

    def usable(self, shape: Shape) -> Shape:
        return (shape[0] % 3 + 1, shape[1] % 29 + 12, *(extent % 20 + 6 for extent in shape[2:]))

    def _squares_of(self, weight: Array) -> Array:
        """The transform mixes the weights of a pair of channels."""
        axes = tuple(range(2, weight.ndim))
        return np.broadcast_to((weight**2).mean(axes, keepdims=True), weight.shape)

    def choices(self, shape: Shape) -> dict[str, Any]:
        return {"margin": [0, 1], "widths": [(0, 12), (0, 16), (0, 21), (0, 32)]}

    def cases(self) -> Iterator[Spec]:
        for shape, arguments in self.threaded:
            yield self.spec(shape, **arguments)
            yield self.spec(shape, requests=dict.fromkeys(self.learned, "add"), **arguments)
        for margin, dilation in (0, 1), (4, 1), (2, 2), (0, 2), (5, 5):
            yield self.spec((2, 24, 17, 21), margin=margin, dilation=dilation)
        yield self.spec((2, 48, 12, 13), widths=(16, 24))
        yield self.spec((2, 36, 12, 13), widths=(12, 12))
        yield self.spec((7, 16, 110, 110))  # whose plain images are copied a few at a time


class General(Winograd):
    """Any window, by whichever kernel suits it."""

    ranks = (3, 5)
    required: Table = (("window", 4), ("step", 2), ("widths", (0, 20)))
    samples: Table = (
        ((2, 16, 9, 11), {}),
        ((1, 3, 4, 8, 9), {"window": 3}),
        ((2, 13, 30), {"widths": (0, 30), "step": 1}),
    )
    threaded: Table = (
        ((3, 64, 40, 38), {"widths": (0, 64), "margin": 1}),
        ((2, 32, 20, 21), {"widths": (0, 32), "window": 5, "step": 1}),
        ((1, 32, 5, 16, 15), {"widths": (0, 32), "window": 3, "step": 1}),
        ((2, 3, 70, 65), {"widths": (0, 32), "window": 7}),
        ((2, 24, 40, 41), {"widths": (0, 3), "window": 9, "step": 1}),
        ((4, 304, 9, 10), {"widths": (0, 80), "window": 1, "step": 1}),
    )

    def serves(
        self, shapes: Mapping[str, Shape], dtype: str, requests: Mapping[str, str]
    ) -> tuple[bool, bool]:
        """Stock's kernel may be faster where a few pixels share many weights, or sums are short."""
        (_, channels, *image), window = shapes["x"], shapes["weight"][-1]
        return (min(image) >= max(4, window + 2) and channels >= (3 if window > 1 else 16),) * 2

    def usable(self, shape: Shape) -> Shape:
        return (shape[0] % 3 + 1, shape[1] % 29 + 1, *(extent % 9 + 5 for extent in shape[2:]))

    def choices(self, shape: Shape) -> dict[str, Any]:
        windows = {"window": [1, 2, 3, 4, 5], "step": [1, 2, 3], "margin": [0, 1, 3]}
        return {**windows, "widths": [(0, 3), (0, 16), (0, 21), (0, 40)]}

    def cases(self) -> Iterator[Spec]:
        for shape, arguments in self.threaded:
            yield self.spec(shape, **arguments)
            yield self.spec(shape, requests=dict.fromkeys(self.learned, "add"), **arguments)
        for image, step in itertools.product([(37,), (9, 14), (4, 7, 5)], [2, 3]):
            yield self.spec((2, 24, *image), window=1, step=step, margin=0, widths=(0, 40))
        yield self.spec((2, 40, 11, 12), window=3, step=2, dilation=2)
        yield self.spec((2, 40, 11, 12), window=3, step=1, dilation=9)
        yield self.spec((2, 48, 12, 13), widths=(24, 20))


class Deconvolution(General):
    stock = "Deconvolution"
    counted = both_passes("Deconvolution")
    threaded: Table = (
        ((3, 64, 20, 19), {"widths": (0, 64), "margin": 1}),
        ((2, 32, 30, 31), {"widths": (0, 3), "margin": 1}),
        ((1, 32, 4, 8, 9), {"widths": (0, 16), "window": 3}),
    )

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        own = self._arguments(shape, arguments)
        arguments.clear()
        arguments.update(own, no_bias=False)
        weight = rng.normal(size=(shape[1], own["num_filter"] // own["num_group"], *own["kernel"]))
        return {"weight": (weight, dtype), "bias": (rng.normal(size=own["num_filter"]), dtype)}

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        own = self._arguments(shape, arguments)
        sizes = zip(shape[2:], own["kernel"], own["stride"], own["dilate"], own["pad"])
        image = ((n - 1) * s + (k - 1) * d + 1 - 2 * p for n, k, s, d, p in sizes)
        return (shape[0], own["num_filter"], *image), dtype

    def _passes(self, x: Array, weight: Array, dy: Array, **given: Any) -> tuple[Array, ...]:
        dx, y, dweight = convolve(dy, weight, x, **given)
        return y, dx, dweight

    def choices(self, shape: Shape) -> dict[str, Any]:
        return {**super().choices(shape), "margin": [0, 1]}


RECORDS = [
    Narrow("narrow_convolution"),
    Winograd("winograd_convolution"),
    General("convolution"),
    Deconvolution("deconvolution"),
]
