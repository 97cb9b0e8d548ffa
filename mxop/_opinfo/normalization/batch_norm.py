from __future__ import annotations

import itertools
import math
from typing import Any, Iterable, Iterator

import numpy as np

from mxop._opinfo._accuracy import (
    FLOATS,
    GPU_FLOATS,
    LARGEST,
    SMALLEST,
    compute_dtype,
    least_normal,
)
from mxop._opinfo._case import Case
from mxop._opinfo._data import (
    AXIS_SPELLINGS,
    EPS_CHOICES,
    EPS_SPELLINGS,
    HUGE_ROWS_NORMALIZED,
    UNCLEAR_EPS,
    extreme_gradients,
    flag_spellings,
    launch_shapes_by_axis,
    normal,
    outlier_at_each_position,
    scaled_at,
)
from mxop._opinfo._expected import Expected, exact, parameter_gradients
from mxop._opinfo._record import (
    Arguments,
    Array,
    Forward,
    Inputs,
    Record,
    Results,
    Rng,
    Shape,
    Spec,
    Table,
    both_passes,
)

PARAMETER_LOWS = {"gamma": -2, "beta": -2, "moving_mean": -2, "moving_var": 0.5}

SMALL_SHAPES = [
    (5,),
    (4, 2),
    (4, 3, 4),
    (4, 6, 4, 5),
    (4, 5, 6, 4, 5),
    (2, 3, 2, 3, 2, 3, 2),
]

# Between them, these take every branch of the CPU's work plan.
LARGE_SHAPES = [
    ((1, 3), 1),
    ((40, 1), 1),
    ((3, 3, 200, 201), 1),
    ((9, 70, 300), 1),
    ((3, 2500, 7), 1),
    ((70, 300, 7), 1),
    ((700, 5, 50), 1),
    ((50_001, 3), -1),
    ((9001, 8), -1),
    ((9001, 16), -1),
    ((3001, 24), -1),
    ((2100, 100), -1),
    ((300, 700), -1),
    ((33, 2049), -1),
    ((1500, 1100), -1),
]

ARGUMENTS: list[Arguments] = [
    {"eps": 0},
    {"eps": 0.5},
    {"momentum": 0},
    {"momentum": 0.3},
    {"momentum": 1},
    {"fix_gamma": True},
    {"use_global_stats": True},
    {"use_global_stats": True, "fix_gamma": True},
    {"output_mean_var": True},
    {"cudnn_off": True},
]


class BatchNorm(Record):
    stock = "BatchNorm"
    counted = both_passes("BatchNorm")
    has_explicit_name = on_gpus = True
    checked_arguments = (("eps", 1e-5),)
    detail = "axis {axis}"
    timed_arguments: Table = (("axis", 1), ("fix_gamma", False), ("eps", 1e-5))
    learned = ("x", "gamma", "beta")
    outputs: Table = ("y", "mean", "invstd")
    has_modes = True
    samples: Table = (((3, 4, 21), {}), ((300, 3), {}))
    requested: Table = ({}, {"axis": -1}, {"fix_gamma": True}, {"use_global_stats": True})
    threaded: Table = tuple(
        (shape, {}) for shape in [(5, 3, 30_001), (100_001, 3), (300, 50, 21), (900, 36, 56)]
    )
    streamed: Table = (((1_000_003, 3), "float32", {}),)
    lean: Table = ({"axis": 1}, {"axis": 3})
    blocked: Table = ({}, {"train": False})
    spellings: Table = (
        EPS_SPELLINGS,
        AXIS_SPELLINGS,
        ("momentum", 0.25, [".25", "2.5e-1", np.float32(0.25)]),
        *flag_spellings("fix_gamma", "use_global_stats", "output_mean_var"),
    )
    unclear: Table = (
        *UNCLEAR_EPS,
        *(("axis", text, "expect int") for text in (1.5, "1L", (1, 2), 2**40)),
        ("fix_gamma", 2, "expect boolean"),
        ("use_global_stats", "no", "expect boolean"),
    )
    bad_calls: Table = (
        ({}, {"axis": 4}, "axis 4 is out of range"),
        ({}, {"axis": -5}, "axis -5 is out of range"),
        ({}, {"eps": -1e-3}, "eps must not be negative"),
        ({}, {"momentum": np.inf}, "momentum"),
        ({}, {"fix_gamma": "perhaps"}, "fix_gamma"),
        ({"x": ((2, 3), "uint8")}, {}, "data must have a floating.*uint8"),
        ({"gamma": ((2,), "float32")}, {}, r"gamma must have shape \[3\].*\[2\]"),
        ({"moving_var": ((3, 2), "float32")}, {}, "moving_var must have shape"),
        ({"beta": ((3,), "float16")}, {}, "beta must have dtype float32.*float16"),
        ({"x": ((2, 3), "float64")}, {}, "gamma must have dtype float64"),
    )

    def formula(
        self,
        x: Array,
        dy: Array,
        gamma: Array,
        beta: Array,
        moving_mean: Array,
        moving_var: Array,
        train: bool = True,
        axis: int = 1,
        eps: float = 1e-3,
        momentum: float = 0.9,
        fix_gamma: bool = True,
        use_global_stats: bool = False,
        unbiased: bool = False,
    ) -> Results:
        x, dy = np.moveaxis(x, axis, 0), np.moveaxis(dy, axis, 0)
        shape = x.shape
        count = math.prod(shape[1:])
        x, dy = x.reshape(shape[0], count), dy.reshape(shape[0], count)
        frozen = use_global_stats or not train or count == 0
        corrects = unbiased and count > 1
        if fix_gamma:
            gamma = np.ones_like(gamma)
        mean = moving_mean if frozen else x.mean(1)
        centered = x - mean[:, None]
        if not frozen:
            centered -= centered.mean(1, keepdims=True)  # what rounding the mean left over
        var = moving_var if frozen else (centered**2).mean(1)
        invstd = np.where(
            var + eps == 0, 0, 1 / np.sqrt(var + eps)
        )  # so a constant channel is beta
        unit = centered * invstd[:, None]
        spread = np.zeros_like(var) if frozen else np.sqrt(var)
        unit_scale = abs(unit) + (spread * invstd)[:, None]

        dgamma, dbeta = parameter_gradients(dy, unit, unit_scale, 1)
        dx, dx_scale = dy, abs(dy)
        if not frozen:
            dx = dx - (dbeta.value[:, None] + unit * dgamma.value[:, None]) / count
            dx_scale = (
                dx_scale + (dbeta.scale[:, None] + unit_scale * dgamma.scale[:, None]) / count
            )
        gain = (gamma * invstd)[:, None]

        def restore(*flat: Any) -> Array:
            return Expected(*(np.moveaxis(part.reshape(shape), 0, axis) for part in flat))

        def moved(moving: Array, batch: Array) -> Array:
            """A term with no weight is left out, even if it is not finite."""
            keep = 1 if frozen else momentum
            return sum(
                part * weight for part, weight in [(moving, keep), (batch, 1 - keep)] if weight
            )

        return {
            "y": restore(
                unit * gamma[:, None] + beta[:, None],
                unit_scale * abs(gamma)[:, None] + abs(beta)[:, None],
            ),
            "mean": Expected(mean, abs(mean) + spread),
            "invstd": exact(invstd),
            "dx": restore(dx * gain, dx_scale * abs(gain)),
            "dgamma": exact(np.zeros_like(gamma)) if fix_gamma else dgamma,
            "dbeta": dbeta,
            "moving_mean": Expected(
                moved(moving_mean, mean), moved(abs(moving_mean), abs(mean) + spread)
            ),
            "moving_var": exact(moved(moving_var, var * count / (count - 1) if corrects else var)),
        }

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        channels = self.parameter_length(shape, arguments)
        arguments.setdefault("fix_gamma", False)
        return {
            name: (arguments.pop(name, rng.uniform(low, 2, channels)), compute_dtype(dtype))
            for name, low in PARAMETER_LOWS.items()
        }

    def extreme_parameters(
        self, shape: Shape, dtype: str, arguments: Arguments
    ) -> dict[str, tuple[int, str]]:
        return dict.fromkeys(
            ["gamma", "beta"], (self.parameter_length(shape, arguments), compute_dtype(dtype))
        )

    def choices(self, shape: Shape) -> dict[str, Any]:
        return {
            "axis": range(-len(shape), len(shape)),
            "output_mean_var": [False, True],
            "fix_gamma": [False, True],
            "use_global_stats": [False, False, True],
            "momentum": [0.9, 0, 1],
            "eps": EPS_CHOICES,
        }

    def unpromised(self, spec: Spec, part: str) -> Iterator[str]:
        # A channel of two elements may have a spread far below that of the whole.
        spread = spec.x.size * (spec.x.spread or 1)
        if spec.arguments["eps"] == 0 and spread < least_normal(compute_dtype(spec.dtype)) * 1e6:
            yield from ("x", "gamma")
        if spec.x.poison and spec.dy.size > LARGEST[compute_dtype(spec.dtype)] / 1e4:
            yield "beta"

    def may_use_cudnn(self, arguments: Arguments) -> bool:
        return not (arguments.get("cudnn_off") or arguments.get("use_global_stats"))

    def huge(self, length: int) -> tuple[Shape, Arguments, Array] | None:
        return (-1, 8), {"eps": 0}, HUGE_ROWS_NORMALIZED

    def launch_cases(self, dtype: str, width: int, lanes: int) -> Iterator[Spec]:
        for shape in launch_shapes_by_axis(width, lanes):
            yield self.spec(shape, dtype)
            for requests in {"x": "add"}, {"gamma": "null", "beta": "null"}:
                yield self.spec(shape, dtype, train=False, requests=requests)
        yield self.spec((3, 2, width), dtype, requests={"x": "add"})
        yield self.spec((3, 2, width), dtype, updates_in_backward=True)
        yield self.spec((3, 2, width), dtype, unbiased=True)

    def cases(self) -> Iterator[Spec]:
        norm = self.spec
        for shape, dtype, train in itertools.product(SMALL_SHAPES, FLOATS, [True, False]):
            for axis in range(-len(shape), len(shape)):
                yield norm(shape, dtype, train=train, axis=axis, output_mean_var=True)
        for (shape, axis), dtype in itertools.product(LARGE_SHAPES, GPU_FLOATS):
            yield from (norm(shape, dtype, train=train, axis=axis) for train in (True, False))
        for arguments in ARGUMENTS:
            yield norm((4, 3, 5), **arguments)

        yield norm(normal(1e4, 1, (64, 4, 56, 56)), eps=1e-5)
        yield norm(normal(1e4, 1, (64, 56, 56, 4)), axis=-1, eps=1e-5)
        yield norm(normal(100, 1, (2_000_000, 2)), eps=1e-5)
        yield norm(normal(1e4, 1, (9, 2, 50)), train=False, moving_mean=[1e4, 1e4])
        yield norm(normal(0, 1e-6, (90, 2)), momentum=0)  # a variance far below eps
        yield from (norm(outlier_at_each_position, dtype) for dtype in ("float32", "float64"))
        for dtype, size in (
            ("float16", 6e4),
            ("float32", 1e20),
            ("float32", 3e38),
            ("float64", 1e200),
        ):
            yield norm([[size], [-size]], dtype, gamma=[1], beta=[0], eps=1e-5, known=[[1], [-1]])
        for axis, (dtype, size) in itertools.product(
            range(3), [("float32", 1e30), ("float32", 1e37), ("float64", 1e-200)]
        ):
            one_channel = (slice(None),) * axis + (1,)
            yield norm(scaled_at((17, 3, 16), one_channel, size), dtype, axis=axis, eps=0)
        for eps in 0, 1e-5:
            constant = normal(1234.567, 0, (50, 2))
            yield norm(constant, beta=[3, 4], eps=eps, momentum=0, known=[[3, 4]] * 50)
        for axis, train in itertools.product([1, 2], [True, False]):  # NaN stays in its channel
            yield norm(scaled_at((3, 5, 40), (1, 2, 3), np.nan), axis=axis, train=train)
        for given in extreme_gradients():
            yield norm(*given, eps=0, cudnn_off=True)
        # Only the mean of dy is huge.
        yield norm([[1], [1], [1]], dy=[[1e30], [1e30], [0]], cudnn_off=True)
        # A sum overflows for a deviation that has no gradient, beside a tiny one that has.
        frozen: Arguments = {"train": False, "moving_mean": [0], "cudnn_off": True}
        yield norm([[1e25], [1e-30]], dy=[[0], [1e10]], **frozen)
        for dtype in "float32", "float64":  # a mean that is rounded to a denormal
            x = np.array([[0], [0], [1]]) * SMALLEST[dtype]
            yield norm(x, dtype, dy=[[1e9]] * 3, cudnn_off=True)
        yield from self._trained_oddities()

    def _trained_oddities(self) -> Iterator[Spec]:
        """What checkpoints hold, and the fast path must get right without a wider type."""
        gammas = [1e-41, -1e-45, 0, 1e-38, 3e38, 1, -3e-30, 1e20]
        for shape in (6, 8, 37), (70, 8):
            for train, size in itertools.product([True, False], [1, 1e6, 1e-38]):
                x, beta = normal(0, size, shape), [0] * 8
                for dy_size in 1, 1e-35, 1e-43:
                    dy = normal(0, dy_size, shape)
                    yield self.spec(
                        x, dy=dy, train=train, gamma=gammas, beta=beta, cudnn_off=True, eps=1e-5
                    )
        yield self.spec((4, 3, 9), train=False, moving_var=[np.nan, np.inf, 1], cudnn_off=True)

    def parameter_length(self, shape: Shape, arguments: Arguments) -> int:
        return shape[int(arguments.get("axis", 1))]

    def table(self) -> Iterable[Case]:
        yield self.row((32, 64, 56, 56))
        yield from (self.row((32, 56, 56, 64), dtype, axis=-1) for dtype in ("float32", "float16"))
        yield self.row((16, 20, 128, 50), axis=2)
        yield self.row((4096, 1024))

    def sweep(self) -> Iterable[Case]:
        yield self.row((2, 4), against_torch=False)
        yield from map(self.row, [(32, 3, 224, 224), (32, 2048, 7, 7), (8, 2048, 7, 7)])
        yield from map(self.row, [(64, 256, 14, 14), (32, 128, 28, 28), (320, 64, 56, 56)])
        yield from map(self.row, [(32, 50_000), (20_011, 101, 2)])
        yield from (self.row(shape, axis=-1) for shape in [(32, 224, 224, 3), (320, 56, 56, 64)])
        yield from (self.row((32, 64, 56, 56), axis=axis) for axis in range(4))
        yield self.row((32, 64, 56, 56), "float64")
        yield self.row((32, 64, 56, 56), train=False)
        yield self.row((32, 56, 56, 64), axis=-1, train=False)
        yield self.row((32, 512, 7, 7), data="denormal gammas")
        for shape in (8, 64, 56, 56), (8, 128, 14, 14), (8, 512, 4, 4):
            yield self.row(shape, blocked=True)
        for data in "dead filters", "tiny gradients", "huge values":
            yield self.row((16, 64, 28, 28), blocked=True, data=data)
        yield self.row((16, 64, 28, 28), blocked=True, data="NaN variances", train=False)

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        import torch
        from torch.nn import functional

        # A view of the same memory, which is channels_last if the axis is the last of four.
        axis = case.arguments["axis"] % x.ndim
        if axis == x.ndim - 1:
            x = x.movedim(-1, 1)
        else:
            x = x.view(math.prod(x.shape[:axis]), x.shape[axis], -1)
        dtype = getattr(torch, compute_dtype(case.dtype))
        mean, var, gamma, beta = (torch.ones(x.shape[1], dtype=dtype) for _ in range(4))
        leaves = [x, gamma, beta]
        return lambda: functional.batch_norm(x, mean, var, gamma, beta, case.train), leaves


RECORDS = [BatchNorm()]
