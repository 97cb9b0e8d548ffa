"""The models that are timed, made of stock Gluon blocks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable

import mxnet as mx
import numpy as np
from mxnet import gluon
from mxnet.gluon import nn


@dataclass
class Task:
    net: Any
    loss: Any
    data: Any
    target: Any
    optimizer: str = "sgd"
    clips: bool = False


def task_for(name: str, shape: tuple[int, ...]) -> Task:
    own = {"transformer": _transformer, "lstm": _lstm, "style": _style}
    own.update(segmenter=_segmenter, face=_face)
    if name in own:
        return own[name](shape)
    net = gluon.model_zoo.vision.get_model(name)
    return Task(net, gluon.loss.SoftmaxCELoss(), _images(shape), _labels(1000, shape[:1]))


def served_network(name: str) -> Any:
    if name == "face":
        return gluon.SymbolBlock(face_resnet(), mx.sym.var("data", dtype="float32"))
    if name == "encoder":
        return _sequence(*(_EncoderLayer(384, 6) for _ in range(4)))
    return gluon.model_zoo.vision.get_model(name)


def face_resnet() -> Any:
    def norm(x: Any) -> Any:
        return mx.sym.BatchNorm(x, fix_gamma=False, eps=2e-5)

    def convolve(x: Any, width: int, size: int = 3, stride: int = 1) -> Any:
        sizes = {"kernel": (size, size), "stride": (stride, stride), "pad": (size // 2,) * 2}
        return norm(mx.sym.Convolution(x, num_filter=width, no_bias=True, **sizes))

    def prelu(x: Any) -> Any:
        return mx.sym.LeakyReLU(x, act_type="prelu")

    x = prelu(convolve(mx.sym.var("data"), 64))
    for width in 64, 128, 256, 512:
        for stride in 2, 1:
            shortcut = convolve(x, width, 1, stride) if stride > 1 else x
            x = convolve(prelu(convolve(norm(x), width)), width, stride=stride) + shortcut
    return norm(mx.sym.FullyConnected(norm(x), num_hidden=512))


def dcgan(width: int) -> tuple[Any, Any]:
    """The generator and the critic, for images of 64 by 64."""
    generator, critic = nn.Sequential(), nn.Sequential()
    generator.add(nn.Conv2DTranspose(8 * width, 4, use_bias=False))
    critic.add(nn.Conv2D(width, 4, 2, 1, use_bias=False), nn.LeakyReLU(0.2))
    for up, down in (4, 2), (2, 4), (1, 8):
        generator.add(nn.BatchNorm(), nn.Activation("relu"))
        generator.add(nn.Conv2DTranspose(up * width, 4, 2, 1, use_bias=False))
        critic.add(
            nn.Conv2D(down * width, 4, 2, 1, use_bias=False), nn.BatchNorm(), nn.LeakyReLU(0.2)
        )
    generator.add(nn.BatchNorm(), nn.Activation("relu"))
    generator.add(nn.Conv2DTranspose(3, 4, 2, 1, use_bias=False, activation="tanh"))
    critic.add(nn.Conv2D(1, 4, use_bias=False), nn.Flatten())
    for net in generator, critic:
        net.initialize(mx.init.Normal(0.02))
    return generator, critic


def _images(shape: tuple[int, ...]) -> Any:
    return mx.nd.random.normal(shape=shape)


def _labels(classes: int, shape: tuple[int, ...]) -> Any:
    return mx.nd.random.randint(0, classes, shape).astype("float32")


def _sequence(*blocks: Any) -> Any:
    net = nn.HybridSequential()
    net.add(*blocks)
    return net


def _convolutions(
    layers: list[tuple[int, int]], norm: Callable[[int], Any], activation: Callable[[int], Any]
) -> list[Any]:
    """Each layer is a number of channels and a stride."""
    return [
        _sequence(nn.Conv2D(width, 3, stride, 1, use_bias=False), norm(width), activation(width))
        for width, stride in layers
    ]


def _relu(channels: int) -> Any:
    return nn.Activation("relu")


class _EncoderLayer(nn.HybridBlock):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self._heads, self._scale = heads, (width // heads) ** -0.5
        self.query, self.key, self.value, self.merge = (
            nn.Dense(width, flatten=False) for _ in range(4)
        )
        self.mlp = _sequence(
            nn.Dense(4 * width, flatten=False), nn.GELU(), nn.Dense(width, flatten=False)
        )
        self.dropout = nn.Dropout(0.1)
        self.first_norm, self.second_norm = nn.LayerNorm(), nn.LayerNorm()

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        query, key, value = (
            project(x).reshape((0, 0, self._heads, -1)).transpose((0, 2, 1, 3)).reshape((-3, 0, 0))
            for project in (self.query, self.key, self.value)
        )
        weights = F.softmax(F.batch_dot(query, key, transpose_b=True) * self._scale)
        heads = F.batch_dot(weights, value).reshape((-4, -1, self._heads, 0, 0))
        attended = self.merge(heads.transpose((0, 2, 1, 3)).reshape((0, 0, -1)))
        x = self.first_norm(x + self.dropout(attended))
        return self.second_norm(x + self.dropout(self.mlp(x)))


def _language_model(shape: tuple[int, ...], words: int, optimizer: str, *blocks: Any) -> Task:
    net = _sequence(*blocks, nn.Dense(words, flatten=False))
    tokens = _labels(words, shape), _labels(words, shape)
    return Task(net, gluon.loss.SoftmaxCELoss(), *tokens, optimizer, clips=True)


def _transformer(shape: tuple[int, ...]) -> Task:
    layers = (_EncoderLayer(256, 4) for _ in range(4))
    return _language_model(shape, 8000, "adam", nn.Embedding(8000, 256), *layers)


def _lstm(shape: tuple[int, ...]) -> Task:
    recurrent = gluon.rnn.LSTM(200, 2, input_size=200)
    return _language_model(shape, 10_000, "sgd", nn.Embedding(10_000, 200), recurrent)


def _style(shape: tuple[int, ...]) -> Task:
    layers = [(32, 1), (64, 2), (64, 1), (64, 1)]
    body = _convolutions(layers, lambda _: nn.InstanceNorm(scale=True), _relu)
    net = _sequence(*body, nn.Conv2DTranspose(3, 4, 2, 1))
    return Task(net, gluon.loss.L2Loss(), _images(shape), _images(shape), "adam")


def _segmenter(shape: tuple[int, ...]) -> Task:
    layers = [(32, 2), (64, 1), (128, 2), (128, 1)]
    body = _convolutions(layers, lambda n: gluon.contrib.nn.SyncBatchNorm(n, num_devices=1), _relu)
    labels = _labels(21, (shape[0], shape[2] // 4, shape[3] // 4))
    net = _sequence(*body, nn.Conv2D(21, 1))
    return Task(net, gluon.loss.SoftmaxCELoss(axis=1), _images(shape), labels)


def _face(shape: tuple[int, ...]) -> Task:
    layers = [(32, 1), (32, 2), (64, 1), (64, 2), (128, 1), (128, 2)]
    body = _convolutions(layers, lambda _: nn.BatchNorm(), lambda n: nn.PReLU(in_channels=n))
    embedding = nn.Dense(512), nn.BatchNorm(), nn.HybridLambda("L2Normalization")
    net = _sequence(*body, *embedding, nn.Dense(20_000))
    return Task(net, gluon.loss.SoftmaxCELoss(), _images(shape), _labels(20_000, shape[:1]))


def faster_rcnn(height: int, width: int) -> tuple[Any, list[Any], Any]:
    """GluonCV's, with an FPN on ResNet-18. Also a batch of one image, and its training task."""
    from gluoncv.data.transforms.presets.rcnn import FasterRCNNDefaultTrainTransform
    from gluoncv.model_zoo.rcnn.faster_rcnn.data_parallel import ForwardBackwardTask
    from gluoncv.model_zoo.rcnn.faster_rcnn.faster_rcnn import custom_faster_rcnn_fpn

    net = custom_faster_rcnn_fpn(
        classes=list("abc"), pretrained_base=False, base_network_name="resnet18_v1b",
        num_fpn_filters=64, num_box_head_dense_filters=256, short=height, max_size=width,
        min_stage=2, max_stage=6, strides=(4, 8, 16, 32, 64), roi_size=(14, 14), clip=4.14,
        rpn_channel=64, scales=(2, 4, 8, 16, 32), alloc_size=(96, 96), rpn_min_size=1,
        rpn_train_pre_nms=2000, rpn_train_post_nms=300, rpn_test_pre_nms=1000,
        rpn_test_post_nms=100, num_sample=64, max_num_gt=4,
    )  # fmt: skip
    # The backbone comes from a symbol, and has no initializers of its own.
    for names, fill in ("weight", mx.init.Xavier()), ("gamma|var", "ones"), ("beta|mean", "zeros"):
        net.features.collect_params(f".*({names})$").initialize(fill)
    net.features.collect_params(".*bias$").initialize("zeros")
    for parameter in net.collect_params().values():
        if parameter._data is None and not parameter._deferred_init:
            parameter.initialize()
    transform = FasterRCNNDefaultTrainTransform(height, width, net, ashape=96, multi_stage=True)
    image = mx.nd.array(np.random.randint(0, 256, (height, width, 3)), dtype="uint8")
    boxes = np.array([[0.1, 0.1, 0.5, 0.6, 0], [0.3, 0.2, 0.9, 0.9, 2]]) * [
        width,
        height,
        width,
        height,
        1,
    ]
    image, boxes, *targets = transform(image, boxes)
    batch = [mx.nd.array(each, dtype="float32").expand_dims(0) for each in (image, boxes)]
    batch += [
        mx.nd.concat(*(mx.nd.array(level).reshape(1, -1, *size) for level in levels), dim=1)
        for levels, size in zip(targets, [(), (4,), (4,)])
    ]
    net(batch[0])  # which gives the parameters their shapes
    loss = mx.gluon.loss
    losses = loss.SigmoidBCELoss(), loss.HuberLoss(1 / 9), loss.SoftmaxCELoss(), loss.HuberLoss()
    return net, batch, ForwardBackwardTask(net, None, *losses, mix_ratio=1, amp_enabled=False)


def wide_and_deep(rows: int, features: int, words: int, fields: int = 8) -> tuple[Any, Any]:
    """A Module on csr features and on categories, with row-sparse gradients. Also gives a batch."""
    wide, categories = mx.sym.var("wide", stype="csr"), mx.sym.var("categories")
    linear = mx.sym.sparse.dot(
        wide, mx.sym.var("wide_weight", shape=(features, 2), stype="row_sparse")
    )
    embedded = [
        mx.sym.Embedding(
            column, mx.sym.var(f"field{k}_weight", stype="row_sparse"), words, 16, sparse_grad=True
        )
        for k, column in enumerate(categories.split(fields, squeeze_axis=True))
    ]
    deep = mx.sym.concat(*embedded)
    for units in 256, 128:
        deep = mx.sym.Activation(mx.sym.FullyConnected(deep, num_hidden=units), "relu")
    scores = linear + mx.sym.FullyConnected(deep, num_hidden=2)
    module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"), ["wide", "categories"])
    module.bind(
        [("wide", (rows, features)), ("categories", (rows, fields))], [("softmax_label", (rows,))]
    )
    module.init_params(mx.init.Xavier())
    per_row = 20
    columns = np.arange(per_row) * (features // per_row) + np.random.randint(
        0, features // per_row, (rows, per_row)
    )
    parts = np.ones(columns.size), columns.ravel(), np.arange(rows + 1) * per_row
    data = [
        mx.nd.sparse.csr_matrix(parts, (rows, features), dtype="float32"),
        mx.nd.array(np.random.randint(0, words, (rows, fields))),
    ]
    return module, mx.io.DataBatch(data, [mx.nd.array(np.random.randint(0, 2, rows))])
