"""Hooks into MXNet's Python that take samples of operator calls, blocks and executors."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import hashlib
import json
import os
import re
import threading
from pathlib import Path
from typing import Any, Callable, Hashable, Iterator, Sequence

import mxnet as mx
import numpy as np
from mxnet.base import _LIB, SymbolHandle, check_call

from mxop._check.samples import MOST_CALLS, NO_ROOM, Sample, Samples, bytes_of
from mxop._library import is_replaced
from mxop._operators import EXPLICIT_NAMES, REPLACEABLE_NAMES
from mxop._patches import recurrent
from mxop._patches.functions import handle_of

POOLED_BYTES = 1 << 20  # from this size on, mxop's pool could reach even an operator of stock's


class Capture:
    def __init__(self, folder: Path) -> None:
        self._samples = Samples(folder)
        self._lock, self._own = threading.RLock(), threading.local()
        self._undo = contextlib.ExitStack()
        self._ours = {*EXPLICIT_NAMES, *filter(is_replaced, REPLACEABLE_NAMES)}
        self._wrap(mx.nd.register, "_imperative_invoke", self._invoke)
        self._wrap(mx.gluon.HybridBlock, "_call_cached_op", self._note_block)
        self._wrap(mx.nd.CachedOp, "__call__", self._call_graph)
        self._wrap(_LIB, "MXAutogradBackwardEx", self._backward)
        self._wrap(mx.executor.Executor, "forward", self._forward_executor)
        self._wrap(mx.executor.Executor, "backward", self._backward_executor)
        # Stock lacks the operator that takes a recurrent layer's weights apart.
        self._wrap(recurrent, "only_predicts", lambda _: False)
        os.register_at_fork(after_in_child=self._forget)
        atexit.register(self.end)

    def end(self) -> None:
        self._undo.close()
        atexit.unregister(self.end)
        self._samples.save_all()

    def _forget(self) -> None:
        self._samples.unsaved, self._lock = [], threading.RLock()

    def _wrap(self, owner: Any, name: str, hook: Callable[..., Any]) -> None:
        stock = getattr(owner, name)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if getattr(self._own, "is_busy", False):
                return stock(*args, **kwargs)
            return hook(stock, *args, **kwargs)

        setattr(owner, name, functools.update_wrapper(wrapper, stock, updated=()))
        self._undo.callback(setattr, owner, name, stock)

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        """For our own work, which the hooks must not see, and which must not fail the program."""
        with self._lock, contextlib.suppress(Exception):
            self._own.is_busy = True
            try:
                yield
            finally:
                self._own.is_busy = False

    def _begin(
        self,
        kind: str,
        name: str,
        detail: Hashable,
        inputs: Sequence[Any],
        shown: Sequence[Any],
        is_training: bool,
    ) -> Sample | None:
        self._samples.save_finished()
        is_recording = kind != "executor" and bool(mx.autograd.is_recording())
        sample = self._samples.begin(name, (detail, is_recording), inputs, shown, is_training)
        if sample:
            call = sample.call
            call.kind, call.is_numpy = kind, bool(mx.is_np_shape())
            call.is_recording, call.is_training = is_recording, is_training
            call.gradients = [_gradient_of(array) if is_recording else "" for array in inputs]
            self._samples.unsaved.append(sample)
            # Until it is finished, in case the call fails.
            call.obstacle, sample.awaits_backward = "it failed in the program", True
            sample.keep("input", dict(enumerate(inputs)))
        return sample

    def _finish(self, sample: Sample, result: Any, can_tap: bool) -> Any:
        """Takes what the call has returned, and returns what the program gets."""
        outputs = list(result) if isinstance(result, (list, tuple)) else [result]
        with self._aside():
            if not self._samples.has_room(bytes_of(outputs)):
                sample.call.obstacle, sample.awaits_backward = NO_ROOM, False
                return result
            sample.keep("output", dict(enumerate(outputs)))
            for k, output in enumerate(outputs):
                if sample.call.is_recording and any(sample.call.gradients) and _is_real(output):
                    if can_tap and output.stype == "default":
                        outputs[k], sample.taps[k] = _tapped(output)
                    else:
                        sample.call.hides_gradient = True
            sample.call.obstacle, sample.awaits_backward = "", bool(sample.taps)
        return result if not sample.taps else outputs if isinstance(result, list) else outputs[0]

    # ---- Operators and blocks

    def _invoke(
        self, stock: Any, handle: int, arrays: Any, keys: Any, values: Any, out: Any, *rest: Any
    ) -> Any:
        sample = None
        with self._aside():
            name = _name_of(handle)
            given = [] if out is None else [out] if isinstance(out, mx.nd.NDArray) else list(out)
            inputs = [*arrays, *(each for each in given if not any(each is a for a in arrays))]
            can_replay = arrays and name not in ("Custom", "_copyto")
            if can_replay and (name in self._ours or bytes_of(inputs) >= POOLED_BYTES):
                arguments = {key: str(value) for key, value in zip(keys, values)}
                # A learning rate may be another at each step.
                detail = re.sub(r"\d*\.\d+(e-?\d+)?|\de-\d+", "", str(arguments))
                sample = self._begin("operator", name, detail, inputs, inputs, _is_training())
            if sample:
                call = sample.call
                call.graph, call.operands = (
                    {"nodes": [{"op": name, "attrs": arguments}]},
                    len(arrays),
                )
                call.names = [f"input {k}" for k in range(len(inputs))]
                call.outs = [[each is a for a in inputs].index(True) for each in given]
        result = stock(handle, arrays, keys, values, out, *rest)
        return self._finish(sample, result, can_tap=out is None) if sample else result

    def _note_block(self, stock: Any, block: Any, *args: Any) -> Any:
        self._own.block = block
        return stock(block, *args)

    def _call_graph(self, stock: Any, graph: Any, *inputs: Any, **options: Any) -> Any:
        block, sample = vars(self._own).pop("block", None), None
        with self._aside():
            if block is not None and block._cached_op is graph:
                symbol, name = block._cached_graph[1], block.name
                data = [k for k, (is_data, _) in enumerate(block._cached_op_args) if is_data]
                rest = sorted(set(range(len(inputs))) - set(data))
                flags = [("data_indices", data), ("param_indices", rest), *block._flags]
            else:  # the program made it itself
                symbol, name, data, flags = graph._symbol, "of its own", [0], graph._flags
            shown, digest = [inputs[k] for k in data], _digest(symbol.handle.value)
            if sample := self._begin(
                "block", f"block {name}", digest, inputs, shown, _is_training()
            ):
                call = sample.call
                call.graph, call.names, call.flags = _graph_of(symbol), symbol.list_inputs(), flags
                call.constants = sorted(getattr(graph, "constants", []))
        result = stock(graph, *inputs, **options)
        return self._finish(sample, result, can_tap=not options) if sample else result

    def _backward(self, stock: Any, *arguments: Any) -> Any:
        status = stock(*arguments)
        variables, trains = (getattr(arguments[k], "value", arguments[k]) for k in (3, 7))
        with self._aside():
            for sample in [each for each in self._samples.unsaved if each.awaits_backward]:
                if heads := {k: tap.grad for k, tap in sample.taps.items() if tap._fresh_grad}:
                    sample.keep("head", heads)
                    sample.call.backward_trains, sample.awaits_backward = bool(trains), False
                    sample.call.hides_gradient, sample.taps = False, {}
                elif variables and sample.taps:  # autograd.grad, which leaves the taps out
                    sample.call.hides_gradient = True
        return status

    # ---- Executors

    def _forward_executor(
        self, stock: Any, executor: Any, is_train: bool = False, **data: Any
    ) -> Any:
        sample = None
        with self._aside():
            symbol = executor._symbol
            arrays = [*executor.arg_arrays, *executor.aux_arrays]
            gradients = ["" if each is None else each.stype for each in executor.grad_arrays or []]
            name = f"executor of {', '.join(symbol.list_outputs()[:2])}"
            detail = _digest(symbol.handle.value), *gradients
            if sample := self._begin("executor", name, detail, arrays, arrays, bool(is_train)):
                call = sample.call
                call.graph = _graph_of(symbol)
                call.names = symbol.list_arguments() + symbol.list_auxiliary_states()
                call.gradients[: len(gradients)] = gradients
        outputs = stock(executor, is_train, **data)
        executor._mxop_sample = sample
        if sample:
            with self._aside():
                # `forward` has only now copied these in.
                sample.keep(
                    "input", {k: arrays[k] for k, name in enumerate(call.names) if name in data}
                )
            self._finish(sample, outputs, can_tap=False)
            sample.awaits_backward = any(gradients) and not sample.call.obstacle
        return outputs

    def _backward_executor(
        self, stock: Any, executor: Any, out_grads: Any = None, is_train: bool = True
    ) -> None:
        stock(executor, out_grads, is_train)
        sample = vars(executor).pop("_mxop_sample", None)
        with self._aside():
            if sample and sample.awaits_backward:
                if isinstance(out_grads, dict):
                    out_grads = [out_grads[name] for name in executor._symbol.list_outputs()]
                heads = [out_grads] if isinstance(out_grads, mx.nd.NDArray) else out_grads or []
                sample.keep("head", dict(enumerate(heads)))
                sample.call.backward_trains, sample.awaits_backward = bool(is_train), False


def _is_training() -> bool:
    return bool(mx.autograd.is_training())


def _is_real(array: Any) -> bool:
    return bool(np.dtype(array.dtype).kind == "f")


def _tapped(array: Any) -> tuple[Any, Any]:
    """The array again, and a variable that will get its gradient."""
    variable, again = array.detach(), array.detach()
    mx.autograd.mark_variables(variable, mx.nd.empty(array.shape, array.ctx, array.dtype))
    tap = handle_of("_mxop_tap").value
    mx.nd.register._imperative_invoke(tap, [array, variable], [], [], again, False, False)
    return again, variable


def _gradient_of(array: Any) -> str:
    """It needs one if its record leads back to a variable, which MXNet names as in var0."""
    history = SymbolHandle()
    if not _is_real(array) or _LIB.MXAutogradGetSymbol(array.handle, ctypes.byref(history)):
        return ""
    if not any(name.startswith("var") for name in mx.sym.Symbol(history).list_inputs()):
        return ""
    return "default" if array.grad is None else str(array.grad.stype)


@functools.lru_cache(maxsize=None)
def _name_of(operator: int) -> str:
    name = ctypes.c_char_p()
    check_call(_LIB.MXSymbolGetAtomicSymbolName(ctypes.c_void_p(operator), ctypes.byref(name)))
    return (name.value or b"").decode()


def _graph_of(symbol: Any) -> Any:
    return json.loads(symbol.tojson(remove_amp_cast=False))


@functools.lru_cache(maxsize=MOST_CALLS)
def _digest(symbol: int) -> str:
    """Tells apart graphs of one name. It takes a symbol's address."""
    text = ctypes.c_char_p()
    check_call(_LIB.MXSymbolSaveToJSON(ctypes.c_void_p(symbol), ctypes.byref(text)))
    return hashlib.sha1(text.value or b"").hexdigest()
