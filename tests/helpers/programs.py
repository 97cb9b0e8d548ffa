"""Small training programs, made from a seed, that use nothing of mxop's.

The first seeds put each layer of layers.REPLACED before and after each of layers.STOCK. The next
draw longer networks from both, and later ones start again with other choices.
"""

import itertools
import random
import re

import mxnet as mx
import numpy as np
from mxnet.gluon import nn

from layers import REPLACED, STOCK, convolution, detached
from update_steps import UPDATES, run_operator

ROUND = len(REPLACED) * len(STOCK) + 150
FRONT_ENDS = ["imperative", "hybrid", "static", "module"]
# The mode of the forward pass, whether it is recorded, and how many backward passes follow.
TRAIN, PREDICT, EVALUATE = (True, True, 1), (False, False, 0), (False, True, 1)
IRREGULAR = [(True, False, 0), (True, True, 0), (True, True, 2)]


def names_of_layers(seed, draw):
    (ours, before), others = divmod(seed % ROUND, len(STOCK)), list(STOCK)
    if ours < len(REPLACED):
        after = (before + ours + seed // ROUND) % len(STOCK)
        names = [("stock", others[before]), ("replaced", list(REPLACED)[ours])]
        names.append(("stock", others[after]))
        # A convolution makes the data blocked, which stock's slice refuses. Another, the gradient.
        first = draw.random() < 0.9 and not others[before].startswith(("slice ", "scale"))
        convolve = [("stock", "convolution")]
        return convolve * first + names + convolve * (draw.random() < 0.5)
    pool = [("replaced", name) for name in REPLACED] + [("stock", name) for name in STOCK]
    pool += [("stock", "convolution"), ("replaced", "BatchNorm")] * 12
    return draw.choices(pool, k=draw.randint(3, 6))


class Network(nn.HybridBlock):
    """It may also have a branch that no gradient enters, and an output that nothing uses."""

    def __init__(self, names, draw, shape):
        super().__init__(prefix="")
        self.layers, self.repeats = [], []
        with mx.gluon.Block(prefix="side_").name_scope():
            self.teacher = nn.HybridSequential()
            if draw.random() < 0.15:
                self.teacher.add(
                    convolution(draw, shape), REPLACED["BatchNorm + relu"](draw, shape)
                )
            self.unused = nn.Dense(2) if draw.random() < 0.25 else None
        for index, (kind, name) in enumerate(names):
            with mx.gluon.Block(prefix=f"layer{index}_").name_scope():
                layer = (STOCK if kind == "stock" else REPLACED)[name](draw, shape)
            self.register_child(layer)
            self.layers.append(layer)
            before, (shape,) = shape, layer(mx.sym.var("x")).infer_shape(x=shape)[1]
            self.repeats.append(1 + (shape == before and draw.random() < 0.05))

    def hybrid_forward(self, F, x):
        y = x + detached(self.teacher(x)) if len(self.teacher) else x
        for layer, repeats in zip(self.layers, self.repeats):
            for _ in range(repeats):
                y = layer(y)
        return [y, self.unused(x)] if self.unused else [y]


class Program:
    """Another `attempt` has the same network and passes, with other numbers."""

    def __init__(self, seed, attempt):
        draw, self.rng = random.Random(seed), np.random.default_rng([seed, attempt])
        mx.random.seed(seed)
        self.names = names_of_layers(seed, draw)
        self.front_end, self.is_monitored = draw.choice(FRONT_ENDS), draw.random() < 0.25
        needs_images = {"normalize", "to_tensor"} & {name for _, name in self.names}
        image = (3, 4) if needs_images else draw.choice([(5,), *[(3, 4)] * 4, (2, 3, 2)])
        self.shape = (draw.choice([1, 2, 3]), draw.choice([16, 16, 32]), *image)
        self.net = Network(self.names, draw, self.shape)
        self.wants_dx = draw.random() < 0.5
        # Stock can predict with some networks that it cannot train.
        self.passes = [PREDICT, draw.choice([TRAIN, EVALUATE, *IRREGULAR]), TRAIN]
        if {"max pooling", "BatchNormWithReLU", "RNN"} & {n for _, n in self.names}:
            # In predict mode, stock's leave unwritten what their backward passes read.
            self.passes = [TRAIN if how == EVALUATE else how for how in self.passes]
        self.update = draw.choice(list(UPDATES))
        backbone = draw.choice([0, 0, 0, draw.randrange(len(self.names))])
        self.frozen = [i < backbone or draw.random() < 0.05 for i in range(len(self.names))]

        self.parameters = self.net.collect_params()
        self.initialize()
        for layer in itertools.compress(self.net.layers, self.frozen):
            layer.collect_params().setattr("grad_req", "null")
        trunk = [p for name, p in self.parameters.items() if name.startswith("layer")]
        self.wants_dx |= all(parameter.grad_req == "null" for parameter in trunk)

    def initialize(self):
        self.net.initialize(mx.init.Zero())
        self.net.infer_shape(mx.nd.zeros(self.shape))
        for name, parameter in self.parameters.items():
            parameter._finish_deferred_init()
            spread = 2 / np.sqrt(np.prod(parameter.shape[1:]))
            low, high = (0.5, 1.5) if name.endswith(("gamma", "var")) else (-spread, spread)
            parameter.set_data(mx.nd.array(self.rng.uniform(low, high, parameter.shape)))

    def idle_states(self):
        """A Module cannot tell a beta that is frozen from one that is left out."""

        def is_idle(prefix):
            gamma, beta = (self.parameters[prefix + name] for name in ("gamma", "beta"))
            has_beta = (
                beta.grad_req != "null" if self.front_end == "module" else beta._differentiable
            )
            return not gamma._differentiable and not has_beta

        prefixes = [name.partition("running")[0] for name in self.parameters if "running" in name]
        states = "running_mean", "running_var", "gamma"  # which an update fills with ones
        return {prefix + name for prefix in filter(is_idle, prefixes) for name in states}

    def run(self, outcome):
        """Fills the outcome, and yields after each pass."""
        outcome.description = f"{self.front_end} {self.shape} {self.names} {self.passes}"
        outcome.idle_states = self.idle_states()
        one_pass = self.with_module() if self.front_end == "module" else self.with_gluon()
        for number, how in enumerate(self.passes):
            x = mx.nd.array(self.rng.normal(number, 1 + number, self.shape))
            results = {(kind, name): array for kind, name, array in one_pass(x, *how)}
            if ("gradient", "x") in results:
                updated = run_operator(self.update, x, results["gradient", "x"])
                results["gradient", self.update] = updated
            outcome.add(number, how, ((*key, array) for key, array in results.items()))
            yield

    def head_gradient(self, y):
        return mx.nd.array(self.rng.normal(size=y.shape))

    def with_gluon(self):
        static = self.front_end == "static"
        self.net.hybridize(self.front_end != "imperative", static_alloc=static, static_shape=static)

        def one_pass(x, train, recorded, backward_passes):
            if self.wants_dx:
                x.attach_grad()
            with (mx.autograd.record if recorded else mx.autograd.pause)(train_mode=train):
                y, *_ = self.net(x)
            yield "output", "y", y
            for _ in range(backward_passes):
                y.backward(self.head_gradient(y), retain_graph=True, train_mode=train)
            if self.wants_dx and backward_passes:
                yield "gradient", "x", x.grad
            for name, parameter in self.parameters.items():
                yield "state", name, parameter.data()
                if parameter.grad_req != "null" and backward_passes:
                    yield "gradient", name, parameter.grad()
                    # A Trainer refuses a gradient that no backward pass has written.
                    yield "state", f"{name} is fresh", mx.nd.array([parameter.data()._fresh_grad])

        return one_pass

    def with_module(self):
        symbol = mx.sym.Group(self.net(mx.sym.var("data")))
        states = symbol.list_auxiliary_states()
        values = {name: parameter.data() for name, parameter in self.parameters.items()}
        weights = {name: array for name, array in values.items() if name not in states}
        fixed = [name for name in weights if self.parameters[name].grad_req == "null"]
        module = mx.mod.Module(symbol, label_names=None, fixed_param_names=fixed)
        module.bind([("data", self.shape)], inputs_need_grad=self.wants_dx)
        module.set_params(weights, {name: values[name] for name in states})
        (executor,) = module._exec_group.execs
        seen = []

        def keep_normalizations(name, handle):
            """With their hidden outputs. Other operators leave some of theirs unwritten."""
            array = as_array(handle)
            if re.search(r"[a-z\d]norm", name.decode()) and b"workspace" not in name:
                seen.append((name.decode(), array.copy()))

        if self.is_monitored:  # which keeps a module from being fused
            executor.set_monitor_callback(keep_normalizations)

        def one_pass(x, train, _, backward_passes):
            seen.clear()
            module.forward(mx.io.DataBatch([x]), is_train=train)
            y, *others = executor.outputs
            yield "output", "y", y
            for number, (name, array) in enumerate(list(seen)):
                yield "output", f"{number} {name}", array
            if backward_passes:  # a second would find the first one's results in its inputs' memory
                heads = [self.head_gradient(y), *map(mx.nd.zeros_like, others)]
                executor.backward(heads, is_train=train)
            for name, array in {**executor.arg_dict, **executor.aux_dict}.items():
                yield "state", name, array
            for name, array in executor.grad_dict.items():
                if array is not None and backward_passes:
                    yield "gradient", "x" if name == "data" else name, array

        return one_pass


def as_array(handle):
    return mx.nd.NDArray(mx.base.ctypes.cast(handle, mx.base.NDArrayHandle), writable=False)
