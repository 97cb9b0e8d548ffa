"""Saves the first calls of each distinct operator call, block and executor, as a program runs."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import hashlib
import json
import os
import re
import shutil
import threading
from collections import Counter
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

import mxnet as mx
import numpy as np
from mxnet.base import _LIB, SymbolHandle, check_call

from mxop._check.calls import ARRAYS, Call
from mxop._library import is_replaced, open_library
from mxop._operators import EXPLICIT_NAMES, REPLACEABLE_NAMES
from mxop._patches.functions import handle_of

SAMPLES = 2  # since the first call meets no recycled memory, and no weight that has changed
MOST_CALLS, MOST_OF_A_NAME = 1000, 100  # distinct ones
MOST_BYTES = 4 << 30  # on disk, of which one call may take a quarter
POOLED_BYTES = 1 << 20  # from this size on, mxop's pool could reach even an operator of stock's
SETTINGS = "MXNET_", "MXOP_", "OMP_", "GOMP_"


class Sample:
    """Copies of one call's arrays. They are queued, so taking them never waits."""

    def __init__(self, call: Call, folder: Path, inputs: Sequence[Any]) -> None:
        self.call, self.folder = call, folder
        self.arrays: dict[str, Any] = {}
        self.taps: dict[int, Any] = {}
        self.keep("input", inputs)
        for k, array in enumerate(inputs):
            self.arrays[f"blocked {k}"] = answer = mx.nd.empty(1)
            open_library().mxop_note_if_blocked(array.handle, answer.handle)

    def keep(self, role: str, arrays: Sequence[Any]) -> None:
        with mx.autograd.pause():
            self.arrays.update({f"{role} {k}": array.copy() for k, array in enumerate(arrays)})

    def save(self) -> None:
        """The call comes last, so a process that is killed meanwhile leaves no half of one."""
        with mx.util.np_shape(self.call.is_numpy):
            handles = mx.base.c_handle_array(list(self.arrays.values()))
            path, names = os.fsencode(self.folder / ARRAYS), mx.base.c_str_array(self.arrays)
            if _LIB.MXNDArraySave(path, len(self.arrays), handles, names):
                self.call.obstacle = "its arrays could not be saved"
        self.call.save(self.folder)


class Capture:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._seen: Counter[object] = Counter()
        self._of_name: Counter[str] = Counter()
        self._waiting: list[Sample] = []  # for a backward pass
        self._ready: list[Sample] = []
        self._may_wait = True
        self._lock, self._own = threading.RLock(), threading.local()
        self._undo = contextlib.ExitStack()
        self._ours = {*EXPLICIT_NAMES, *filter(is_replaced, REPLACEABLE_NAMES)}
        self._stock_invoke = mx.nd.register._imperative_invoke
        self._wrap(mx.nd.register, "_imperative_invoke", self._invoke)
        self._wrap(mx.gluon.HybridBlock, "_call_cached_op", self._note_block)
        self._wrap(mx.nd.CachedOp, "__call__", self._call_graph)
        self._wrap(_LIB, "MXAutogradBackwardEx", self._backward)
        self._wrap(mx.executor.Executor, "forward", self._forward_executor)
        self._wrap(mx.executor.Executor, "backward", self._backward_executor)
        os.register_at_fork(after_in_child=self._forget)
        atexit.register(self.end)

    def end(self) -> None:
        self._undo.close()
        atexit.unregister(self.end)
        self._ready += self._waiting
        self._waiting = []
        self._save_ready()

    def _forget(self) -> None:
        self._waiting, self._ready, self._lock = [], [], threading.RLock()

    def _wrap(self, owner: Any, name: str, hook: Callable[..., Any]) -> None:
        stock = getattr(owner, name)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if getattr(self._own, "is_busy", False):
                return stock(*args, **kwargs)
            return hook(stock, *args, **kwargs)

        setattr(owner, name, functools.update_wrapper(wrapper, stock, updated=()))
        self._undo.callback(setattr, owner, name, stock)

    @contextlib.contextmanager
    def _busy(self) -> Iterator[None]:
        """Keeps the hooks from seeing our own calls."""
        with self._lock:
            self._own.is_busy = True
            try:
                yield
            finally:
                self._own.is_busy = False

    # ---- Choosing and saving samples

    def _begin(
        self,
        name: str,
        detail: str,
        inputs: Sequence[Any],
        mode: tuple[bool, bool],
        describe: Callable[[Call], None],
        shown: Sequence[Any] = (),
    ) -> Sample | None:
        """`detail` tells calls of one name and the same arrays apart."""
        # Saving waits for the engine. So it holds no lock, and is not for MXNet's own threads,
        # which run the Python of Custom operators.
        is_pythons = not threading.current_thread().name.startswith("Dummy")
        if self._ready and self._may_wait and is_pythons and not mx.autograd.is_recording():
            self._save_ready()
        with self._busy():
            key = name, detail, mode, *((a.shape, a.dtype, a.stype) for a in inputs)
            if self._seen[key] >= SAMPLES:
                return None
            is_full = len(self._seen) >= MOST_CALLS or self._of_name[name] >= MOST_OF_A_NAME
            if key not in self._seen and is_full:
                return self._refuse((name,), name, "the program makes too many distinct calls")
            self._of_name[name] += key not in self._seen
            self._seen[key] += 1
            shapes = " ".join(str(array.shape) for array in (shown or inputs)[:2])
            call = Call(f"{name} {shapes}{', training' * mode[1]}")
            if any(array.ctx.device_type == "gpu" for array in inputs):
                return self._refuse(key, call.label, "it runs on a GPU")
            if not self._has_room(_bytes(inputs), is_first=self._seen[key] == 1):
                return self._refuse(key, call.label, "its arrays do not fit in the limit on disk")
            (call.is_recording, call.is_training), call.is_numpy = mode, mx.is_np_shape()
            describe(call)
            # The devices of a SyncBatchNorm wait for each other, so none may be waited for early.
            self._may_wait &= all(node["attrs"].get("ndev", "1") == "1" for node in call.nodes())
            folder = self._claim(key, self._seen[key])
            return Sample(call, folder, inputs) if folder else None

    def _claim(self, key: object, number: int) -> Path | None:
        """None if another process of the program was first."""
        folder = self._folder / f"{hashlib.sha1(repr(key).encode()).hexdigest()[:12]}-{number}"
        with contextlib.suppress(OSError):
            folder.mkdir()
            settings = {k: v for k, v in os.environ.items() if k.startswith(SETTINGS)}
            (folder / "settings.json").write_text(json.dumps(settings))
            return folder
        return None

    def _refuse(self, key: object, label: str, obstacle: str) -> Sample | None:
        if self._seen[key] <= 1 and (folder := self._claim(key, 1)):
            Call(label, obstacle=obstacle).save(folder)
        return None

    def _has_room(self, size: int, is_first: bool) -> bool:
        held = sum(_bytes(list(sample.arrays.values())) for sample in self._waiting + self._ready)
        used = held + sum(path.stat().st_size for path in self._folder.glob(f"*/{ARRAYS}"))
        limit = min(MOST_BYTES, (used + shutil.disk_usage(self._folder).free) // 2)
        return size <= limit // 4 and used + size <= (limit if is_first else limit // 2)

    def _save_ready(self) -> None:
        while self._ready:
            # The program must not fail for our sake. Another thread may have taken the last.
            with contextlib.suppress(OSError, IndexError):
                self._ready.pop().save()

    def _finish(self, sample: Sample, result: Any, can_tap: bool = True) -> Any:
        """Takes what the call has returned, and returns what the program gets."""
        outputs = list(result) if isinstance(result, (list, tuple)) else [result]
        with self._busy():
            if not self._has_room(_bytes(outputs), is_first=True):
                sample.call.obstacle, sample.arrays = (
                    "its arrays do not fit in the limit on disk",
                    {},
                )
                can_tap = False
            else:
                sample.keep("output", outputs)
            for k, output in enumerate(outputs):
                is_real = np.dtype(output.dtype).kind == "f" and output.stype == "default"
                if can_tap and is_real and any(sample.call.gradients):
                    outputs[k], sample.taps[k] = self._tapped(output)
            (self._waiting if sample.taps else self._ready).append(sample)
        return result if not sample.taps else outputs if isinstance(result, list) else outputs[0]

    def _tapped(self, array: Any) -> tuple[Any, Any]:
        """The array again, and a variable that will get its gradient."""
        variable, again = array.detach(), array.detach()
        with mx.autograd.pause():
            gradient = mx.nd.empty(array.shape, array.ctx, array.dtype)
        mx.autograd.mark_variables(variable, gradient)
        self._stock_invoke(
            handle_of("_mxop_tap").value, [array, variable], [], [], again, False, False
        )
        return again, variable

    # ---- The hooks

    def _invoke(
        self, stock: Any, handle: int, arrays: Any, keys: Any, values: Any, out: Any, *rest: Any
    ) -> Any:
        name, sample = _name_of(handle), None
        given = [] if out is None else [out] if isinstance(out, mx.nd.NDArray) else list(out)
        inputs = [*arrays, *(each for each in given if not any(each is a for a in arrays))]
        is_ours = name in self._ours
        if arrays and (
            is_ours or (_bytes(inputs) >= POOLED_BYTES and name not in ("Custom", "_copyto"))
        ):
            arguments = {k: str(v) for k, v in zip(keys, values) if not k.startswith("__")}

            def describe(call: Call) -> None:
                call.kind, call.graph = "operator", {"nodes": [{"op": name, "attrs": arguments}]}
                call.names = [f"input {k}" for k in range(len(inputs))]
                call.gradients, call.operands = _gradients_of(inputs), len(arrays)
                call.outs = [[each is a for a in inputs].index(True) for each in given]

            # A learning rate may be another at each step.
            detail = re.sub(r"\d*\.\d+(e-?\d+)?|\de-\d+", "", str(arguments))
            sample = self._begin(name, detail, inputs, _mode(), describe)
        result = stock(handle, arrays, keys, values, out, *rest)
        return self._finish(sample, result, can_tap=out is None) if sample else result

    def _note_block(self, stock: Any, block: Any, *args: Any) -> Any:
        self._own.block = block
        return stock(block, *args)

    def _call_graph(self, stock: Any, graph: Any, *inputs: Any, **options: Any) -> Any:
        block, sample = vars(self._own).pop("block", None), None
        is_block = block is not None and block._cached_op is graph
        symbol: Any = block._cached_graph[1] if is_block else getattr(graph, "_symbol", None)
        data = [
            k for k, (is_data, _) in enumerate(block._cached_op_args if is_block else []) if is_data
        ]

        def describe(call: Call) -> None:
            call.kind, call.graph = "block", json.loads(symbol.tojson(remove_amp_cast=False))
            call.names, call.gradients = symbol.list_inputs(), _gradients_of(inputs)
            call.constants = sorted(getattr(graph, "constants", []))
            if is_block:
                rest = sorted(set(range(len(inputs))) - set(data))
                call.flags = [("data_indices", data), ("param_indices", rest), *block._flags]

        if symbol is not None and not options:
            name = f"block {block.name if is_block else symbol.name}"
            sample = self._begin(
                name,
                _digest(symbol.handle.value),
                inputs,
                _mode(),
                describe,
                [inputs[k] for k in data],
            )
        result = stock(graph, *inputs, **options)
        return self._finish(sample, result) if sample else result

    def _backward(self, stock: Any, *arguments: Any) -> Any:
        status = stock(*arguments)
        with self._busy():
            for sample in [each for each in self._waiting if each.taps]:
                heads = {k: tap.grad for k, tap in sample.taps.items() if tap._fresh_grad}
                if heads:
                    sample.arrays.update({f"head {k}": head for k, head in heads.items()})
                    sample.call.backward_trains = bool(getattr(arguments[7], "value", arguments[7]))
                    self._waiting.remove(sample)
                    self._ready.append(sample)
        return status

    def _forward_executor(
        self, stock: Any, executor: Any, is_train: bool = False, **data: Any
    ) -> Any:
        symbol = executor._symbol
        arrays = {**executor.arg_dict, **executor.aux_dict}
        gradients = (
            {name: a.stype for name, a in executor.grad_dict.items() if a is not None}
            if executor.grad_arrays
            else {}
        )

        def describe(call: Call) -> None:
            call.kind, call.graph = "executor", json.loads(symbol.tojson(remove_amp_cast=False))
            call.names, call.gradients = list(arrays), [gradients.get(name, "") for name in arrays]

        name = f"executor of {', '.join(symbol.list_outputs()[:2])}"
        sample = self._begin(
            name,
            f"{_digest(symbol.handle.value)} {sorted(gradients)}",
            list(arrays.values()),
            (False, bool(is_train)),
            describe,
        )
        outputs = stock(executor, is_train, **data)
        executor._mxop_sample = sample
        if sample:
            self._finish(sample, outputs, can_tap=False)
            with self._busy():
                for k, name in enumerate(arrays):
                    if name in data and sample.arrays:  # which `forward` has only now copied in
                        sample.arrays[f"input {k}"] = arrays[name].copy()
                if is_train and gradients and sample in self._ready:
                    self._ready.remove(sample)
                    self._waiting.append(sample)
        return outputs

    def _backward_executor(
        self, stock: Any, executor: Any, out_grads: Any = None, is_train: bool = True
    ) -> None:
        stock(executor, out_grads, is_train)
        sample = vars(executor).pop("_mxop_sample", None)
        with self._busy():
            if sample in self._waiting:
                if isinstance(out_grads, dict):
                    out_grads = [out_grads[name] for name in executor._symbol.list_outputs()]
                sample.keep(
                    "head", [out_grads] if isinstance(out_grads, mx.nd.NDArray) else out_grads or []
                )
                sample.call.backward_trains = bool(is_train)
                self._waiting.remove(sample)
                self._ready.append(sample)


def _mode() -> tuple[bool, bool]:
    return bool(mx.autograd.is_recording()), bool(mx.autograd.is_training())


@functools.lru_cache(maxsize=None)
def _name_of(operator: int) -> str:
    name = ctypes.c_char_p()
    check_call(_LIB.MXSymbolGetAtomicSymbolName(ctypes.c_void_p(operator), ctypes.byref(name)))
    return (name.value or b"").decode()


@functools.lru_cache(maxsize=MOST_CALLS)
def _digest(symbol: int) -> str:
    """Tells apart graphs of one name. It takes a symbol's address."""
    text = ctypes.c_char_p()
    check_call(_LIB.MXSymbolSaveToJSON(ctypes.c_void_p(symbol), ctypes.byref(text)))
    return hashlib.sha1(text.value or b"").hexdigest()


def _bytes(arrays: Sequence[Any]) -> int:
    """A sparse array counts as one row of its values, since asking for their number would wait."""
    shapes = (a.shape if a.stype == "default" else a.shape[1:] for a in arrays)
    return sum(int(np.prod(s or 1)) * np.dtype(a.dtype).itemsize for s, a in zip(shapes, arrays))


def _gradients_of(inputs: Sequence[Any]) -> list[str]:
    """An input needs a gradient if its record leads back to a variable, which MXNet names var0."""
    found = []
    for array in inputs:
        history = SymbolHandle()
        is_recorded = mx.autograd.is_recording() and not _LIB.MXAutogradGetSymbol(
            array.handle, ctypes.byref(history)
        )
        names = mx.sym.Symbol(history).list_inputs() if is_recorded else []
        is_needed = (
            any(name.startswith("var") for name in names) and np.dtype(array.dtype).kind == "f"
        )
        found.append("" if not is_needed else "default" if array.grad is None else array.grad.stype)
    return found
