"""What --check, --profile and --report do inside each process of the program."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import json
import os
import resource
import threading
from pathlib import Path
from typing import Any, Callable

import mxnet as mx

from mxop._cli.run.timings import FILE, SET_UP
from mxop._library import open_library
from mxop._patches.functions import handle_of
from mxop._status import read_status


class _Place(threading.local):
    layer = ""


_place = _Place()


def start(folder: Path, options: list[str]) -> None:
    if not folder.is_dir():  # this process has outlived the program
        return
    (folder / "imported").touch()
    # After MXNet's own handler, and so before it drops the work that is still queued.
    atexit.register(_leave_status, folder / f"status-{os.getpid()}.json", os.getpid())
    if "check" in options:
        from mxop._check.capture import Capture

        Capture(folder)
    else:
        _call("mxop_time_kernels", os.fsencode(folder / FILE))
    if "profile" in options:
        _name_layers()


def _call(name: str, *arguments: object) -> None:
    function = getattr(open_library(), name)
    function.restype = ctypes.c_char_p
    if error := function(*arguments):
        raise mx.MXNetError(f"mxop cannot time this program: {error.decode()}")


def _leave_status(path: Path, process: int) -> None:
    """A forked child counts with its parent."""
    if os.getpid() != process:
        return
    with contextlib.suppress(Exception):  # a failure that the program never asked about
        mx.nd.waitall()
    idle = open_library().mxop_idle_bytes
    idle.restype = ctypes.c_int64
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    with contextlib.suppress(OSError):
        path.write_text(json.dumps({**read_status(), "pool_bytes": idle(True), "peak_bytes": peak}))


def _name_layers() -> None:
    """An imperative call has no name. But operators ignore an argument such as __layer__, and their
    backward passes inherit it."""
    stock_invoke = mx.nd.register._imperative_invoke
    time_jobs = functools.lru_cache(maxsize=None)(lambda: _call("mxop_time_jobs"))
    custom = handle_of("Custom")

    def invoke(operator: int, arrays: Any, keys: Any, values: Any, *rest: Any) -> Any:
        time_jobs()
        if _place.layer and operator != custom.value:
            keys, values = [*keys, "__layer__"], [*values, _place.layer]
        return stock_invoke(operator, arrays, keys, values, *rest)

    mx.nd.register._imperative_invoke = invoke
    _within(mx.gluon.Block, "__call__", lambda block: block.name)
    _within(mx.init.Initializer, "__call__", lambda _: SET_UP)
    for method in "_finish_deferred_init", "_load_init":
        _within(mx.gluon.Parameter, method, lambda _: SET_UP)


def _within(owner: Any, method: str, layer_of: Callable[[Any], str]) -> None:
    stock = getattr(owner, method)

    @functools.wraps(stock)
    def named(self: Any, *args: Any, **kwargs: Any) -> Any:
        outer, _place.layer = _place.layer, layer_of(self)
        try:
            return stock(self, *args, **kwargs)
        finally:
            _place.layer = outer

    setattr(owner, method, named)
