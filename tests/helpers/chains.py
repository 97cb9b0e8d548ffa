"""A normalization and what follows it: as a block, and in float64."""

from dataclasses import dataclass, field

import mxnet as mx
import numpy as np

from support import blocked, from_mx, to_mx

EPS, MOMENTUM, GROUPS = 1e-3, 0.75, 2
BATCH_NORMS = ("BatchNorm", "SyncBatchNorm", "BatchNormWithReLU")
FRONT_ENDS = ("hybrid", "static", "bind")
# Of an array's largest element. A gradient in 16 bits is rounded twice.
TOLERANCES = {"float64": 1e-13, "float32": 3e-6, "float16": 2e-3, "bfloat16": 2e-2}


@dataclass
class Chain:
    norm: str = "BatchNorm"  # or None
    activation: str = "Activation"  # or relu, clip, leaky, prelu, None
    addend: str = ""  # "first" or "last"
    shape: tuple = (3, 4, 5, 7)
    axis: int = 1
    dtype: str = "float32"
    train: bool = True
    blocked: bool = False
    feeds_a_convolution: bool = False  # one that changes no value
    bounds: tuple = (-0.25, 1.5)
    slope: float = 0.125
    one_slope: bool = False
    gamma_per_group: bool = False
    requests: dict = field(default_factory=dict)
    given: dict = field(default_factory=dict)  # in place of drawn values

    def __call__(self, F, arrays):
        y, channels = self.compute(F, arrays), self.shape[self.axis]
        if not self.feeds_a_convolution:
            return y
        identity = F.eye(channels).reshape((channels, channels, 1, 1))
        return F.Convolution(y, identity, kernel=(1, 1), num_filter=channels, no_bias=True)

    def compute(self, F, arrays):
        y = self.normalize(F, arrays) if self.norm else arrays["x"]
        if self.addend:
            y = arrays["extra"] + y if self.addend == "first" else y + arrays["extra"]
        if self.norm == "BatchNormWithReLU" or not self.activation:
            return y
        return {
            "Activation": lambda: F.Activation(y, act_type="relu"),
            "relu": lambda: F.relu(y),
            "clip": lambda: F.clip(y, *self.bounds),
            "leaky": lambda: F.LeakyReLU(y, slope=self.slope),
            "prelu": lambda: F.LeakyReLU(y, arrays["extra"], act_type="prelu"),
        }[self.activation]()

    def normalize(self, F, arrays):
        inputs = [arrays[name] for name in ("x", "gamma", "beta", "mean", "var") if name in arrays]
        arguments = {"eps": EPS}
        if self.norm in BATCH_NORMS:
            arguments.update(momentum=MOMENTUM, fix_gamma=False)
            arguments.update({"key": "k"} if self.norm == "SyncBatchNorm" else {"axis": self.axis})
        elif self.norm == "GroupNorm":
            arguments["num_groups"] = GROUPS
        function = getattr(F, self.norm, None) or getattr(F.contrib, self.norm)
        return function(*inputs, **arguments)

    def arrays(self):
        """The inputs, and dy."""
        rng, channels = np.random.default_rng(0), self.shape[self.axis]
        drawn = {name: rng.normal(0.5, 2, self.shape) for name in ("x", "dy")}
        if self.norm:
            count = GROUPS if self.gamma_per_group else channels
            drawn.update(gamma=rng.normal(size=count), beta=rng.normal(size=count))
        if self.norm in BATCH_NORMS:
            drawn.update(mean=rng.normal(size=channels), var=rng.uniform(1, 3, channels))
        if self.addend:
            drawn["extra"] = rng.normal(size=self.shape)
        elif self.activation == "prelu":
            drawn["extra"] = rng.normal(size=1 if self.one_slope else self.shape[1])
        arrays = {}
        for name, values in {**drawn, **self.given}.items():
            is_wide = self.norm in BATCH_NORMS and name in ("gamma", "beta", "mean", "var")
            arrays[name] = to_mx(
                values, "float32" if is_wide and "16" in self.dtype else self.dtype
            )
        if self.blocked:
            arrays["x"] = blocked(arrays["x"])
        return arrays


class Block(mx.gluon.HybridBlock):
    def __init__(self, chain, names):
        super().__init__()
        self.chain, self.names = chain, names

    def hybrid_forward(self, F, *inputs):
        return self.chain(F, dict(zip(self.names, inputs)))


def run(chain, front_end):
    """y, the gradients (which start at 1) and the moving statistics, by name."""
    arrays = chain.arrays()
    dy = arrays.pop("dy")
    states = {name: arrays[name] for name in ("mean", "var") if name in arrays}
    requests = {name: chain.requests.get(name, "write") for name in arrays if name not in states}
    dtypes = {
        name: "bfloat16" if a.dtype != np.dtype(a.dtype).type else a.dtype
        for name, a in arrays.items()
    }
    gradients = {
        name: to_mx(np.ones(arrays[name].shape), dtypes[name])
        for name, request in requests.items()
        if request != "null"
    }
    if front_end == "bind":
        symbol = chain(mx.sym, {name: mx.sym.var(name) for name in arrays})
        weights = {name: arrays[name] for name in requests}
        executor = symbol.bind(mx.current_context(), weights, gradients, requests, states)
        (y,) = executor.forward(is_train=chain.train)
        executor.backward(dy, is_train=chain.train)
    else:
        block, static = Block(chain, list(arrays)), front_end == "static"
        block.hybridize(front_end != "imperative", static_alloc=static, static_shape=static)
        for name, gradient in gradients.items():
            mx.autograd.mark_variables(arrays[name], gradient, requests[name])
        with mx.autograd.record(train_mode=chain.train):
            y = block(*arrays.values())
        y.backward(dy, train_mode=chain.train)
    mx.nd.waitall()
    results = {"y": y, **states, **{"d" + name: array for name, array in gradients.items()}}
    return {name: from_mx(array) for name, array in results.items()}


def reference(chain):
    given = {name: from_mx(array) for name, array in chain.arrays().items()}
    results = {}
    z, backward = _normalize(chain, given, results) if chain.norm else (given["x"], None)
    z = _rounded(z, chain.dtype)
    if chain.addend:
        z = z + given["extra"]
    results["y"], dz = _activate(chain, given, z, results)
    if chain.addend:
        results["dextra"] = dz
    results["dx"] = backward(dz) if backward else dz
    for name, request in chain.requests.items():
        if request == "null":
            del results["d" + name]
        elif request == "add":
            results["d" + name] = results["d" + name] + 1
    return results


def _rounded(z, dtype):
    if dtype == "bfloat16":
        mantissa, exponent = np.frexp(z)
        return np.ldexp(np.round(mantissa * 256) / 256, exponent)
    return z.astype(dtype).astype(z.dtype)


def _along(values, axis, rank):
    return values.reshape([-1 if i == axis % rank else 1 for i in range(rank)])


def _sum_like(values, parameter, axis):
    by_channel = np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1).sum(1)
    return by_channel.reshape(len(parameter), -1).sum(1)


def _normalize(chain, given, results):
    x, axis = given["x"], chain.axis
    repeats = x.shape[axis] // len(given["gamma"])
    gamma, beta = (_along(given[name].repeat(repeats), axis, x.ndim) for name in ("gamma", "beta"))

    def average(values):
        if chain.norm in BATCH_NORMS:
            others = tuple(i for i in range(x.ndim) if i != axis % x.ndim)
            return values.mean(others, keepdims=True)
        parts = values.reshape(len(x), GROUPS if chain.norm == "GroupNorm" else x.shape[1], -1)
        return np.broadcast_to(parts.mean(2, keepdims=True), parts.shape).reshape(x.shape)

    mean = average(x)
    var = average((x - mean) ** 2)
    is_frozen = chain.norm in BATCH_NORMS and not chain.train
    if is_frozen:
        results.update(mean=given["mean"], var=given["var"])
        mean, var = (_along(given[name], axis, x.ndim) for name in ("mean", "var"))
    elif chain.norm in BATCH_NORMS:
        for name, batch in ("mean", mean), ("var", var):
            results[name] = given[name] * MOMENTUM + batch.ravel() * (1 - MOMENTUM)
    unit = (x - mean) / np.sqrt(var + EPS)

    def backward(dz):
        results["dgamma"] = _sum_like(dz * unit, given["gamma"], axis)
        results["dbeta"] = _sum_like(dz, given["beta"], axis)
        scaled = dz * gamma
        through_moments = 0 if is_frozen else average(scaled) + unit * average(scaled * unit)
        return (scaled - through_moments) / np.sqrt(var + EPS)

    return unit * gamma + beta, backward


def _activate(chain, given, z, results):
    dy = given["dy"]
    if not chain.activation:
        return z, dy
    if chain.activation == "clip":
        low, high = chain.bounds
        return np.where(z > high, high, np.maximum(z, low)), np.where((z > high) | (z < low), 0, dy)
    slope = chain.slope if chain.activation == "leaky" else 0
    if chain.activation == "prelu":
        axis = min(1, z.ndim - 1)
        slope = _along(given["extra"], axis, z.ndim)
        results["dextra"] = _sum_like(dy * np.minimum(z, 0), given["extra"], axis)
    return np.where(z > 0, z, z * slope), np.where(z > 0, dy, dy * slope)


def assert_agree(results, expected, dtype):
    assert results.keys() == expected.keys()
    for name, wanted in expected.items():
        largest = abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(
            results[name].astype(float),
            wanted.astype(float),
            0,
            float(TOLERANCES[dtype] * largest),
            err_msg=name,
        )
