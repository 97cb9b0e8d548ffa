"""The models that are timed, made of stock Gluon blocks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable

import mxnet as mx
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
