"""One step of each case in MXNet. The same code runs with and without mxop."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable

import mxnet as mx
import numpy as np

from mxop._cli.bench.families import family
from mxop._opinfo import RECORDS
from mxop._opinfo._case import Case

Step = Callable[[], object]

VALUE_SIZES = {"huge values": 1e25, "NaN": np.nan}
GRADIENT_SIZES = {"tiny gradients": 1e-35}


def make_step(case: Case, preallocated: bool) -> Step:
    if case.operator == "copy":
        return _copy_step(case)
    if case.record:
        is_graph = case.family and case.train
        step = _graph_step(case) if is_graph else _operator_step(case, preallocated)
    elif case.family:
        step = family(case.family).mxnet_step(case)
    else:
        step = _clip_step(case) if case.operator == "clip" else _model_step(case)
    mx.nd.waitall()
    mx.cpu().empty_cache()  # what the preparation freed is no part of a step's peak
    return lambda: (step(), mx.nd.waitall())


def _random(shape: tuple[int, ...], dtype: str, seed: int = 0) -> Any:
    values = np.random.default_rng(seed).random(shape, np.float32) * 10
    return mx.nd.array((values if dtype == "uint8" else values - 5).astype(dtype), dtype=dtype)


def _data(case: Case, seed: int = 0) -> Any:
    x = _random(case.shape, case.dtype, seed)
    is_gradient = seed > 0
    if size := (GRADIENT_SIZES if is_gradient else VALUE_SIZES).get(case.data):
        x *= size
    elif case.data == "dead filters" and not is_gradient:
        x[:, ::16] = x[:, ::16] * 2e-38
    elif case.data == "zero rows" and not is_gradient:
        x[::8] = 0
    if not case.blocked:
        return x
    channels = case.shape[1]
    identity = mx.nd.eye(channels).reshape(channels, channels, 1, 1)
    return mx.nd.Convolution(x, identity, kernel=(1, 1), num_filter=channels, no_bias=True)


def _copy_step(case: Case) -> Step:
    """memcpy into touched memory, with a share for each thread."""
    threads = int(os.environ["OMP_NUM_THREADS"])
    sources, targets = (np.array_split(np.ones(case.shape, case.dtype), threads) for _ in range(2))
    pool = ThreadPoolExecutor(threads)
    return lambda: list(pool.map(np.copyto, targets, sources))


def _parameters(case: Case) -> tuple[dict[str, Any], dict[str, Any]]:
    """The inputs after x, and the operator's arguments."""
    rng, arguments = np.random.default_rng(0), dict(case.arguments)
    inputs = RECORDS[case.record].parameters(case.shape, case.dtype, arguments, rng)
    arrays = {name: mx.nd.array(values, dtype=dtype) for name, (values, dtype) in inputs.items()}
    return arrays, arguments


def _graph_step(case: Case) -> Step:
    """Both passes, as a block that is hybridized statically runs them."""
    record, (parameters, arguments) = RECORDS[case.record], _parameters(case)
    mx.set_np_shape(record.needs_numpy_shapes)
    inputs = {"x": _data(case), **parameters}
    symbol = record.stock_function(mx.sym)(*map(mx.sym.var, inputs), **arguments)
    graph = mx.nd.CachedOp(symbol, [("static_alloc", True), ("static_shape", True)])
    for name in inputs.keys() & record.learned:
        inputs[name].attach_grad()

    def forward() -> Any:
        with mx.autograd.record():
            y = graph(*inputs.values())
        return y if isinstance(y, list) else [y]

    heads = [_random(y.shape, case.dtype, seed=1) for y in forward()]
    return lambda: mx.autograd.backward(forward(), heads)


def _operator_step(case: Case, preallocated: bool) -> Step:
    record, (parameters, arguments) = RECORDS[case.record], _parameters(case)
    if case.data == "denormal gammas":
        parameters["gamma"][::8] = 1e-41
    elif case.data == "NaN variances":
        parameters["moving_var"] *= np.nan
    inputs, function = [_data(case), *parameters.values()], record.stock_function(mx.nd)
    if case.explicit:
        function = getattr(mx.nd, f"mxop_{record.name}", function)
    out = function(*inputs, **arguments) if preallocated else None
    if not case.train:
        return lambda: function(*inputs, out=out, **arguments)
    dy = _data(case, seed=1)
    for array in inputs[: len(record.learned)]:
        array.attach_grad()

    def step() -> None:
        with mx.autograd.record():
            y = function(*inputs, out=out, **arguments)
        y.backward(dy)

    return step


def _clip_step(case: Case) -> Step:
    arrays = [_random((size,), case.dtype) for size in case.sizes]
    max_norm = 1.0

    def step() -> None:
        nonlocal max_norm
        max_norm *= 0.9999  # so that every call has to scale
        mx.gluon.utils.clip_global_norm(arrays, max_norm, check_isfinite=False)

    return step


def _sequence_mlp(features: int) -> Any:
    """On (batch, time, features), so BatchNorm is channels-last."""
    nn = mx.gluon.nn
    net = nn.HybridSequential()
    for _ in range(4):
        net.add(nn.Dense(features, flatten=False), nn.BatchNorm(axis=-1), nn.Activation("relu"))
    return net


def _embedding_mlp(features: int) -> Any:
    """Here L2Normalization's input would be free after the forward pass, were it not kept."""
    nn = mx.gluon.nn
    net = nn.HybridSequential()
    net.add(nn.Dense(features), nn.HybridLambda("L2Normalization"), nn.Dense(features))
    return net


def _model_step(case: Case) -> Step:
    own = {"sequence_mlp": _sequence_mlp, "embedding_mlp": _embedding_mlp}
    from_zoo = mx.gluon.model_zoo.vision.get_model
    net = own[case.model](case.shape[-1]) if case.model in own else from_zoo(case.model)
    net.initialize(mx.init.Xavier())
    net.hybridize(static_alloc=True)
    x = _random(case.shape, case.dtype)

    def step() -> None:
        with mx.autograd.record():
            y = net(x)
        y.backward()

    return step if case.train else lambda: net(x)
