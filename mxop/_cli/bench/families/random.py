"""Layers of random kinds and shapes, in each way of running them. It looks for the slow ones."""

from __future__ import annotations

import math
import random
from typing import Any, Callable, Dict, Iterator, Tuple

from mxop._opinfo._case import Case

LAYERS = 100
WAYS = "imperative", "hybridized", "executor"
MOST_ELEMENTS, MOST_WEIGHTS, MOST_MULTIPLICATIONS = 5e6, 8e6, 2e9

# The name of a Gluon block or of an operator, the data's shape, and the arguments.
Layer = Tuple[str, Tuple[int, ...], Dict[str, Any]]


class Draw(random.Random):
    """Each method that KINDS names gives a layer, or None if the one that it drew is too large."""

    def size(self, most: int, least: int = 1) -> int:
        """Each order of magnitude is as likely."""
        return int(least * ((most + 1) / least) ** self.random())

    def channels(self, most: int = 2048) -> int:
        usual = [3, *(2**n for n in range(3, 12) if 2**n <= most), 24, 96]
        return self.choice(usual) if self.random() < 0.7 else self.size(most)

    def images(self, sides: int, channels: int) -> tuple[int, ...]:
        side = self.size([2_000_000, 2048, 32][sides - 1])
        image = [max(round(side * self.choice([1, 1, 0.75])), 1) for _ in range(sides)]
        return (self.choice([1, 1, self.size(64)]), channels, *image)

    def convolution(self) -> Layer | None:
        sides, inputs = self.choice([1, 2, 2, 2, 2, 2, 2, 3]), self.channels()
        groups = self.choice([1, 1, 1, 1, inputs, math.gcd(inputs, self.choice([2, 4, 32]))])
        outputs = inputs if groups > 1 else self.channels()
        window, stride = self.choice([1, 1, 3, 3, 3, 5, 7]), self.choice([1, 1, 1, 2])
        dilation = self.choice([1, 1, 1, 1, 2, self.size(36)]) if window == 3 else 1
        shape = self.images(sides, inputs)
        pixels = math.prod(shape) / inputs / stride**sides
        weights = outputs * inputs // groups * window**sides
        if weights > MOST_WEIGHTS or pixels * weights > MOST_MULTIPLICATIONS:
            return None
        arguments = {"channels": outputs, "kernel_size": window, "strides": stride}
        arguments.update(padding=window // 2 * dilation, dilation=dilation, groups=groups)
        arguments["use_bias"], name = self.random() < 0.5, f"Conv{sides}D"
        stock_can_transpose = outputs > 1 and (sides < 3 or dilation == 1)
        if self.random() < 0.15 and stock_can_transpose:
            name, pixels = f"{name}Transpose", pixels * stride ** (2 * sides)
            arguments["in_channels"] = inputs  # with groups, stock cannot infer it
        return (name, shape, arguments) if pixels * outputs < MOST_ELEMENTS else None

    def dense(self) -> Layer | None:
        rows, inputs, units = self.size(100_000), self.size(1_000_000), self.size(50_000)
        fits = inputs * units < MOST_WEIGHTS and rows * inputs * units < MOST_MULTIPLICATIONS
        layer = "Dense", (rows, inputs), {"units": units}
        return layer if fits and rows * units < MOST_ELEMENTS else None

    def pooling(self) -> Layer | None:
        sides, kind = self.choice([1, 2, 2]), self.choice(["Max", "Avg"])
        shape, window = self.images(sides, self.channels()), self.choice([2, 2, 3, 3, 4, 7])
        if self.random() < 0.3:
            return f"Global{kind}Pool{sides}D", shape, {}
        arguments = {"pool_size": window, "strides": self.choice([1, 2, window])}
        return (f"{kind}Pool{sides}D", shape, arguments) if min(shape[2:]) >= window else None

    def resizing(self) -> Layer | None:
        shape, side = self.images(2, self.channels()), self.size(512)
        if math.prod(shape[:2]) * side**2 > MOST_ELEMENTS:
            return None
        if side <= min(shape[2:]) and self.random() < 0.5:
            return "AdaptiveAvgPooling2D", shape, {"output_size": side}
        return "BilinearResize2D", shape, {"height": side, "width": side}

    def recurrent(self) -> Layer | None:
        shape, units = (self.size(1000), self.size(128), self.size(1024)), self.size(1024)
        if 4 * math.prod(shape[:2]) * units * max(units + shape[2], 400) > MOST_MULTIPLICATIONS:
            return None
        arguments = {"hidden_size": units, "bidirectional": self.random() < 0.25}
        return self.choice(["LSTM", "GRU", "RNN"]), shape, arguments

    def other(self) -> Layer | None:
        name = self.choice(["BatchNorm", "LayerNorm", "InstanceNorm", "softmax", "GELU", "PReLU"])
        return name, self.images(self.choice([1, 2]), self.channels()), {}

    KINDS = (*[convolution] * 6, dense, dense, pooling, pooling, resizing, recurrent, other)

    def layer(self) -> Layer:
        kind = self.choice(self.KINDS)
        while not (layer := kind(self)) or math.prod(layer[1]) > MOST_ELEMENTS:
            pass
        return layer


def draw_cases(seed: int) -> Iterator[Case]:
    draw = Draw(seed)
    for _ in range(LAYERS):
        name, shape, own = draw.layer()
        # Stock cannot train other convolutions with a BatchNorm.
        has_ending = name in ("Conv2D", "Dense") and draw.random() < 0.3
        words = [f"{key} {value}" for key, value in own.items()] + [
            "+ BatchNorm + relu"
        ] * has_ending
        for way, train in ((way, train) for train in (False, True) for way in WAYS):
            yield Case(
                name,
                shape,
                detail=", ".join([*words, way]),
                train=train,
                against_torch=False,
                family="random",
                arguments={"own": own, "has_ending": has_ending, "way": way},
            )


def _network(case: Case) -> Any:
    import mxnet as mx
    from mxnet.gluon import nn

    name, own = case.operator, case.arguments["own"]
    net = nn.HybridSequential()
    if block := getattr(nn, name, None):
        net.add(block(**own))
    elif block := getattr(mx.gluon.rnn, name, None):
        net.add(block(**own, input_size=case.shape[2]))
    else:
        net.add(nn.HybridLambda(lambda F, x: getattr(F.contrib if own else F, name)(x, **own)))
    if case.arguments["has_ending"]:
        net.add(nn.BatchNorm(), nn.Activation("relu"))
    net.initialize(mx.init.Normal(0.05))
    return net


def mxnet_step(case: Case) -> Callable[[], object]:
    """A small layer runs several times, since waking the engine can take longer than it does."""
    run, count = _one_run(case), 8 if math.prod(case.shape) < 20_000 else 1

    def step() -> None:
        for _ in range(count):
            run()

    return step


def _one_run(case: Case) -> Callable[[], object]:
    import mxnet as mx

    net, way = _network(case), case.arguments["way"]
    x = mx.nd.random.uniform(-1, 1, case.shape)
    net.hybridize(way == "hybridized")
    with mx.autograd.pause(train_mode=True):  # since predicting would reorder stock's weights
        dy = mx.nd.random.uniform(-1, 1, net(x).shape)
    x.attach_grad()

    def train() -> None:
        with mx.autograd.record():
            y = net(x)
        y.backward(dy)

    if way != "executor":
        return train if case.train else lambda: net(x)
    request = "write" if case.train else "null"
    executor = net(mx.sym.var("x")).simple_bind(mx.cpu(), request, x=case.shape)
    arrays = {**executor.arg_dict, **executor.aux_dict}
    for name, array in arrays.items():
        (x if name == "x" else net.collect_params()[name].data()).copyto(array)
    return lambda: (executor.forward(case.train), case.train and executor.backward(dy))
