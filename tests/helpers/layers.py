"""What the generated programs are made of. Each function takes a random generator and the shape of
the data, (batch, channels, ...), and returns a Gluon block."""

import functools
import math

import mxnet as mx
from mxnet.gluon import nn

from mxop._opinfo.elementwise import elementwise, steps

EPS = 0.05  # large, so that stock's rounding errors stay small
BROADCASTING = "broadcast_add", "broadcast_sub", "broadcast_mul"


class Formula(nn.HybridBlock):
    """Computes function(F, x, *blocks)."""

    def __init__(self, function, *blocks):
        super().__init__()
        self.function = function
        for block in blocks:
            self.register_child(block)

    def hybrid_forward(self, F, x):
        return self.function(F, x, *self._children.values())


def formula(function, *layers):
    def build(draw, shape):
        return Formula(function, *(layer(draw, shape) for layer in layers))

    return build


def detached(x):
    """In imperative code, stop_gradient can end stock's process in the backward pass."""
    return x.detach() if isinstance(x, mx.nd.NDArray) else mx.sym.stop_gradient(x)


def of_rank(name, shape):
    return getattr(nn, name.format(f"{len(shape) - 2}D"))


def convolution(draw, shape, channels=None):
    size = draw.choice([1, 3])
    return of_rank("Conv{}", shape)(channels or shape[1], size, padding=size // 2)


def up_and_down(_, shape):
    window = (4, 2, 1) if len(shape) < 5 else (2, 2, 0)  # or stock's gradient may be wrong
    up, down = (
        of_rank("Conv{}Transpose", shape)(16, *window),
        of_rank("Conv{}", shape)(shape[1], *window),
    )
    return Formula(lambda F, x, up, down: down(up(x)), up, down)


def bottleneck(draw, shape):
    """On images that are large enough for its kernel."""

    def function(F, x, expand, depthwise, project):
        images = F.tile(x.reshape((0, 0, -1, 1)), (2, 18))
        hidden = F.tanh(depthwise(F.sigmoid(expand(images))))
        return F.broadcast_add(x, project(hidden).mean())

    size, stride = draw.choice([3, 5]), draw.choice([1, 1, (1, 2)])
    depthwise = nn.Conv2D(40, size, stride, size // 2, groups=40)
    return Formula(function, nn.Conv2D(40, 1), depthwise, nn.Conv2D(draw.choice([8, 40]), 1))


def convolution_to(channels):
    return functools.partial(convolution, channels=channels)


def batch_norm(draw, _, kind=nn.BatchNorm, **arguments):
    scale, center = draw.choice([(True, True)] * 5 + [(False, True), (True, False), (False, False)])
    flags = {"scale": scale, "center": center, "use_global_stats": draw.random() < 0.15}
    return kind(momentum=draw.choice([0.5, 0.9]), epsilon=EPS, **flags, **arguments)


def sync_batch_norm(draw, shape):
    block = batch_norm(draw, shape, mx.gluon.contrib.nn.SyncBatchNorm, num_devices=1)
    block._kwargs["key"] = f"key {shape[1]}"  # stock keeps arrays of one size for each key
    return block


def batch_norm_with_relu(draw, shape):
    """Stock's gradients are wrong if the data is plain and dy is blocked."""
    norm = batch_norm(draw, shape, nn.BatchNormReLU)
    if draw.random() < 0.5 or shape[1] % 16:
        return Formula(lambda F, x, norm: F.tile(norm(x), 1), norm)
    return Formula(lambda _, x, norm, conv: norm(conv(x)), norm, convolution(draw, shape, 16))


def recurrent(_, shape):
    def function(F, x, cell):
        return F.reshape_like(cell(x.reshape((0, 0, -1))), x)

    width = math.prod(shape[2:])
    layer = mx.gluon.rnn.RNN(width, activation="tanh", layout="NTC", input_size=width)
    return Formula(function, layer)


def l2_normalization(draw, _):
    mode = draw.choice(["instance", "channel", "spatial"])
    return Formula(lambda F, x: F.L2Normalization(x, mode=mode, eps=EPS))


def numpy_norm(F, x):
    return F.np.linalg.norm((x + 1).as_np_ndarray(), axis=(1, 2), keepdims=True).as_nd_ndarray()


def channel_slice(begin, end):
    return formula(lambda F, x: F.slice(x, (None, begin), (None, end)))


def with_channel_means(name):
    return formula(lambda F, x: getattr(F, name)(x, F.mean(x, 1, keepdims=True, exclude=True)))


def with_a_convolution(name):
    """Both operands have the same shape, and may be blocked."""
    return formula(lambda F, x, other: getattr(F, name)(x, other(x)), convolution)


def all_of(*functions):
    """The mean of what each makes of x. Their results have its shape.

    Each gets a copy of its own, since some of stock's gradients are wrong when they are added to.
    """
    return formula(
        lambda F, x: F.stack(*(each(F, x + k / 64) for k, each in enumerate(functions))).mean(0)
    )


def mapped(record):
    """An elementwise operator, on values near which it is smooth."""

    def function(F, x):
        x = F.sigmoid(x) + 0.5 if record.function in elementwise.OF_POSITIVES else F.tanh(x)
        x = x + 1 if record.function == "arccosh" else x
        x = x * 0.75 if record.function in elementwise.OF_FRACTIONS else x
        x = (
            abs(x) + 0.25 if record.function in ("sign", "selu") else x
        )  # stock's SELU is right there
        arguments = {**dict(record.required), **record.forms((2, 2))[0]}
        summed = arguments.pop("summed", None)
        others = [] if summed is None else [x.mean(0, keepdims=True) if summed else x.flip(1)]
        # Copies keep it out of a fused chain. A scale keeps maximum and minimum from ties.
        inputs = map(F.identity, [x, *(each * 0.9 for each in others)])
        return record.stock_function(F)(*inputs, **arguments)

    return function


def stepped(record):
    """A rounding or a comparison, on values that are far from its steps or exactly on them."""

    def function(F, x):
        quarters = F.reshape_like(F.contrib.arange_like(detached(x)) % 11 / 4 - 1, detached(x))
        inputs = map(F.identity, [quarters, quarters.flip(1)][: 1 + (record.other == "array")])
        found = record.stock_function(F)(*inputs, **record.forms(())[0])
        return x * detached(F.cast(found, "float32"))

    return function


def in_numpy_mode(function):
    return lambda F, x: function(F.np, x.as_np_ndarray()).as_nd_ndarray()


def stacked(name):
    """Stock cannot infer the shapes of a symbol that has hstack or dstack."""

    def function(np, x):
        stack = getattr(np, name if isinstance(x, mx.nd.NDArray) else "column_stack")
        y = np.tanh(x)  # the sine of a large square would turn on the last bit of x
        return x + np.mean(np.sin(stack([y * y, y * 2])), keepdims=True)

    return in_numpy_mode(function)


def masked(np, x):
    """With a number, stock's gradient is right only for a first operand that is broadcast."""
    fixed = detached(x.as_nd_ndarray()).as_np_ndarray()
    second = detached(np.where(fixed > 0.2, 2, fixed).as_nd_ndarray()).as_np_ndarray()
    first = np.where(fixed > 0.1, np.mean(x, keepdims=True), -1)
    return x * np.where(fixed > 0.1, 2, -1) + first * second


def as_images(function):
    return lambda F, x: F.reshape_like(function(F, x.reshape((0, 0, -1, 1))), x)


def embedding(F, x):
    """Each row is read once, so that stock's sums in float16 are exact too."""
    weight = F.cast(F.slice_axis(F.flatten(x).reshape((-1, 1)), 0, 0, 4), "float16")
    rows = F.Embedding(F.arange(4), weight, input_dim=4, output_dim=1, dtype="float16")
    return F.broadcast_add(x, F.cast(rows, "float32").sum() / 64)


def aligned_regions(F, x):
    """None is padding, with which stock is wrong."""
    regions = F.concat(*(F.full((2, 1), each) for each in (0, 0, 0, 1, 2)))
    pooled = F.contrib.ROIAlign(x.reshape((0, 0, -1, 1)), regions, (2, 1), 1, sample_ratio=2)
    largest = F.ROIPooling(spread(F, x).reshape((0, 0, -1, 1)), regions, (2, 1), 1)
    return F.broadcast_add(x, pooled.mean() + F.sin(largest * (2 * math.pi / 3)).mean())


def cyclic(F, count, length):
    """Indices that repeat, and that stock serves rightly."""
    return F.arange(count) % length


def sequences(name, axis):
    def function(F, x):
        lengths = F.ones_like(detached(x).sum(1 - axis, exclude=True))
        return F.broadcast_add(x, getattr(F, name)(x, lengths, True, axis=axis).mean())

    return function


def padded(mode):
    def function(F, x):
        squares = F.tile(x.reshape((0, 0, -1, 1)), (2, 3)).pad(mode, (0, 0, 0, 0, 1, 0, 2, 1))
        return F.broadcast_add(x, squares.space_to_depth(1).depth_to_space(1).square().mean())

    return function


def scattered(F, x):
    row, places = x.reshape(-1), cyclic(F, 5, 3).reshape((1, 5))
    table = F.scatter_nd(
        F.gather_nd(row, places).slice_axis(0, 0, 3), places.slice_axis(1, 0, 3), 7
    )
    weights = F.one_hot(cyclic(F, 7, 2), 2).slice_axis(1, 0, 1).reshape(-1)
    return F.broadcast_add(x, (table * weights).mean())


def assigned(F, x):
    """These have no gradient."""
    row, inner = detached(x).reshape(-1).tile(4).slice_axis(0, 0, 4), F._internal
    row = inner._slice_assign(inner._slice_assign_scalar(row, 2, 0, 1), F.ones(2), 1, 3)
    in_place = {"out": row} if F is mx.nd else {}
    row = inner._scatter_set_nd(row, F.zeros(1), F.ones((1, 1)), shape=4, **in_place)
    return F.broadcast_add(x, detached(row).mean())


def of_a_picture(F, x):
    """Stock's flips and changes of colour have no right gradient."""
    picture = F.tile(detached(x).reshape((-1, 1, 1)), (2, 2, 3))
    picture = F.image.random_flip_left_right(F.image.flip_top_bottom(picture))
    picture = F.image.random_flip_top_bottom(F.image.flip_left_right(picture))
    picture = F.image.random_hue(F.image.random_saturation(picture, 1, 1), 0.3, 0.3)
    picture = F.image.random_contrast(F.image.random_brightness(picture, 0.5, 1), 0.5, 1)
    resized = F._internal._cvimresize(**{"src" if F is mx.nd else "data": picture}, w=4, h=6)
    picture = F.image.adjust_lighting(resized, (0.01, 0, 0))
    picture = F.image.random_lighting(F.image.random_color_jitter(picture, 0.3, 0.3, 0, 0), 0.01)
    part = F.image.crop(F.tile(x.reshape((-1, 1, 1)), (2, 3, 1)), 1, 0, 2, 2)
    return F.broadcast_add(x, detached(F.image.resize(picture, 4)).mean() + part.mean())


def suppressed(F, x):
    """The scores lie far apart, and the boxes hardly overlap."""
    places = F.arange(4).reshape((4, 1))
    moved = F.broadcast_add(places * 4, F.tanh(x).mean())
    boxes = F.concat(places, places + 1, moved, moved, moved + 5, moved + 5, dim=1)
    return F.broadcast_add(x, F.contrib.box_nms(boxes).mean() / 8)


def spread(F, x):
    """No two elements of a line come near a tie."""
    return F.tanh(x) + F.reshape_like(F.contrib.arange_like(detached(x)) * 7 % 1009 * 3, x)


NUMPY_SEARCHES = [
    lambda np, x: np.argmax(x, 1),
    lambda np, x: np.argmin(x, 1),
    lambda np, x: np.any(x > 9, 1),
    lambda np, x: np.all(x > 9, 1),
    lambda np, x: np.std(x, 1) / 1000,
]


def in_numpy_mode_without_a_gradient(search):
    def function(F, x):
        found = search(F.np, detached(spread(F, x)).as_np_ndarray()).astype("float32")
        return F.broadcast_add(x, detached(found.as_nd_ndarray()).mean() / 16)

    return function


def product(F, x):
    """Only a product that underflows is zero and yet has a right gradient in stock."""
    return F.stack(*[(F.tanh(x) + 2) * 1e-30] * 2).prod(0) + x * F.ones_like(x)


def attention(F, x):
    """Each kind of it, with the batch as the sequence."""
    tokens, operators = F.contrib.div_sqrt_dim(F.tanh(x)).reshape((0, -1, 1)), F.contrib
    three, two = (F.concat(*(tokens + k for k in range(count)), dim=2) for count in (3, 2))
    scores = operators.interleaved_matmul_selfatt_qk(three, heads=1)
    first = operators.interleaved_matmul_selfatt_valatt(three, scores, heads=1)
    scores = operators.interleaved_matmul_encdec_qk(tokens, two, heads=1)
    second = operators.interleaved_matmul_encdec_valatt(two, scores, heads=1)
    return F.reshape_like(first + second, x) / 8


def gram(F, x):
    rows = x.reshape((0, 0, -1))
    return F.batch_dot(rows, rows, transpose_b=True) / 8


def contracted(function):
    """`function` takes two stacks of matrices."""

    def layer(F, x):
        rows = F.tanh(x).reshape((0, 0, -1))
        return F.broadcast_add(x, function(F, rows, rows.swapaxes(1, 2)).mean() / 8)

    return layer


def contracted_in_numpy_mode(function):
    """Each operand has one reader, since stock's gradients are wrong when they are added to."""
    return contracted(
        lambda F, a, b: function(F.np, (a * 2).as_np_ndarray(), b.as_np_ndarray()).as_nd_ndarray()
    )


def sampled(F, x):
    """The places lie between pixels."""
    images = F.tile(x.reshape((0, 0, -1, 1)), (1, 2))
    grid = F.tile(F.tanh(images.mean((1, 2), keepdims=True)), (2, 1, 1)) / 256 + 0.37
    return F.broadcast_add(x, F.BilinearSampler(images, grid).mean())


def transformed(F, x):
    """The places lie between pixels."""
    images = F.tile(x.reshape((0, 0, -1, 1)), (1, 2))
    slopes = F.tile(F.tanh(images.mean((1, 2, 3)).reshape((-1, 1))), 2) / 1024
    maps = F.tile(F.concat(slopes, F.ones_like(slopes).mean(1, keepdims=True) * 0.37), 2)
    kinds = {"transform_type": "affine", "sampler_type": "bilinear"}
    y = F.SpatialTransformer(images, maps, target_shape=(2, 3), **kinds)
    return F.broadcast_add(x, y.mean())


def spelled(F, x):
    scores = F.tile(x.reshape((0, 0, -1)).swapaxes(0, 1), 2)
    scores, labels = F.tile(scores, (2, 1, 1)), F.ones_like(detached(x).sum(0, exclude=True))
    return F.broadcast_add(x, F.CTCLoss(scores, detached(labels.reshape((-1, 1)))).mean() / 64)


def noisy(F, x):
    classic = F.random.uniform(shape=3) + F.random.normal(shape=3)
    classic = F.random.uniform_like(classic) + F.random.normal_like(classic) + classic
    numpys = F.np.random.uniform(size=3) + F.np.random.normal(size=3)
    return F.broadcast_add(x, detached(classic + numpys.as_nd_ndarray()).mean() / 8)


STEPS = [record for record in steps.RECORDS if isinstance(record, steps.Step)]
MAPS = [
    record
    for record in elementwise.RECORDS
    if isinstance(record, elementwise.Map) and record.learned
]
STRIDED = {
    **{f"maps {k}": all_of(*map(mapped, MAPS[k::4])) for k in range(4)},
    "steps": all_of(*map(stepped, STEPS), lambda F, x: x.astype("float64").astype("float32")),
    "contractions": all_of(
        contracted(lambda F, a, b: F.dot(a, b, transpose_a=True)),
        contracted(lambda F, a, b: F.linalg.gemm2(a * 2, b)),
        contracted_in_numpy_mode(lambda np, a, b: np.matmul(a, b)),
        contracted_in_numpy_mode(lambda np, a, b: np.dot(a, b)),
        contracted_in_numpy_mode(lambda np, a, b: np.tensordot(a, b, ((0, 1), (0, 2)))),
        contracted_in_numpy_mode(lambda np, a, b: np.tensordot(a, np.swapaxes(b, 0, 1), 1)),
        contracted_in_numpy_mode(lambda np, a, b: np.einsum("nij,njk->ikn", a, b)),
    ),
    "SpatialTransformer": all_of(transformed),
    "LRN, sampling and CTC": all_of(
        as_images(lambda F, x: F.LRN(x, nsize=3, alpha=0.5)), sampled, spelled, noisy
    ),
    "views": all_of(
        lambda F, x: F.slice_like(F.repeat(x, 2, axis=1), x),
        lambda F, x: F.reshape_like(F.transpose(F.expand_dims(x, 1)), x),
        lambda F, x: F.broadcast_like(x.sum(1, keepdims=True) / 16, x),
        lambda F, x: F.concat(*list(F.split_v2(x, (1,), axis=1))[::-1], dim=1),
        as_images(lambda F, x: F.broadcast_axis(x, 3, 2).mean(3)),
        as_images(lambda F, x: F.broadcast_to(x, (0, 0, 0, 2)).mean(3)),
        lambda F, x: F.where(x > 0.1, x, F.tanh(x)),
        product,
    ),
    "numpy mode": all_of(
        in_numpy_mode(lambda np, x: np.transpose(np.transpose(x))),
        in_numpy_mode(lambda np, x: np.sum(np.stack([x, x * x]), 0)),
        in_numpy_mode(
            lambda np, x: x + np.var(detached(x.as_nd_ndarray()).as_np_ndarray(), 1, keepdims=True)
        ),
        in_numpy_mode(lambda np, x: np.where(x > 0.1, x, np.tanh(x))),
        in_numpy_mode(lambda np, x: x - np.mean(np.concatenate([x, x * x], 1), 1, keepdims=True)),
        in_numpy_mode(
            lambda np, x: (
                x + np.broadcast_to(np.mean(x, keepdims=True).reshape(1), (2,)).mean(keepdims=True)
            )
        ),
    ),
    "stacks and masks in numpy mode": all_of(
        *map(stacked, ["hstack", "column_stack", "dstack"]),
        in_numpy_mode(lambda np, x: np.hsplit(np.concatenate([x * x, x], 1), 2)[0]),
        in_numpy_mode(lambda np, x: np.moveaxis(np.roll(np.moveaxis(x, 0, -1), 1, 0), -1, 0)),
        in_numpy_mode(masked),
    ),
    "gathers": all_of(
        lambda F, x: F.broadcast_add(x, F.take(x, cyclic(F, 3, 1), axis=1).mean(1, keepdims=True)),
        lambda F, x: F.flip(x, 1),
        sequences("SequenceMask", 1),
        sequences("SequenceReverse", 0),
        sequences("SequenceLast", 0),
        padded("reflect"),
        padded("constant"),
        scattered,
        assigned,
    ),
    "selections": all_of(
        lambda F, x: F.broadcast_mul(
            x, F.sin(spread(F, x).max(1, keepdims=True) * (2 * math.pi / 3))
        ),
        lambda F, x: F.broadcast_add(x, F.argmin(spread(F, x), 1, keepdims=True) / 16),
        lambda F, x: F.sin(F.sort(spread(F, x), 2) * (2 * math.pi / 3)),
        lambda F, x: F.broadcast_add(x, F.argsort(spread(F, x), 1) / 16),
        lambda F, x: x * F.topk(spread(F, x), axis=1, ret_typ="mask"),
        lambda F, x: F.cumsum(x, 1) / 8,
    ),
    "pictures and boxes": all_of(of_a_picture, suppressed),
    "selections in numpy mode": all_of(*map(in_numpy_mode_without_a_gradient, NUMPY_SEARCHES)),
    "other selections": all_of(
        lambda F, x: F.broadcast_mul(
            x, F.sin(spread(F, x).min(2, keepdims=True) * 2 * math.pi / 3)
        ),
        lambda F, x: F.broadcast_add(x, F.argmax(spread(F, x), 2, keepdims=True) / 16),
        lambda F, x: F.broadcast_add(
            x, detached(F.argmax_channel(detached(spread(F, x)))).mean() / 16
        ),
        in_numpy_mode(
            lambda np, x: (
                np.flip(x, 1) + np.max(x, keepdims=True) * 0 + np.min(x, keepdims=True) * 0
            )
        ),
        in_numpy_mode(
            lambda np, x: x + np.mean(np.pad(x.reshape(-1, 1), ((1, 2), (0, 1))), keepdims=True)
        ),
    ),
    "resizing": all_of(
        as_images(
            lambda F, x: (
                F.UpSampling(x, scale=2, sample_type="nearest").reshape((0, 0, -1, 4)).mean(3)
            )
        ),
        as_images(
            lambda F, x: (
                F.contrib.BilinearResize2D(x, scale_height=2, scale_width=1, mode="size")
                .reshape((0, 0, -1, 2))
                .mean(3)
            )
        ),
    ),
    "SoftmaxOutput": formula(
        lambda F, x: F.SoftmaxOutput(x, detached(x.max(1) > 1), multi_output=True)
    ),
    "Embedding": formula(embedding),
    "ROIAlign": formula(aligned_regions),
    "hard-swish": formula(
        lambda F, x, first, then: then((y := first(x)) * F.clip(y + 3, 0, 6) / 6),
        convolution,
        convolution,
    ),
    "squeeze and excitation": formula(
        lambda F, x, conv: conv(
            F.broadcast_mul(x * 2, F.sigmoid(F.mean(x, (0, 1), exclude=True, keepdims=True)))
        ),
        convolution,
    ),
    # Where a sigmoid is saturated, its last bit is much of its slope.
    "gates": formula(
        lambda F, x, a, b: (
            F.sigmoid(y := a(F.tanh(x))) * F.tanh(b(x)) + (1 - F.sigmoid(y)) * F.exp(-y * y)
        ),
        convolution,
        convolution,
    ),
}
NORMS = {
    "BatchNorm": batch_norm,
    "SyncBatchNorm": sync_batch_norm,
    "InstanceNorm": lambda *_: nn.InstanceNorm(epsilon=EPS, scale=True),
    "GroupNorm": lambda _, shape: nn.GroupNorm(2 - shape[1] % 2, epsilon=EPS),
}
ACTIVATIONS = {
    "Activation": lambda *_: nn.Activation("relu"),
    "relu": formula(lambda F, x: F.relu(x)),
    "clip": formula(lambda F, x: F.clip(x, -0.5, 1)),
    "leaky": lambda *_: nn.LeakyReLU(0.2),
    "prelu": lambda _, shape: nn.PReLU(in_channels=shape[1]),
}
RESIDUALS = {
    "add": lambda F, y, shortcut: F.Activation(F.elemwise_add(y, shortcut), act_type="relu"),
    "broadcast_add": lambda F, y, shortcut: F.relu(F.broadcast_add(shortcut, y)),
}


def residual(norm, join):
    return formula(lambda F, x, conv, norm: join(F, norm(conv(x)), x), convolution, norm)


# Every operator that mxop replaces in a network, and every chain that it fuses.
REPLACED = {
    **NORMS,
    **STRIDED,
    **{name: ACTIVATIONS[name] for name in ("clip", "leaky", "prelu")},
    **{
        f"{first} + {second}": formula(lambda _, x, norm, then: then(norm(x)), norm, activation)
        for first, norm in NORMS.items()
        for second, activation in ACTIVATIONS.items()
        if (first, second) != ("GroupNorm", "prelu")
    },
    **{
        f"{first} + {second}": residual(norm, join)
        for first, norm in NORMS.items()
        for second, join in RESIDUALS.items()
    },
    "one BatchNorm in both terms": formula(
        lambda F, x, norm, conv: F.relu(norm(x) + conv(norm(2 * x + 1))), batch_norm, convolution
    ),
    "BatchNorm on the last axis": functools.partial(batch_norm, axis=-1),
    "BatchNormWithReLU": batch_norm_with_relu,
    "LayerNorm": lambda draw, _: nn.LayerNorm(draw.choice([1, -1]), epsilon=EPS),
    "L2Normalization": l2_normalization,
    "softmax": all_of(
        lambda F, x: F.softmax(x, axis=1), lambda F, x: F.SoftmaxActivation(x, "channel")
    ),
    "log_softmax": formula(lambda F, x: F.log_softmax(x, axis=1)),
    "norm": formula(lambda F, x: F.norm(x + 1, axis=2, keepdims=True)),
    "np.linalg.norm": formula(lambda F, x: F.broadcast_div(x, numpy_norm(F, x))),
    "moments": formula(lambda F, x: F.add_n(*F.moments(x, axes=2, keepdims=True))),
    "pick": formula(lambda F, x: F.pick(x, F.zeros_like(x.sum(2)), axis=2, keepdims=True)),
    "normalize": formula(
        lambda F, x, conv: F.image.normalize(conv(x), (0.1, 0.2, 0.3), 2), convolution_to(3)
    ),
    "to_tensor": formula(lambda F, x: x * F.reshape_like(detached(F.image.to_tensor(x)), x) + x),
    "RNN": recurrent,
    "dense": lambda _, shape: nn.Dense(shape[-1], flatten=False),
    "attention": formula(attention),
    "batch_dot": formula(gram),
    **{name: with_channel_means(name) for name in BROADCASTING},
    "grouped convolution": lambda _, shape: of_rank("Conv{}", shape)(
        shape[1], 3, padding=1, groups=shape[1] // (2 - shape[1] % 2)
    ),
    "inverted bottleneck": bottleneck,
    "adaptive pooling": formula(
        lambda F, x: F.contrib.AdaptiveAvgPooling2D(x.reshape((0, 0, -1, 1)), (2, 1))
    ),
    "concat": formula(lambda F, x, conv: F.concat(x, conv(x), dim=1), convolution_to(8)),
}

# The common operators that come before and after each of those. mxop serves some of their calls.
STOCK = {
    "nothing": formula(lambda _, x: x),
    "slice 0:3": channel_slice(0, 3),
    "slice 2:10": channel_slice(2, 10),
    "slice_axis": formula(lambda F, x: F.slice_axis(x, 1, 1, None)),
    "split": formula(lambda F, x: F.split(F.tile(x, 2), 2, axis=-1)[1]),
    "scale and slice": formula(lambda F, x: F.slice(x * 2, (None, 0), (None, 3))),
    "reshape": formula(lambda F, x: F.reshape_like(F.flatten(x), x)),
    "swapaxes": formula(lambda F, x: F.swapaxes(x, 0, 2)),
    "concat": formula(lambda F, x: F.concat(x, -x, dim=1)),
    "concat of 8 and 24": formula(
        lambda F, x, few, many: F.concat(few(x), many(x), dim=1),
        convolution_to(8),
        convolution_to(24),
    ),
    "stack": formula(lambda F, x: F.stack(x, x * x).sum(0)),
    **{f"{name} of equal shapes": with_a_convolution(name) for name in BROADCASTING},
    "elemwise_add": with_a_convolution("elemwise_add"),
    "max pooling": lambda _, shape: of_rank("MaxPool{}", shape)(3, 1, 1),
    "average pooling": lambda _, shape: of_rank("AvgPool{}", shape)(3, 1, 1),
    "convolution": convolution,
    "depthwise convolution": lambda _, shape: of_rank("Conv{}", shape)(
        shape[1], 3, padding=1, groups=shape[1]
    ),
    "deconvolution": lambda _, shape: of_rank("Conv{}Transpose", shape)(shape[1], 3, padding=1),
    "strided convolution and its transpose": up_and_down,
    "dropout": lambda *_: nn.Dropout(0.25),
}
