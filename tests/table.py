"""The cases that every device's kernels must get right. Needs no MXNet."""

import itertools

import numpy as np

from accuracy import FLOATS, GPU_FLOATS, INTEGERS, SMALLEST
from specs import spec

REQUESTS = ["write", "add", "null"]


def _data(name, make):
    make.__name__ = name
    return make


def _normal(mean, spread, shape):
    return _data(f"{mean}+-{spread} {shape}", lambda rng: rng.normal(mean, spread, shape))


def _uniform(low, high, shape):
    return _data(f"{low}..{high} {shape}", lambda rng: rng.uniform(low, high, shape))


def _scaled_at(shape, index, factor):
    def make(rng):
        x = rng.normal(size=shape)
        x[index] *= factor
        return x

    return _data(f"part times {factor} {shape}", make)


L2_SHAPES = [
    ("instance", (7,)),
    ("instance", (1, 1)),
    ("instance", (3000, 3)),
    ("instance", (37, 129)),
    ("instance", (2, 3, 4, 5)),
    ("instance", (1, 300_001)),
    ("channel", (2, 3, 4)),
    ("channel", (5, 40, 1)),
    ("channel", (2, 1, 9)),
    ("channel", (3, 700, 5)),
    ("channel", (2, 9, 4, 4)),
    ("channel", (1, 3, 70, 71)),
    ("channel", (2, 600, 19, 19)),
    ("spatial", (2, 3, 1)),
    ("spatial", (3, 5, 7, 11)),
    ("spatial", (1, 3, 200, 201)),
]

ROWS_THAT_STOCK_GETS_WRONG = [
    ("float16", [300, 400], [0.6, 0.8]),
    ("float16", [48000, 64000], [0.6, 0.8]),
    ("float16", [0, 0], [0, 0]),
    ("float16", [3e-5, 4e-5], [0.588, 0.784]),
    ("float16", [1] * 4096, [1 / 64] * 4096),
    ("bfloat16", [3 * 2.0**100, 4 * 2.0**100], [0.6, 0.8]),
    ("float32", [3e19, 4e19], [0.6, 0.8]),
    ("float32", [2.4e38, 3.2e38], [0.6, 0.8]),
    ("float64", [3e200, 4e200], [0.6, 0.8]),
]

SQUARES_OUT_OF_RANGE = [
    ("float32", 1e37),
    ("float32", 1e-30),
    ("float64", 1e300),
    ("float64", 1e-300),
]


def _l2_normalization():
    def l2(*arguments, **named):
        return spec("l2_normalization", *arguments, **named)

    for (mode, shape), dtype in itertools.product(L2_SHAPES, FLOATS):
        yield l2(shape, dtype, mode=mode)
    for eps in 0, 1e-30, 1e-5, 100:
        yield l2((4, 9), eps=eps)
    for dtype, x, y in ROWS_THAT_STOCK_GETS_WRONG:
        yield l2([x], dtype, known=[y])
    for mode in "instance", "channel", "spatial":
        for dtype, size in SQUARES_OUT_OF_RANGE:
            yield l2(_scaled_at((3, 20, 35), 1, size), dtype, mode=mode, eps=0)
        for poison in np.nan, np.inf:  # which stays in its row
            yield l2(_scaled_at((3, 5, 40), (1, 2, 3), poison), mode=mode)
    # The norm is above 65504, and the gradient still far from zero.
    yield l2(_uniform(-6e4, 6e4, (3, 5000)), "float16", dy=_normal(0, 1e4, (3, 5000)))


SMALL_BATCH_NORM_SHAPES = [
    (5,),
    (4, 2),
    (4, 3, 4),
    (4, 6, 4, 5),
    (4, 5, 6, 4, 5),
    (2, 3, 2, 3, 2, 3, 2),
]

# Between them, these take every branch of the CPU's work plan.
LARGE_BATCH_NORM_SHAPES = [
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

BATCH_NORM_ARGUMENTS = [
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


def _outlier_at_each_position(rng):
    """One of these lands on each element that the first estimate of the mean is made from."""
    return rng.normal(size=(2000, 2000)) + 1e6 * np.eye(2000)


def _batch_norm():
    def norm(*arguments, **named):
        return spec("batch_norm", *arguments, **named)

    for shape, dtype, train in itertools.product(SMALL_BATCH_NORM_SHAPES, FLOATS, [True, False]):
        for axis in range(-len(shape), len(shape)):
            yield norm(shape, dtype, train=train, axis=axis, output_mean_var=True)
    for (shape, axis), dtype in itertools.product(LARGE_BATCH_NORM_SHAPES, GPU_FLOATS):
        yield from (norm(shape, dtype, train=train, axis=axis) for train in (True, False))
    for arguments in BATCH_NORM_ARGUMENTS:
        yield norm((4, 3, 5), **arguments)

    yield norm(_normal(1e4, 1, (64, 4, 56, 56)), eps=1e-5)
    yield norm(_normal(1e4, 1, (64, 56, 56, 4)), axis=-1, eps=1e-5)
    yield norm(_normal(100, 1, (2_000_000, 2)), eps=1e-5)
    yield norm(_normal(1e4, 1, (9, 2, 50)), train=False, moving_mean=[1e4, 1e4])
    yield norm(_normal(0, 1e-6, (90, 2)), momentum=0)  # a variance far below eps
    yield from (norm(_outlier_at_each_position, dtype) for dtype in ("float32", "float64"))
    for dtype, size in ("float16", 6e4), ("float32", 1e20), ("float32", 3e38), ("float64", 1e200):
        yield norm([[size], [-size]], dtype, gamma=[1], beta=[0], eps=1e-5, known=[[1], [-1]])
    for axis, (dtype, size) in itertools.product(
        range(3), [("float32", 1e30), ("float64", 1e-200)]
    ):
        one_channel = (slice(None),) * axis + (1,)
        yield norm(_scaled_at((17, 3, 16), one_channel, size), dtype, axis=axis, eps=0)
    for eps in 0, 1e-5:
        constant = _normal(1234.567, 0, (50, 2))
        yield norm(constant, beta=[3, 4], eps=eps, momentum=0, known=[[3, 4]] * 50)
    for axis, train in itertools.product([1, 2], [True, False]):  # NaN stays in its channel
        yield norm(_scaled_at((3, 5, 40), (1, 2, 3), np.nan), axis=axis, train=train)


# Between them, these take every branch of the CPU's plan for weights.
LAYER_NORM_SHAPES = [
    ((1,), -1),
    ((7,), 0),
    ((40, 1), -1),
    ((3000, 3), -1),
    ((5, 7, 33), -1),
    ((131, 768), -1),
    ((70, 2051), -1),
    ((3, 100_003), -1),
    ((11, 25_001), -1),
    ((3, 2, 2), 1),
    ((5, 7, 8), 1),
    ((5, 7, 16), -2),
    ((3000, 3), 0),
    ((2, 3, 70, 71), 1),
    ((2, 600, 9, 19), 1),
]

GROUP_NORM_SHAPES = [
    ((1, 1, 1), 1),
    ((700, 6, 1), 6),
    ((700, 6, 2), 3),
    ((3, 1100, 3), 1100),
    ((3, 8, 7, 7), 4),
    ((2, 6, 3, 4, 5), 2),
    ((1, 4, 150, 201), 1),
]


def _alternating(low, high, length):
    return _data(f"{low}, {high} {length}", lambda _: np.resize([low, high], (1, 1, length)))


def _per_channel(groups):
    return {"num_groups": groups, "per_channel": True}


def _sample_norms():
    for (shape, axis), dtype in itertools.product(LAYER_NORM_SHAPES, FLOATS):
        yield spec("layer_norm", shape, dtype, axis=axis, output_mean_var=True)
    for (shape, groups), dtype in itertools.product(GROUP_NORM_SHAPES, FLOATS):
        yield spec("group_norm", shape, dtype, num_groups=groups, output_mean_var=True)
        yield spec("group_norm", shape, dtype, output_mean_var=True, **_per_channel(groups))
        yield spec("instance_norm", shape, dtype)

    variants = [("layer_norm", {}), ("layer_norm", {"axis": 1}), ("instance_norm", {})]
    variants += [("group_norm", {"num_groups": 2}), ("group_norm", _per_channel(2))]
    for operator, arguments in variants:
        yield spec(operator, _normal(1e4, 1, (3, 40, 300)), **arguments)
        yield spec(operator, _normal(0, 1, (3, 4, 5)), eps=0.5, **arguments)
        yield spec(operator, _normal(1234.567, 0, (3, 4, 5)), eps=0, **arguments)
        for dtype, size in SQUARES_OUT_OF_RANGE:
            yield spec(operator, _scaled_at((3, 20, 35), 1, size), dtype, eps=0, **arguments)
        for poison in np.nan, np.inf:  # which stays in its row
            yield spec(operator, _scaled_at((3, 4, 40), (1, 2, 3), poison), **arguments)
    yield from (spec("layer_norm", _outlier_at_each_position, axis=axis) for axis in (0, 1))

    x, y = [[[0], [2], [10], [30]]], [[[-1], [3], [-1], [7]]]
    parameters = {"gamma": [1, 2, 3, 4], "beta": [0, 1, 2, 3]}
    yield spec("group_norm", x, known=y, num_groups=2, **parameters)

    for operator in "layer_norm", "instance_norm", "group_norm":
        for dtype, low, high, length in [
            ("float16", -300, 300, 2),
            ("float16", -5, 5, 8192),
            ("float32", 9999, 10_001, 100_000),
            ("float32", -3e38, 3e38, 2),
        ]:
            ones = np.ones(length if operator == "layer_norm" else 1)
            x, y = _alternating(low, high, length), np.resize([-1, 1], (1, 1, length))
            yield spec(operator, x, dtype, known=y, eps=1e-5, gamma=ones, beta=0 * ones)


def _extreme_gradients():
    """dy at either end of its range, where its products with x are beyond it."""
    variants = [("l2_normalization", {"mode": "spatial"}), ("batch_norm", {"cudnn_off": True})]
    for operator, arguments in [*variants, ("layer_norm", {}), ("instance_norm", {})]:
        for dtype, x_size, dy_size in [
            ("float32", 1e-8, 1e-44),
            ("float32", 1e-8, 1e-38),
            ("float32", 1e3, 3e38),
            ("float64", 1e-60, 1e-290),
            ("float64", 1e3, 1.7e308),
        ]:
            # These sum to zero, or nearly leave the range when their mean is taken away.
            signs = [1, -1, 1, -1] if dy_size < 1 else [1, -1, -0.9, 0]
            x, dy = x_size * np.array([[[1, -2, 3, 1]]]), dy_size * np.array([[signs]])
            yield spec(operator, x, dtype, dy, eps=0, **arguments)
    for dtype in "float32", "float64":  # a mean that is rounded to a denormal
        x = np.array([[0], [0], [1]]) * SMALLEST[dtype]
        yield spec("batch_norm", x, dtype, dy=[[1e9]] * 3, cudnn_off=True)
    # Equal terms all round the same way in a long sum.
    for spread, shape in (1, (400_000, 2)), (1e300, (20_000, 2)), (1, (20_000, 2, 2)):
        x, dy = _normal(0, spread, shape), _normal(0.1, 0, shape)
        yield spec("layer_norm", x, "float64", dy, axis=1)
    # Each term of gamma's gradient overflows, and their sum does not.
    yield spec("layer_norm", [[0, 0, 9]] * 2, dy=[[0, 0, 3e38], [0, 0, -2.9e38]])


def _trained_oddities():
    """What checkpoints hold, and the fast path must get right without a wider type."""
    gammas = [1e-41, -1e-45, 0, 1e-38, 3e38, 1, -3e-30, 1e20]
    for shape in (6, 8, 37), (70, 8):
        for train, size in itertools.product([True, False], [1, 1e6, 1e-38]):
            x, beta = _normal(0, size, shape), [0] * 8
            for dy_size in 1, 1e-35, 1e-43:
                dy, flags = _normal(0, dy_size, shape), {"cudnn_off": True, "eps": 1e-5}
                yield spec("batch_norm", x, dy=dy, train=train, gamma=gammas, beta=beta, **flags)
    yield spec("batch_norm", (4, 3, 9), train=False, moving_var=[np.nan, np.inf, 1], cudnn_off=True)


IMAGE_SHAPES = [(1, 1, 1), (70, 71, 1), (5, 7, 2), (3, 99, 101, 3), (40, 41, 4), (2, 9, 8, 101)]
TENSOR_SHAPES = [
    (1, 1, 1),
    (3, 5, 7),
    (4, 1, 1),
    (3, 224, 224),
    (2, 13, 9, 3),
    (40, 3, 2, 2),
    (2, 1100, 1, 1),
]


def _images():
    rng = np.random.default_rng(0)
    for shape, dtype in itertools.product(TENSOR_SHAPES, FLOATS):
        mean, std = (tuple(rng.uniform(low, 2, shape[-3]).tolist()) for low in (-2, 0.1))
        for arguments in {"mean": mean, "std": std}, {"mean": -0.3, "std": std}, {"mean": mean}, {}:
            yield spec("normalize", shape, dtype, **arguments)
    for x, mean, std in (3e38, -3e38, 10), (1e-40, 0, 1e-42), (1e38, 0, 3e38), (1, 0.5, -2):
        yield spec("normalize", _normal(x, 0, (1, 2, 9)), mean=mean, std=std)
    for shape, dtype in itertools.product(IMAGE_SHAPES, FLOATS):
        yield spec("to_tensor", _uniform(0, 255, shape), dtype)
        std = tuple(rng.uniform(0.1, 2, shape[-1]).tolist())
        yield spec("to_normalized_tensor", _uniform(0, 255, shape), dtype, mean=0.45, std=std)
    for x, mean, std in (3e38, -3e36, 10), (1e-40, 0, 1e-45), (1e38, 0, 3e38):
        yield spec("to_normalized_tensor", _normal(x, 0, (2, 9, 2)), mean=(mean, 0), std=(std, 1))


# One of each kind of kernel: operator, shape and arguments.
SAMPLES = [
    ("l2_normalization", (3, 70), {}),
    ("l2_normalization", (3, 5, 21), {"mode": "channel"}),
    ("batch_norm", (3, 4, 21), {}),
    ("batch_norm", (300, 3), {}),
    ("normalize", (2, 3, 5, 7), {"mean": (1, 2, 3), "std": (4, 5, 6)}),
    ("to_tensor", (3, 3, 3), {}),
    ("to_normalized_tensor", (3, 3, 3), {"mean": (1, 2, 3), "std": (4, 5, 6)}),
    ("layer_norm", (9, 70), {}),
    ("layer_norm", (3, 5, 21), {"axis": 1}),
    ("instance_norm", (3, 4, 21), {}),
    ("group_norm", (3, 4, 21), {"num_groups": 2}),
    ("group_norm", (3, 4, 21), _per_channel(2)),
]


def _requests():
    for (operator, shape, arguments), dtype in itertools.product(SAMPLES, GPU_FLOATS):
        for request in REQUESTS:
            yield spec(operator, shape, dtype, requests={"x": request}, **arguments)
    for operator, arguments in [
        ("batch_norm", {}),
        ("batch_norm", {"axis": -1}),
        ("batch_norm", {"fix_gamma": True}),
        ("batch_norm", {"use_global_stats": True}),
        ("layer_norm", {}),
        ("instance_norm", {}),
        ("group_norm", _per_channel(2)),
    ]:
        for requests in itertools.product(REQUESTS, repeat=3):
            named = dict(zip(("x", "gamma", "beta"), requests))
            yield spec(operator, (3, 4, 21), requests=named, **arguments)


REQUEST_PASSES = list(_requests())
PASSES = [*_l2_normalization(), *_batch_norm(), *_sample_norms(), *_extreme_gradients(), *_images()]
PASSES += _trained_oddities()


def integer_images():
    """Yields the operator, its input and arguments, and its exact output."""
    rng = np.random.default_rng(0)
    for dtype in INTEGERS:
        x, mean = rng.integers(10, 127, (2, 6, 5, 7)).astype(dtype), np.arange(6)
        truncated = ((x - mean.reshape(6, 1, 1)) // 3).astype(dtype)
        yield "normalize", x, {"mean": tuple(mean.tolist()), "std": 3}, truncated
        for shape in IMAGE_SHAPES:
            x = rng.integers(0, 256, shape).astype(dtype)
            yield "to_tensor", x, {}, (np.moveaxis(x, -1, -3) / 255).astype(np.float32)
            # With these, every step is exact.
            arguments = {"mean": 2 / 255, "std": 4 / 255}
            yield "to_normalized_tensor", x, arguments, np.float32(np.moveaxis(x, -1, -3)) / 4 - 0.5


def _clips():
    """Yields the arrays as (values, dtype), and max_norm."""
    rng = np.random.default_rng(0)
    values = [rng.normal(size=shape) for shape in [(1,), (7, 9), (64,), (100_003,), (3, 40_000)]]
    for dtypes, max_norm in itertools.product([*zip(FLOATS), GPU_FLOATS, FLOATS], MAX_NORMS):
        yield list(itertools.product(values, dtypes)), max_norm
    yield [(rng.normal(size=1 + i % 37), "float32") for i in range(10_000)], 1
    for dtype, size, max_norm in [
        ("float16", 16000, 1),
        ("float32", 8e37, 1e-3),
        ("float32", 1e-30, 1e-12),
        ("float64", 1e300, 1e-20),
        ("float64", 1e-300, 1),
    ]:
        yield [(np.tile([3 * size, 4 * size], 50), dtype)], max_norm


MAX_NORMS = [0, 0.5, 100, 1e6, np.inf]
CLIPS = list(_clips())


def describe_clip(arrays, max_norm):
    dtypes = "+".join(sorted({dtype for _, dtype in arrays}))
    return f"clip {len(arrays)} {dtypes} from {arrays[0][0].flat[0]:.2g} to {max_norm}"
