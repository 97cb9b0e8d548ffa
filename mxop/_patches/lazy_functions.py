"""Compiles each function of mx.nd and mx.sym at its first call.

MXNet writes and compiles 2,500 of them as it is imported, which is a third of that time. `mxop run`
reads this file as Python starts, so it imports nothing of mxop's.
"""

from __future__ import annotations

import os
import re

TYPE_CHECKING = False  # importing typing would slow the start of every child process
if TYPE_CHECKING:
    from typing import Any


def install(base: Any) -> None:
    """Takes mxnet.base, just after its import."""
    # The library, which reads that setting, cannot be loaded so early.
    if os.environ.get("MXOP_REPLACE") or not getattr(base, "__version__", "").startswith("1.9."):
        return
    stock = base._init_op_module

    def _init_op_module(root: str, module: str, make_function: Any) -> None:
        if "exec" not in make_function.__globals__:
            _replace_exec(make_function.__globals__)
        stock(root, module, make_function)

    base._init_op_module = _init_op_module


def _replace_exec(module: dict[str, Any]) -> None:
    """The module gives `exec` the source of one function at a time."""
    pending: list[tuple[Any, str]] = []

    def define(source: str, _: None, names: dict[str, Any]) -> None:
        head = source[: source.index("):") + 2]
        arguments = re.sub(r"=\w+", "", head[head.index("(") : -1])
        exec(f"{head} return _compiled({len(pending)}){arguments}", module, names)
        (function,) = names.values()
        pending.append((function, source))

    def compiled(index: int) -> Any:
        function, source = pending[index]
        names: dict[str, Any] = {}
        exec(source, module, names)
        # In place, since other modules and the user's program already hold the function.
        function.__code__ = names.popitem()[1].__code__
        return function

    module.update(exec=define, _compiled=compiled)
