"""Hands MXNet the fused symbol at the last moment, so that everything else sees the user's own.

The library carries this source and runs it as it loads, so it cannot import mxop.
"""

from __future__ import annotations

import ctypes
import functools
import inspect
import os
from typing import Any

import mxnet as mx
from mxnet.executor import Executor
from mxnet.symbol import Symbol

MOST_REMEMBERED_SHAPES = 1024


class Fuser:
    def __init__(self, fusion: Any, is_replaced: int, count_fused: int) -> None:
        self._fusion = fusion
        self._is_replaced = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)(is_replaced)
        self._count_fused = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(count_fused)

    def graph_of(self, symbol: Any) -> Any:
        """None if it has nothing to fuse."""
        # Mirroring picks what to compute again by the operators' names.
        if os.environ.get("MXNET_BACKWARD_DO_MIRROR", "0").strip() not in ("", "0"):
            return None
        graph = self._fusion.Graph(symbol, lambda name: bool(self._is_replaced(name.encode())))
        return graph if graph.chains else None

    def fuse(self, graph: Any, chains: Any) -> Any:
        """None if no chain is left, or if MXNet cannot read back what it wrote of the symbol."""
        try:
            symbol = graph.fuse(chains) if chains else None
        except mx.MXNetError:
            return None
        for chain in chains:
            self._count_fused(graph.describe(chain).encode())
        return symbol


def install(fusion: Any, is_replaced: int, count_fused: int) -> None:
    fuser = Fuser(fusion, is_replaced, count_fused)
    _fuse_hybridized_blocks(fuser)
    _fuse_executors(fuser)


def _is_cpu(context: Any) -> bool:
    return getattr(context, "device_type", "").startswith("cpu")


def _fuse_hybridized_blocks(fuser: Fuser) -> None:
    stock: Any = mx.nd.CachedOp

    class CachedOp(stock):
        """It is itself the unfused one, which serves GPUs and hooks."""

        def __init__(self, sym: Any, flags: Any = ()) -> None:
            super().__init__(sym, flags)
            self._flags, self._names = flags, sym.list_inputs()
            self._graph = fuser.graph_of(sym)
            data = dict(flags).get("data_indices")
            data = data if isinstance(data, list) else range(len(self._names))
            self._deciding = data if self._graph and self._graph.depends_on_shapes else []
            self._by_shapes: dict[Any, Any] = {}
            self._by_chains: dict[Any, Any] = {}

        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            is_fusable = self._graph and len(args) == len(self._names) and _is_cpu(args[0].ctx)
            fused = self._fused_for(args) if is_fusable else None
            return fused(*args, **kwargs) if fused else super().__call__(*args, **kwargs)

        def _register_op_hook(self, *args: Any, **kwargs: Any) -> None:
            self._graph = None
            super()._register_op_hook(*args, **kwargs)

        def _fused_for(self, args: Any) -> Any:
            key = tuple((args[i].shape, args[i].dtype) for i in self._deciding)
            try:
                return self._by_shapes[key]
            except KeyError:
                named = dict(zip(self._names, args))
            chains = tuple(self._graph.fitting(*_shapes_and_dtypes(named)))
            if chains not in self._by_chains:
                symbol = fuser.fuse(self._graph, chains)
                self._by_chains[chains] = None if symbol is None else stock(symbol, self._flags)
            if len(self._by_shapes) >= MOST_REMEMBERED_SHAPES:
                self._by_shapes.clear()
            fused = self._by_shapes[key] = self._by_chains[chains]
            return fused

    # mx.library.load copies the names of the second module into the first.
    mx.nd.CachedOp = mx.nd.op.CachedOp = CachedOp


def _shapes_and_dtypes(arrays: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    given = {name: a for name, a in arrays.items() if isinstance(a, mx.nd.NDArray)}
    return {name: a.shape for name, a in given.items()}, {
        name: a.dtype for name, a in given.items()
    }


def _learns(requests: Any) -> bool:
    if isinstance(requests, dict):
        requests = list(requests.values())
    return any(kind != "null" for kind in (requests if isinstance(requests, list) else [requests]))


def _fuse_executors(fuser: Fuser) -> None:
    stock_bind = Symbol.bind

    def fusing(stock: Any) -> Any:
        signature = inspect.signature(stock)

        @functools.wraps(stock)
        def bind(self: Any, *args: Any, **kwargs: Any) -> Any:
            call = signature.bind(self, *args, **kwargs)
            call.apply_defaults()
            given = call.arguments
            graph = _is_cpu(given["ctx"]) and not given["group2ctx"] and fuser.graph_of(self)
            symbol = fuser.fuse(graph, _chains_to_bind(graph, given)) if graph else None
            if symbol is None:
                return stock(self, *args, **kwargs)
            executor = stock(symbol, *args, **kwargs)
            executor._symbol, executor._mxop_is_fused = self.__deepcopy__(None), True
            return executor

        return bind

    Symbol.bind, Symbol.simple_bind = fusing(stock_bind), fusing(Symbol.simple_bind)
    _unfuse_executors_on_demand(stock_bind)


def _chains_to_bind(graph: Any, given: dict[str, Any]) -> Any:
    """`given` are the arguments of bind or simple_bind."""
    if "args" in given:
        arrays = given["args"]
        if isinstance(arrays, list):
            arrays = dict(zip(given["self"].list_arguments(), arrays))
        shapes, dtypes = _shapes_and_dtypes(arrays if isinstance(arrays, dict) else {})
    else:
        shapes = {
            name: shape for name, shape in given["kwargs"].items() if isinstance(shape, tuple)
        }
        dtypes = given["type_dict"] or dict.fromkeys(shapes, "float32")
    chains = graph.fitting(shapes, dtypes)
    if given.get("args_grad", True) and _learns(given["grad_req"]):
        return chains
    # For inference, MXNet folds these into the convolution's weights, which is better still.
    return [chain for chain in chains if not graph.follows_convolution(chain)]


def _unfuse_executors_on_demand(stock_bind: Any) -> None:
    stock_forward, stock_reshape = Executor.forward, Executor.reshape
    stock_optimized = Executor.get_optimized_symbol

    def is_fused(executor: Any) -> bool:
        return getattr(executor, "_mxop_is_fused", False)

    def unfused(fused: Any) -> Any:
        names = fused._symbol.list_arguments()
        gradients = {n: a for n, a in zip(names, fused.grad_arrays or ()) if a is not None}
        requests = fused._grad_req
        return stock_bind(
            fused._symbol,
            fused._ctx,
            fused.arg_arrays,
            gradients or None,
            requests,
            fused.aux_arrays,
            shared_exec=fused,
        )

    @functools.wraps(stock_forward)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        """A monitor must see every output. Until now, a backward pass could still have come."""
        if is_fused(self) and self._monitor_callback:
            twin = unfused(self)
            for own, other in zip([self, *self.outputs], [twin, *twin.outputs]):
                own.handle, other.handle = other.handle, own.handle
            self._mxop_is_fused = False
            _pass_on_monitor(self, self)
        return stock_forward(self, *args, **kwargs)

    @functools.wraps(stock_reshape)
    def reshape(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_fused(self):
            return stock_reshape(self, *args, **kwargs)
        if not self._monitor_callback:
            try:
                executor = stock_reshape(self, *args, **kwargs)
                executor._mxop_is_fused = True
                return executor
            except mx.MXNetError:  # an addition may have to broadcast now
                pass
        executor = stock_reshape(unfused(self), *args, **kwargs)
        if self._monitor_callback:
            _pass_on_monitor(self, executor)
        return executor

    @functools.wraps(stock_optimized)
    def get_optimized_symbol(self: Any) -> Any:
        return stock_optimized(unfused(self) if is_fused(self) else self)

    Executor.forward, Executor.reshape = forward, reshape
    Executor.get_optimized_symbol = get_optimized_symbol


def _pass_on_monitor(source: Any, target: Any) -> None:
    set_callback = mx.base._LIB.MXExecutorSetMonitorCallbackEX
    monitor_all = ctypes.c_int(source._monitor_all)
    mx.base.check_call(set_callback(target.handle, source._monitor_callback, None, monitor_all))
