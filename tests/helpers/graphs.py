"""Small symbols, made from a seed, that break what a rewrite might assume.

They have branches that get no gradient and hold values at which a derivative is infinite, sparse
inputs and gradients, declared dtypes and long chains. Each runs with some requests, in each mode.
"""

import itertools
import random

import mxnet as mx
import numpy as np
from mxnet import symbol as F

ROWS, WIDTH = 4, 6
FRONT_ENDS = ["hybrid", "static", "simple_bind", "bind", "module"]
REQUESTS = ["write", "add", "null", "some"]
# The mode of the forward pass, whether it is recorded, and how many backward passes follow.
MODES = [(False, False, 0), (True, False, 0), (False, True, 1), (True, True, 1)]
SETUPS = list(itertools.product(FRONT_ENDS, REQUESTS))
ROUND = 40 * len(SETUPS)

# These keep zeros, and so a sparse array stays sparse.
SPARSE_STEPS = [lambda y: y * 1.5, lambda y: y / 2, F.abs, F.negative, F.tanh, F.square]
DENSE_STEPS = [lambda y: y + 0.25, F.sigmoid, lambda y: y.clip(-1, 2), lambda y: y * F.softsign(y)]
# Finite, but with an infinite derivative wherever y is not positive.
SINGULAR = [
    lambda y: F.sqrt(F.square(F.relu(y)) * 2),
    lambda y: F.maximum(F.log(F.relu(y) * 2), -3),
    lambda y: (F.relu(y) * 2) ** 0.5,
    lambda y: F.minimum(1 / (F.relu(y) * 2), 3),
]
# Each joins a branch to y, and gives it no gradient.
JOINS = {
    "stop_gradient": lambda y, branch: y + F.stop_gradient(branch),
    "stop_gradient inside": lambda y, branch: y + F.tanh(F.stop_gradient(branch) * 2),
    "comparison": lambda y, branch: y * (branch > 0.7),
    "argmax": lambda y, branch: F.broadcast_add(y, F.argmax(branch, 1, keepdims=True)),
    "where": lambda y, branch: F.where(branch, y * 2, -y),
    "where in a chain": lambda y, branch: F.where(branch * 2, F.tanh(y * 2), y * 2 + 1) * 2,
    "zeros_like": lambda y, branch: y + F.zeros_like(branch),
}


class Builder:
    """Each method with a place in PARTS takes y, and returns a symbol of the same shape."""

    def __init__(self, draw):
        self.draw, self.notes = draw, []

    def choose(self, options):
        self.notes.append(self.draw.choice(list(options)))
        return options[self.notes[-1]]

    def steps(self, y, pool=SPARSE_STEPS + DENSE_STEPS):
        for step in self.draw.choices(pool, k=self.draw.randint(2, 4)):
            y = step(y)
        return y

    def sparse_steps(self, y):
        return self.steps(y, SPARSE_STEPS)

    def long_chain(self, y):
        step = self.draw.choice([lambda y: y**0.5, lambda y: y**-0.5, F.softsign, F.rsqrt])
        y = F.abs(y) + 1
        for _ in range(self.draw.randint(9, 30)):
            y = step(y)
        return y

    def dense(self, y):
        return F.FullyConnected(y, num_hidden=WIDTH)

    def norm(self, y):
        return F.BatchNorm(y, fix_gamma=False, eps=0.05)

    def layer(self, y):
        ending = self.draw.choice([F.identity, F.relu, self.steps, self.long_chain, F.Dropout])
        return ending(self.norm(self.dense(y)))

    def singular(self, y):
        return self.draw.choice(SINGULAR)(y)

    def stopped_branch(self, y):
        branches = {
            "singular": self.singular,
            "shuffled": lambda y: F.exp(F.shuffle(y) / 8),
            "residual": lambda y: F.relu(self.norm(y * 2) + self.singular(y)),
        }
        return self.choose(JOINS)(y, self.choose(branches)(y))

    def sparse_gradient(self, y):
        """Stock's gradient of the table is row-sparse, even through the steps."""
        table = self.sparse_steps(F.var(f"table{len(self.notes)}", shape=(9, WIDTH)) * 2)
        rows = F.arange(0, 2 * ROWS, 2)
        return y + F.Embedding(rows, table, input_dim=9, output_dim=WIDTH, sparse_grad=True)

    def product(self, y):
        """With csr data, the weight's gradient is row-sparse."""
        weight = F.var(f"factor{len(self.notes)}", shape=(WIDTH, WIDTH))
        return F.dot(y, F.abs(weight * 2) / 4)

    def made_sparse(self, y):
        stype = self.draw.choice(["csr", "row_sparse"])
        return self.sparse_steps(F.cast_storage(F.relu(y), stype))

    def build(self, x, dtype):
        parts = [self.steps, self.sparse_steps, self.long_chain, self.made_sparse]
        if dtype != "float16":  # in which stock has no products, and other sums than ours
            parts += [self.stopped_branch] * 4 + [self.layer] * 2
            parts += [self.sparse_gradient, self.product]
        y = x
        for part in self.draw.choices(parts, k=self.draw.randint(1, 2)):
            self.notes.append(part.__name__)
            y = part(y)
        return y


class Program:
    """Another `attempt` has the same symbol and passes, with other numbers."""

    def __init__(self, seed, attempt):
        draw, self.rng = random.Random(seed), np.random.default_rng([seed, attempt])
        mx.random.seed(seed)
        self.front_end, request = SETUPS[seed % len(SETUPS)]
        self.dtype = draw.choice(["float32"] * 6 + ["float16", "float64"])
        stype = draw.choice(["default"] * 4 + ["csr", "row_sparse"])
        # An executor learns these either from the variable, or from the call that binds it.
        self.declared = {"dtype": self.dtype, "stype": stype} if draw.random() < 0.5 else {}
        builder = Builder(draw)
        self.symbol = builder.build(F.var("x", **self.declared), self.dtype)
        self.requests = {
            name: draw.choice(REQUESTS[:3]) if request == "some" else request
            for name in self.symbol.list_arguments()
        }
        for name in self.requests:  # stock gives a bias no gradient if its weight is frozen
            if name.endswith("bias") and self.requests[name.replace("bias", "weight")] == "null":
                self.requests[name] = "null"
        self.passes = draw.sample(MODES, len(MODES))
        if set(self.requests.values()) == {"null"}:
            self.passes = [(train, recorded, 0) for train, recorded, _ in self.passes]
        # A block may get another kind of array in a later call.
        may_change = self.front_end == "hybrid" and not self.declared
        self.stypes = [draw.choice([stype, "default"]) if may_change else stype for _ in MODES]
        self.description = (
            f"{self.front_end} {self.dtype} {self.stypes} declared={bool(self.declared)} "
            f"{builder.notes} {self.requests} {self.passes}"
        )
        weights, _, states = self.symbol.infer_shape(x=(ROWS, WIDTH))
        shapes = zip([*self.requests, *self.symbol.list_auxiliary_states()], weights + states)
        self.values = {name: self.array(self.rng.uniform(0.25, 1, s)) for name, s in shapes}

    def array(self, values):
        return mx.nd.array(values, dtype=self.dtype)

    def data(self, stype):
        values = self.rng.normal(size=(ROWS, WIDTH)) * self.rng.integers(0, 2, (ROWS, WIDTH))
        return self.array(values * (np.arange(ROWS) != 1)[:, None]).tostype(stype)

    def run(self, outcome):
        """Fills the outcome, and yields after each pass."""
        outcome.description = self.description
        is_block = self.front_end in ("hybrid", "static")
        one_pass = self.with_block() if is_block else self.with_executor()
        for number, (how, stype) in enumerate(zip(self.passes, self.stypes)):
            dy = self.array(self.rng.normal(size=(ROWS, WIDTH)))
            outcome.add(number, how, one_pass(self.data(stype), dy, *how))
            yield

    def with_block(self):
        static = self.front_end == "static"
        block = mx.nd.CachedOp(self.symbol, [("static_alloc", static), ("static_shape", static)])

        def one_pass(x, dy, train, recorded, backward_passes):
            inputs = {**self.values, "x": x}
            learned = [name for name, request in self.requests.items() if request != "null"]
            for name in learned:
                inputs[name].attach_grad(self.requests[name], "default")
            with (mx.autograd.record if recorded else mx.autograd.pause)(train_mode=train):
                y = block(*(inputs[name] for name in self.symbol.list_inputs()))
            yield "output", "y", y
            if backward_passes:
                y.backward(dy, train_mode=train)
                yield from (("gradient", name, inputs[name].grad) for name in learned)
            yield from (("state", name, array) for name, array in inputs.items())

        return one_pass

    def bind(self):
        shape, stype = (ROWS, WIDTH), self.stypes[0]
        if self.front_end == "module":
            fixed = [name for name, request in self.requests.items() if request == "null"]
            module = mx.mod.Module(self.symbol, ["x"], None, fixed_param_names=set(fixed) - {"x"})
            learns = len(fixed) < len(self.requests)
            module.bind([mx.io.DataDesc("x", shape, self.dtype)], None, learns, "x" not in fixed)
            return module._exec_group.execs[0]
        if self.front_end == "simple_bind":
            given = {} if self.declared else {"type_dict": {"x": self.dtype}}
            given.update({} if self.declared else {"stype_dict": {"x": stype}})
            return self.symbol.simple_bind(mx.cpu(), self.requests, x=shape, **given)
        # Even an argument that asks for no gradient gets an array for one.
        arguments = {name: self.values[name] for name in self.requests}
        gradients = {name: array * 0 for name, array in arguments.items()}
        states = [self.values[name] for name in self.symbol.list_auxiliary_states()]
        arguments["x"] = self.data(stype)
        return self.symbol.bind(mx.cpu(), arguments, gradients, self.requests, states)

    def with_executor(self):
        executor = self.bind()
        inputs = {**executor.arg_dict, **executor.aux_dict}
        for name in inputs.keys() - {"x"}:
            self.values[name].astype(inputs[name].dtype).copyto(inputs[name])

        def one_pass(x, dy, train, _, backward_passes):
            x.copyto(inputs["x"])
            yield "output", "y", executor.forward(is_train=train)[0]
            if backward_passes:
                executor.backward(dy, is_train=train)
                for name, request in self.requests.items():
                    gradient = executor.grad_dict.get(name)
                    # Stock adds a sparse gradient to memory that nothing has written.
                    if request == "write" or (request == "add" and gradient.stype == "default"):
                        yield "gradient", name, gradient
            yield from (("state", name, array) for name, array in inputs.items())

        return one_pass
