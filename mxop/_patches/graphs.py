"""Hands MXNet the rewritten symbol at the last moment, so that everything else sees the user's."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable, Iterable

import mxnet as mx
from mxnet.executor import Executor
from mxnet.gluon import HybridBlock
from mxnet.symbol import Symbol

from mxop._patches.rewriting import TRACKER, Input, count_if_rewritable, rewrite, undo_rewrites

StockCachedOp: Any = mx.nd.CachedOp
_stock_bind = Symbol.bind

DEFAULT_INLINE_LIMIT = 2


def install() -> None:
    _rewrite_hybridized_blocks()
    Symbol.bind, Symbol.simple_bind = _rewriting(Symbol.bind), _rewriting(Symbol.simple_bind)
    _unfuse_executors_on_demand()


def _is_cpu(context: Any) -> bool:
    return getattr(context, "device_type", "").startswith("cpu")


def _inputs_of(named: Iterable[tuple[str, Any]]) -> dict[str, Input]:
    return {name: Input(a.shape, a.dtype) for name, a in named if isinstance(a, mx.nd.NDArray)}


def _without_trackers(callback: Callable[..., None]) -> Callable[..., None]:
    def monitor(name: bytes, *rest: Any) -> None:
        if TRACKER.encode() not in name:
            callback(name, *rest)

    return monitor


# ---- Hybridized blocks


class CachedOp(StockCachedOp):
    """It is itself the user's graph, which serves GPUs, and whatever needs no rewriting."""

    def __init__(self, sym: Any, flags: Any = ()) -> None:
        super().__init__(sym, flags)
        self.constants: set[str] = set()  # the parameters that can never have a gradient
        self._hook: tuple[Any, ...] = ()
        # By whether it only predicts. Each is made at its first call on a CPU, and may be None.
        self._rewritten: dict[bool, Any] = {}
        operators = count_if_rewritable(sym)
        self._symbol: Any = sym.__deepcopy__(None) if operators else None
        # Autograd sees inside a small graph, and so treats its unused outputs differently. That
        # must depend on the size of the user's graph, not of ours.
        self._is_inlined = operators <= int(dict(flags).get("inline_limit", DEFAULT_INLINE_LIMIT))
        self._flags = list({**dict(flags), "inline_limit": 2**30 * self._is_inlined}.items())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # A rewrite serves new shapes too, until it refuses one. It is then made again.
        for _ in range(2):
            if self._symbol is None or not args or not _is_cpu(args[0].ctx):
                break
            predicts = not (mx.autograd.is_recording() or mx.autograd.is_training())
            if predicts not in self._rewritten:
                self._rewrite(args, predicts)
            if (rewritten := self._rewritten[predicts]) is None:
                break
            try:
                return rewritten(*args, **kwargs)
            except mx.MXNetError as error:
                # That is how inference words its errors, before any operator has run.
                if "Error in operator" not in str(error):
                    raise
                self._rewritten.clear()
        return super().__call__(*args, **kwargs)

    def _rewrite(self, args: Any, predicts: bool) -> None:
        symbol, depends_on_mode = rewrite(
            self._symbol,
            _inputs_of(zip(self._symbol.list_inputs(), args)),
            self.constants,
            is_executor=False,
            is_monitored=bool(self._hook),
            only_predicts=predicts,
            is_inlined=self._is_inlined,
        )
        rewritten = None if symbol is None else StockCachedOp(symbol, self._flags)
        if rewritten and self._hook:
            rewritten._register_op_hook(*self._hook)
        # With static_alloc, a second graph would hold memory of its own.
        modes = [predicts] if depends_on_mode else [False, True]
        self._rewritten.update(dict.fromkeys(modes, rewritten))

    def _register_op_hook(self, callback: Any, monitor_all: bool = False) -> None:
        """A hook must see every output, so it ends fusion. Gluon registers it at each call."""
        super()._register_op_hook(callback, monitor_all)
        if not self._hook:
            self._rewritten.clear()
        self._hook = callback and _without_trackers(callback), monitor_all
        for rewritten in filter(None, self._rewritten.values()):
            rewritten._register_op_hook(*self._hook)


def _rewrite_hybridized_blocks() -> None:
    stock_build, stock_get_symbol = HybridBlock._build_cache, mx.autograd.get_symbol

    @functools.wraps(stock_build)
    def _build_cache(self: Any, *args: Any) -> None:
        stock_build(self, *args)
        parameters = [each for is_data, each in self._cached_op_args if not is_data]
        self._cached_op.constants = {each.name for each in parameters if not each._differentiable}

    @functools.wraps(stock_get_symbol)
    def get_symbol(x: Any) -> Any:
        return undo_rewrites(stock_get_symbol(x))

    HybridBlock._build_cache, mx.autograd.get_symbol = _build_cache, get_symbol
    # mx.library.load copies the names of the second module into the first.
    mx.nd.CachedOp = mx.nd.op.CachedOp = CachedOp


# ---- Executors


def _rewriting(stock: Any) -> Any:
    """Takes Symbol.bind or Symbol.simple_bind."""
    signature = inspect.signature(stock)

    @functools.wraps(stock)
    def bind(self: Any, *args: Any, **kwargs: Any) -> Any:
        symbol = None
        if count_if_rewritable(self):
            call = signature.bind(self, *args, **kwargs)
            call.apply_defaults()
            symbol = _rewritten_for(self, call.arguments)
        if symbol is None:
            return stock(self, *args, **kwargs)
        executor = stock(symbol, *args, **kwargs)
        executor._symbol, executor._mxop_is_fused = self.__deepcopy__(None), True
        return executor

    return bind


def _rewritten_for(symbol: Any, given: dict[str, Any], is_monitored: bool = False) -> Any:
    """`given` are the arguments of bind or simple_bind."""
    if not _is_cpu(given["ctx"]) or given.get("group2ctx"):
        return None
    names = symbol.list_arguments()

    def by_name(values: Any) -> dict[str, Any]:
        if isinstance(values, (list, tuple)):
            return dict(zip(names, values))
        return values if isinstance(values, dict) else dict.fromkeys(names, values)

    if "args" in given:
        arrays = by_name(given["args"])
        inputs = _inputs_of((name, arrays.get(name)) for name in names)
    else:
        dtypes = given["type_dict"] or {}
        inputs = {
            name: Input(tuple(shape), dtypes.get(name, None if dtypes else "float32"))
            for name, shape in given["kwargs"].items()
            if isinstance(shape, (list, tuple))
        }
    requests, gradients = by_name(given["grad_req"]), by_name(given.get("args_grad", True))
    constants = {n for n in names if requests.get(n) in (None, "null") or gradients.get(n) is None}
    return rewrite(
        symbol,
        inputs,
        constants,
        is_executor=True,
        is_monitored=is_monitored,
        only_predicts=len(constants) == len(set(names)),
    ).symbol


def _is_fused(executor: Any) -> bool:
    return getattr(executor, "_mxop_is_fused", False)


def _unfused(fused: Any, keeps_trackers: bool = True) -> Any:
    """An executor on the same arrays."""
    symbol = fused._symbol
    pairs = zip(symbol.list_arguments(), fused.grad_arrays or ())
    given = {
        "ctx": fused._ctx,
        "args": fused.arg_arrays,
        "args_grad": {name: array for name, array in pairs if array is not None} or None,
        "grad_req": fused._grad_req or "null",
    }
    tracked = _rewritten_for(symbol, given, is_monitored=True) if keeps_trackers else None
    bound = symbol if tracked is None else tracked
    executor = _stock_bind(bound, **given, aux_states=fused.aux_arrays, shared_exec=fused)
    executor._symbol = symbol
    return executor


def _unfuse_executors_on_demand() -> None:
    stock_forward, stock_reshape = Executor.forward, Executor.reshape
    stock_optimized, stock_monitor = Executor.get_optimized_symbol, Executor.set_monitor_callback

    @functools.wraps(stock_monitor)
    def set_monitor_callback(self: Any, callback: Any, monitor_all: bool = False) -> None:
        stock_monitor(self, _without_trackers(callback), monitor_all)

    @functools.wraps(stock_forward)
    def forward(self: Any, is_train: bool = False, **kwargs: Any) -> Any:
        """A monitor must see every output. Until now, a backward pass could still have come.

        An executor that has no gradients was fused for prediction, but may be asked to train.
        """
        is_misjudged = is_train and all(each is None for each in self.grad_arrays or ())
        if (self._monitor_callback or is_misjudged) and _is_fused(self):
            twin = _unfused(self)
            for own, other in zip([self, *self.outputs], [twin, *twin.outputs]):
                own.handle, other.handle = other.handle, own.handle
            self._mxop_is_fused = False
            _pass_on_monitor(self, self)
        return stock_forward(self, is_train, **kwargs)

    @functools.wraps(stock_reshape)
    def reshape(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not _is_fused(self):
            return stock_reshape(self, *args, **kwargs)
        if not self._monitor_callback:
            try:
                executor = stock_reshape(self, *args, **kwargs)
                executor._mxop_is_fused = True
                return executor
            except mx.MXNetError:  # an addition may have to broadcast now
                pass
        executor = stock_reshape(_unfused(self), *args, **kwargs)
        _pass_on_monitor(self, executor)
        return executor

    @functools.wraps(stock_optimized)
    def get_optimized_symbol(self: Any) -> Any:
        if _is_fused(self):
            return stock_optimized(_unfused(self, keeps_trackers=False))
        return undo_rewrites(stock_optimized(self))

    Executor.forward, Executor.reshape = forward, reshape
    Executor.get_optimized_symbol = get_optimized_symbol
    Executor.set_monitor_callback = set_monitor_callback


def _pass_on_monitor(source: Any, target: Any) -> None:
    if not source._monitor_callback:
        return
    set_callback = mx.base._LIB.MXExecutorSetMonitorCallbackEX
    monitor_all = int(source._monitor_all)
    mx.base.check_call(set_callback(target.handle, source._monitor_callback, None, monitor_all))
