"""Chooses which calls to save, and saves each once the engine has got that far.

Nothing here waits before the end. Waiting could stop a program whose operators wait for each other
or run Python, and would take from it the error of an operation that has failed.
"""

from __future__ import annotations

import contextlib
import ctypes
import enum
import hashlib
import json
import math
import os
import shutil
import time
from collections import Counter
from pathlib import Path
from typing import Any, Hashable, Sequence

import mxnet as mx
import numpy as np
from mxnet.base import _LIB

from mxop._check.calls import ARRAYS, Call
from mxop._library import open_library

SAMPLES = 2  # since the first call meets no recycled memory, and no weight that has changed
MOST_CALLS, MOST_OF_A_NAME = 1000, 100  # distinct ones
MOST_BYTES = 4 << 30  # in memory and on disk, of which one call's inputs may take a quarter
SETTINGS = "MXNET_", "MXOP_", "OMP_", "GOMP_"
NO_ROOM = "its arrays do not fit in the limit on disk"


class State(enum.IntEnum):
    """Of a copy, as src/mxnet/ops/training/tap.cc writes it."""

    QUEUED = 0
    PLAIN = 1
    BLOCKED = 2
    FAILED = 3


def bytes_of(arrays: Sequence[Any]) -> int:
    """A sparse array counts as one row, since asking for the number of its values would wait."""
    return sum(
        math.prod(a.shape[a.stype != "default" :]) * np.dtype(a.dtype).itemsize for a in arrays
    )


class Sample:
    """Copies of one call's arrays."""

    def __init__(self, call: Call, folder: Path) -> None:
        self.call, self.folder, self.size = call, folder, 0
        self.awaits_backward = False
        self.taps: dict[int, Any] = {}  # for each output, the variable that gets its gradient
        self._copies: dict[str, tuple[Any, ctypes.c_int]] = {}
        self._states: list[ctypes.c_int] = []  # which the engine writes, and so must last

    def keep(self, role: str, arrays: dict[int, Any]) -> None:
        for k, array in arrays.items():
            with mx.autograd.pause():
                copy, state = self._copies[f"{role} {k}"] = array.copy(), ctypes.c_int()
            self._states.append(state)
            open_library().mxop_note_state(array.handle, copy.handle, ctypes.byref(state))
            self.size += bytes_of([array])

    def is_copied(self) -> bool:
        return all(state.value for state in self._states)

    def save(self) -> None:
        states = {name: state.value for name, (_, state) in self._copies.items()}
        self.call.blocked = [name for name, state in states.items() if state == State.BLOCKED]
        if State.FAILED in states.values():
            self.call.obstacle = "an operation failed in the program"
        if not self.call.obstacle:
            handles = mx.base.c_handle_array([copy for copy, _ in self._copies.values()])
            path, names = os.fsencode(self.folder / ARRAYS), mx.base.c_str_array(states)
            if _LIB.MXNDArraySave(path, len(states), handles, names):
                self.call.obstacle = "its arrays could not be saved"
        self.call.save(self.folder)


class Samples:
    def __init__(self, folder: Path) -> None:
        self.unsaved: list[Sample] = []
        self._folder = folder
        self._seen: Counter[Hashable] = Counter()
        self._of_name: Counter[str] = Counter()

    def begin(
        self,
        name: str,
        detail: Hashable,
        inputs: Sequence[Any],
        shown: Sequence[Any],
        is_training: bool,
    ) -> Sample | None:
        """None if this call is not to be saved. The label gets the shapes of `shown`."""
        key = name, detail, is_training, *((a.shape, a.dtype, a.stype) for a in inputs)
        if self._seen[key] >= SAMPLES:
            return None
        if key not in self._seen:
            if len(self._seen) >= MOST_CALLS or self._of_name[name] >= MOST_OF_A_NAME:
                self._claim(
                    name, 1, Call(name, obstacle="the program makes too many distinct calls")
                )
                return None
            self._of_name[name] += 1
        self._seen[key] += 1
        shapes = " ".join(str(array.shape) for array in shown[:2])
        call = Call(f"{name} {shapes}{', training' * is_training}")
        if any(array.ctx.device_type == "gpu" for array in inputs):
            call.obstacle = "it runs on a GPU"
        elif not self.has_room(bytes_of(inputs), is_first=self._seen[key] == 1):
            call.obstacle = NO_ROOM
        folder = self._claim(key, self._seen[key], call)
        if not folder or call.obstacle:
            return None
        return Sample(call, folder)

    def _claim(self, key: Hashable, number: int, call: Call) -> Path | None:
        """None if another process of the program was first."""
        folder = self._folder / f"{hashlib.sha1(repr(key).encode()).hexdigest()[:12]}-{number}"
        try:
            folder.mkdir()
        except FileExistsError:
            return None
        settings = {name: text for name, text in os.environ.items() if name.startswith(SETTINGS)}
        (folder / "settings.json").write_text(json.dumps(settings))
        # Until the sample takes its place.
        Call(call.label, obstacle=call.obstacle or "it failed, or its process ended too soon").save(
            folder
        )
        return folder

    def has_room(self, size: int, is_first: bool = True) -> bool:
        used = sum(path.stat().st_size for path in self._folder.glob(f"*/{ARRAYS}"))
        limit = min(MOST_BYTES, (used + shutil.disk_usage(self._folder).free) // 2)
        used += sum(sample.size for sample in self.unsaved)
        return size <= limit // 4 and used + size <= (limit if is_first else limit // 2)

    def save_finished(self) -> None:
        """Those of the current numpy mode, which MXNet's files depend on and threads share."""
        for sample in list(self.unsaved):
            is_finished = not sample.awaits_backward and sample.is_copied()
            if is_finished and sample.call.is_numpy == mx.is_np_shape():
                self.unsaved.remove(sample)
                with contextlib.suppress(OSError):
                    sample.save()

    def save_all(self) -> None:
        for sample in self.unsaved:
            sample.awaits_backward = False
            while not sample.is_copied():
                time.sleep(0.005)
        self.save_finished()
        if self.unsaved:
            mode = ctypes.c_int()
            _LIB.MXSetIsNumpyShape(not mx.is_np_shape(), ctypes.byref(mode))
            self.save_finished()
            _LIB.MXSetIsNumpyShape(mode.value, ctypes.byref(mode))
