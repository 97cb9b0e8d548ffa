"""Small training programs, made from a seed, that use nothing of mxop's."""

import os
import pickle
import random
from dataclasses import dataclass
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet.gluon import nn

FRONT_ENDS = ["imperative", "hybrid", "static", "module"]
# The mode of the forward pass, whether it is recorded, and how many backward passes follow.
TRAIN, PREDICT, EVALUATE = (True, True, 1), (False, False, 0), (False, True, 1)
IRREGULAR = [(True, False, 0), (True, True, 0), (True, True, 2)]
EPS = 0.05  # large, so that stock's rounding errors stay small


def batch_norm(draw, channels):
    scale, center = draw.choice([(True, True)] * 3 + [(False, True), (True, False), (False, False)])
    flags = {"scale": scale, "center": center, "use_global_stats": draw.random() < 0.15}
    return nn.BatchNorm(momentum=draw.choice([0.5, 0.9]), epsilon=EPS, **flags), channels


def convolution(draw, _):
    channels, size = draw.choice([3, 4, 8, 16, 32]), draw.choice([1, 3])
    return nn.Conv2D(channels, size, padding=size // 2), channels


def concatenation(draw, _):
    block, half = mx.gluon.contrib.nn.HybridConcurrent(axis=1), draw.choice([4, 8, 16])
    block.add(nn.Conv2D(half, 1), nn.Conv2D(half, 1))
    return block, 2 * half


def channels_last_batch_norm(draw, channels):
    block = nn.HybridSequential()
    block.add(nn.HybridLambda(lambda F, x: x.transpose((0, 2, 3, 1))))
    block.add(nn.BatchNorm(axis=-1, epsilon=EPS))
    block.add(nn.HybridLambda(lambda F, x: x.transpose((0, 3, 1, 2))))
    return block, channels


def l2_normalization(draw, channels):
    mode = draw.choice(["instance", "channel", "spatial"])
    return nn.HybridLambda(lambda F, x: F.L2Normalization(x, mode=mode, eps=EPS)), channels


def normalize(draw, channels):
    block = nn.HybridSequential()
    block.add(nn.Conv2D(3, 1), mx.gluon.data.vision.transforms.Normalize((0.1, 0.2, 0.3), 2))
    return block, 3


def group_norm(draw, channels):
    groups = draw.choice([n for n in (1, 2, 4) if channels % n == 0])
    return nn.GroupNorm(groups, epsilon=EPS), channels


def fusable_chain(draw, channels):
    def sync(_, channels):
        return mx.gluon.contrib.nn.SyncBatchNorm(num_devices=1, epsilon=EPS), channels

    norm = draw.choice([batch_norm] * 3 + [sync, sync, channels_last_batch_norm, group_norm])
    activation = draw.choice(
        [
            lambda: nn.Activation("relu"),
            lambda: nn.HybridLambda(lambda F, x: F.clip(x, -0.5, 1)),
            lambda: nn.LeakyReLU(0.2),
            lambda: nn.PReLU(in_channels=channels),
        ]
    )
    block = nn.HybridSequential()
    block.add(norm(draw, channels)[0], activation())
    return block, channels


LAYERS = [
    *[fusable_chain] * 5,
    *[batch_norm] * 5,
    *[convolution] * 4,
    concatenation,
    channels_last_batch_norm,
    l2_normalization,
    normalize,
    group_norm,
    lambda draw, channels: (nn.LayerNorm(draw.choice([1, -1]), epsilon=EPS), channels),
    lambda draw, channels: (nn.InstanceNorm(epsilon=EPS, scale=True), channels),
    lambda draw, channels: (nn.Activation(draw.choice(["relu", "tanh", "sigmoid"])), channels),
    lambda draw, channels: (nn.AvgPool2D(3, 1, 1), channels),
]


class Network(nn.HybridBlock):
    """Each use of a layer is (its index, whether its input is added to its output)."""

    def __init__(self, draw, channels):
        super().__init__(prefix="")
        self.layers, self.uses = [], []
        for index in range(draw.randint(2, 6)):
            with mx.gluon.Block(prefix=f"layer{index}_").name_scope():
                layer, after = draw.choice(LAYERS)(draw, channels)
            self.register_child(layer)
            self.layers.append(layer)
            keeps_shape, channels = after == channels, after
            repeats = 2 if keeps_shape and draw.random() < 0.15 else 1
            self.uses += [(index, keeps_shape and draw.random() < 0.25) for _ in range(repeats)]
        self.head = nn.Dense(2, prefix="head_")

    def hybrid_forward(self, F, x):
        for index, is_residual in self.uses:
            y = self.layers[index](x)
            x = (F.relu(x + y) if index % 2 else y + x) if is_residual else y
        return self.head(x)


@dataclass
class Outcome:
    description: str
    arrays: dict  # by (pass, kind, name)
    passes: list
    frozen_states: set  # of frozen layers that no gradient passes through
    is_regular: bool  # each BatchNorm that is not frozen has one backward pass for each forward


class Program:
    def __init__(self, seed):
        draw, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.front_end = FRONT_ENDS[seed % len(FRONT_ENDS)]
        self.is_monitored = seed // len(FRONT_ENDS) % 2  # which keeps a module from being fused
        self.shape = (3, draw.choice([3, 8, 16]), 4, 5)
        self.net = Network(draw, self.shape[1])
        self.wants_dx = draw.random() < 0.25
        self.passes = draw.choices([TRAIN] * 6 + [PREDICT, EVALUATE] * 2 + IRREGULAR, k=3)
        backbone = draw.choice([0, draw.randint(1, len(self.net.layers))])
        self.frozen = [i < backbone or draw.random() < 0.1 for i in range(len(self.net.layers))]

        self.net.initialize()
        self.net.infer_shape(mx.nd.zeros(self.shape))
        self.parameters = self.net.collect_params()
        for name, parameter in self.parameters.items():
            parameter._finish_deferred_init()
            spread = 2 / np.sqrt(np.prod(parameter.shape[1:]))
            low, high = (0.5, 1.5) if name.endswith(("gamma", "var")) else (-spread, spread)
            parameter.set_data(mx.nd.array(self.rng.uniform(low, high, parameter.shape)))
        self.classify_layers()

    def classify_layers(self):
        self.frozen_states, has_gradient = set(), self.wants_dx
        self.is_regular = not set(self.passes) & set(IRREGULAR)
        for index, (layer, is_frozen) in enumerate(zip(self.net.layers, self.frozen)):
            own = layer.collect_params()
            could_learn = any(parameter.grad_req != "null" for parameter in own.values())
            if is_frozen:
                own.setattr("grad_req", "null")
            has_gradient |= could_learn and not is_frozen
            states = {name for name in own if "running" in name}
            if is_frozen and could_learn and not has_gradient:
                self.frozen_states |= states
            elif states:
                is_shared = sum(used == index for used, _ in self.net.uses) > 1
                self.is_regular &= has_gradient and not is_shared

    def run(self):
        arrays = {}
        one_pass = self.with_module() if self.front_end == "module" else self.with_gluon()
        for number, how in enumerate(self.passes):
            x = mx.nd.array(self.rng.normal(number, 1 + number, self.shape))
            dy = mx.nd.array(self.rng.normal(size=(len(x), 2)))
            for kind, name, array in one_pass(x, dy, *how):
                mx.nd.waitall()  # executors do not tell the engine that they write auxiliary states
                arrays[number, kind, name] = array.asnumpy()
        description = f"{self.front_end} {self.passes} {self.net.uses} {self.frozen}\n{self.net}"
        return Outcome(description, arrays, self.passes, self.frozen_states, self.is_regular)

    def with_gluon(self):
        static = self.front_end == "static"
        self.net.hybridize(self.front_end != "imperative", static_alloc=static, static_shape=static)

        def one_pass(x, dy, train, recorded, backward_passes):
            if self.wants_dx:
                x.attach_grad()
            with (mx.autograd.record if recorded else mx.autograd.pause)(train_mode=train):
                y = self.net(x)
            yield "output", "y", y
            for _ in range(backward_passes):
                y.backward(dy, retain_graph=True, train_mode=train)
            if self.wants_dx and backward_passes:
                yield "gradient", "x", x.grad
            for name, parameter in self.parameters.items():
                yield "state", name, parameter.data()
                if parameter.grad_req != "null" and backward_passes:
                    yield "gradient", name, parameter.grad()

        return one_pass

    def with_module(self):
        symbol = self.net(mx.sym.var("data"))
        states = symbol.list_auxiliary_states()
        values = {name: parameter.data() for name, parameter in self.parameters.items()}
        weights = {name: array for name, array in values.items() if name not in states}
        fixed = [name for name in weights if self.parameters[name].grad_req == "null"]
        module = mx.mod.Module(symbol, label_names=None, fixed_param_names=fixed)
        module.bind([("data", self.shape)], inputs_need_grad=self.wants_dx)
        module.set_params(weights, {name: values[name] for name in states})
        (executor,) = module._exec_group.execs
        seen = []  # hidden outputs too
        if self.is_monitored:
            executor.set_monitor_callback(
                lambda name, handle: seen.append((name.decode(), as_array(handle).copy()))
            )

        def one_pass(x, dy, train, _, backward_passes):
            seen.clear()
            module.forward(mx.io.DataBatch([x]), is_train=train)
            yield "output", "y", executor.outputs[0]
            for number, (name, array) in enumerate(list(seen)):
                yield "output", f"{number} {name}", array
            if backward_passes:  # a second would find the first one's results in its inputs' memory
                executor.backward([dy], is_train=train)
            for name, array in {**executor.arg_dict, **executor.aux_dict}.items():
                yield "state", name, array
            for name, array in executor.grad_dict.items():
                if array is not None and backward_passes:
                    yield "gradient", name, array

        return one_pass


def as_array(handle):
    return mx.nd.NDArray(mx.base.ctypes.cast(handle, mx.base.NDArrayHandle), writable=False)


def save_outcomes(seeds, folder):
    """Each program gets a process of its own, as stock ends the process on some."""
    for seed in seeds:
        if child := os.fork():
            os.waitpid(child, 0)
            continue
        try:
            outcome = Program(seed).run()
        except Exception as error:
            outcome = repr(error)
        Path(folder, str(seed)).write_bytes(pickle.dumps(outcome))
        os._exit(0)


def load_outcome(seed, folder):
    """An Outcome, or else the text of what went wrong."""
    path = Path(folder, str(seed))
    return pickle.loads(path.read_bytes()) if path.exists() else "the process was killed"
