"""Hands MXNet the rewritten symbol at the last moment, so that everything else sees the user's."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable, Iterable

import mxnet as mx
from mxnet.executor import Executor
from mxnet.gluon import HybridBlock
from mxnet.symbol import Symbol

from mxop._patches.rewriting import (
    TRACKER,
    Input,
    Rewritten,
    accepts,
    count_if_rewritable,
    rewrite,
    undo_rewrites,
)

StockCachedOp: Any = mx.nd.CachedOp
# The class again, for the user's own graph: tests plant faults in rewrites under the first name.
_stock_graph, _stock_bind = mx.nd.CachedOp, Symbol.bind

DEFAULT_INLINE_LIMIT = 2


def install() -> None:
    _rewrite_hybridized_blocks()
    Symbol.bind, Symbol.simple_bind = _rewriting(Symbol.bind), _rewriting(Symbol.simple_bind)
    _unfuse_executors_on_demand()


def _is_cpu(context: Any) -> bool:
    return getattr(context, "device_type", "").startswith("cpu")


def _inputs_of(named: Iterable[tuple[str, Any]]) -> dict[str, Input]:
    arrays = ((name, array) for name, array in named if isinstance(array, mx.nd.NDArray))
    return {name: Input(array.shape, array.dtype, array.stype) for name, array in arrays}


def _without_trackers(callback: Callable[..., None]) -> Callable[..., None]:
    def monitor(name: bytes, *rest: Any) -> None:
        if TRACKER.encode() not in name:
            callback(name, *rest)

    return monitor


# ---- Hybridized blocks


class CachedOp(StockCachedOp):
    """Stands for the user's own graph and its rewrites. MXNet takes long to make each."""

    def __init__(self, sym: Any, flags: Any = ()) -> None:
        self.constants: set[str] = set()  # the parameters that can never have a gradient
        self._hook: tuple[Any, ...] = ()
        # By whether it only predicts, and by the inputs' classes, which tell their storage types.
        # Each is made at its first call on a CPU.
        self._rewritten: dict[tuple[Any, ...], Rewritten] = {}
        operators = count_if_rewritable(sym)
        self._symbol: Any = sym.__deepcopy__(None) if operators else None
        # Autograd sees inside a small graph, and so treats its unused outputs differently. That
        # must depend on the size of the user's graph, not of ours.
        self._is_inlined = operators <= int(dict(flags).get("inline_limit", DEFAULT_INLINE_LIMIT))
        self._flags = list({**dict(flags), "inline_limit": 2**30 * self._is_inlined}.items())
        self._own_flags = list(flags)
        if not operators:
            self._own = _stock_graph(sym, flags)

    @functools.cached_property
    def _own(self) -> Any:
        """For GPUs, and whatever needs no rewriting."""
        return _stock_graph(self._symbol, self._own_flags)

    handle = property(lambda self: self._own.handle)
    is_np_sym = property(lambda self: self._own.is_np_sym)

    def __del__(self) -> None:
        """Each graph frees itself."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._symbol is None or not args or not _is_cpu(args[0].ctx):
            return self._own(*args, **kwargs)
        predicts = not (mx.autograd.is_recording() or mx.autograd.is_training())
        key = predicts, *map(type, args)
        # A rewrite serves new shapes and dtypes too, until it refuses one. It is then made again.
        for _ in range(2):
            rewritten = self._rewritten.get(key) or self._rewrite(args, key)
            if rewritten.symbol is None:
                break
            try:
                return rewritten.bound(*args, **kwargs)
            except mx.MXNetError:
                if accepts(rewritten.symbol, self._inputs(args)):
                    raise
                del self._rewritten[key]
        try:
            return self._own(*args, **kwargs)
        except mx.MXNetError:
            self._rewritten.clear()  # what was decided for a bad call says nothing of the next
            raise

    def _inputs(self, args: Any) -> dict[str, Input]:
        return _inputs_of(zip(self._symbol.list_inputs(), args))

    def _rewrite(self, args: Any, key: tuple[Any, ...]) -> Rewritten:
        predicts, *classes = key
        rewritten = rewrite(
            self._symbol,
            self._inputs(args),
            self.constants,
            lambda symbol: StockCachedOp(symbol, self._flags),
            is_executor=False,
            is_monitored=bool(self._hook),
            only_predicts=predicts,
            is_inlined=self._is_inlined,
        )
        if rewritten.bound and self._hook:
            rewritten.bound._register_op_hook(*self._hook)
        # With static_alloc, a second graph would hold memory of its own.
        for mode in [predicts] if rewritten.depends_on_mode else [False, True]:
            self._rewritten[(mode, *classes)] = rewritten
        return rewritten

    def _register_op_hook(self, callback: Any, monitor_all: bool = False) -> None:
        """A hook must see every output, so it ends fusion. Gluon registers it at each call."""
        self._own._register_op_hook(callback, monitor_all)
        if not self._hook:
            self._rewritten.clear()
        self._hook = callback and _without_trackers(callback), monitor_all
        for rewritten in self._rewritten.values():
            if rewritten.bound:
                rewritten.bound._register_op_hook(*self._hook)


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
        executor = None
        if count_if_rewritable(self):
            call = signature.bind(self, *args, **kwargs)
            call.apply_defaults()
            executor = _bind_rewritten(self, call.arguments, lambda s: stock(s, *args, **kwargs))
        return stock(self, *args, **kwargs) if executor is None else executor

    return bind


def _bind_rewritten(
    symbol: Any, given: dict[str, Any], bind: Callable[[Any], Any], is_monitored: bool = False
) -> Any:
    """`given` are the arguments of bind or simple_bind. None if the symbol stays as it is."""
    if not _is_cpu(given["ctx"]) or given.get("group2ctx"):
        return None
    names = symbol.list_arguments()
    if "args" in given:
        arrays = _by_name(names, given["args"])
        states = _by_name(symbol.list_auxiliary_states(), given["aux_states"])
        inputs = _inputs_of((n, states.get(n, arrays.get(n))) for n in symbol.list_inputs())
    else:
        inputs = _inputs_to_allocate(symbol, given)
    requests = _by_name(names, given["grad_req"])
    gradients = _by_name(names, given.get("args_grad", True))
    constants = {n for n in names if requests.get(n) in (None, "null") or gradients.get(n) is None}
    # Without gradients it most likely predicts. `forward` sees whether it does.
    predicts = constants == set(names)
    _, executor, depends_on_mode = rewrite(
        symbol,
        inputs,
        constants,
        bind,
        is_executor=True,
        is_monitored=is_monitored,
        only_predicts=predicts,
    )
    if executor is not None:
        executor._symbol, executor._mxop_is_fused = symbol.__deepcopy__(None), not is_monitored
        executor._mxop_only_predicts = predicts and depends_on_mode
    return executor


def _by_name(names: list[str], values: Any) -> dict[str, Any]:
    if isinstance(values, (list, tuple)):
        return dict(zip(names, values))
    return values if isinstance(values, dict) else dict.fromkeys(names, values)


def _inputs_to_allocate(symbol: Any, given: dict[str, Any]) -> dict[str, Input]:
    """As simple_bind reads its arguments."""
    shapes = {name: shape for name, shape in given["kwargs"].items() if isinstance(shape, tuple)}
    dtypes, stypes = given["type_dict"], given["stype_dict"] or {}
    if dtypes is None:
        declared = {name for name, each in symbol.attr_dict().items() if "__dtype__" in each}
        dtypes = dict.fromkeys(set(symbol.list_arguments()) - declared, "float32")
    return {n: Input(shapes.get(n), dtypes.get(n), stypes.get(n)) for n in symbol.list_inputs()}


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
        "aux_states": fused.aux_arrays,
    }
    bind = functools.partial(_stock_bind, **given, shared_exec=fused)
    tracked = _bind_rewritten(symbol, given, bind, is_monitored=True) if keeps_trackers else None
    return bind(symbol) if tracked is None else tracked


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
        if _is_fused(self) and (self._monitor_callback or (is_train and self._mxop_only_predicts)):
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
                executor._mxop_only_predicts = self._mxop_only_predicts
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
