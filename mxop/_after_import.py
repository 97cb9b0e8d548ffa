"""Runs a function once a module has been imported. `mxop run` reads this file as Python starts."""

from __future__ import annotations

import importlib.util
import sys

TYPE_CHECKING = False  # importing typing would slow the start of every child process
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, Callable


class AfterImport:
    """A finder that leaves the finding to the others, and adds a step to one module's import."""

    def __init__(self, name: str, step: Callable[[ModuleType], None]) -> None:
        self._name, self._step, self._is_searching = name, step, False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            run_module = loader.exec_module

            def run_and_step(module: ModuleType) -> None:
                run_module(module)
                self._step(module)

            loader.exec_module = run_and_step
        return spec


def after_import(name: str, step: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        step(sys.modules[name])
    else:
        sys.meta_path.insert(0, AfterImport(name, step))
