"""Puts mxop's clipping in the place of Gluon's and GluonNLP's."""

from __future__ import annotations

import functools
import sys
from types import ModuleType
from typing import Any

import mxnet as mx

from mxop import _clip
from mxop._after_import import after_import
from mxop._patches.optimizers import count


def install() -> None:
    _rebind(mx.gluon.utils.clip_global_norm, _clip.clip_global_norm)
    after_import("gluonnlp.utils.parameter", _install_in_gluonnlp)


def _rebind(original: object, replacement: object) -> None:
    """In every module, since a program may have imported the function before it loaded mxop."""
    for module in list(sys.modules.values()):
        # isinstance and vars would wake a lazy module.
        if issubclass(type(module), ModuleType) and module is not _clip:
            names = object.__getattribute__(module, "__dict__")
            names.update({k: replacement for k, value in list(names.items()) if value is original})


def _install_in_gluonnlp(module: ModuleType) -> None:
    original = getattr(module, "clip_grad_global_norm", None)
    if original is None:
        return

    @functools.wraps(original)
    def clip_grad_global_norm(parameters: Any, max_norm: Any, check_isfinite: bool = True) -> Any:
        parameters = list(parameters.values() if hasattr(parameters, "values") else parameters)
        try:
            norm = _clip.clip_parameters(parameters, max_norm, check_isfinite, float64=False)
        except ValueError:  # such as a negative max_norm, which turns GluonNLP's clipping off
            count("clip_global_norm", "only GluonNLP takes its arguments")
            return original(parameters, max_norm, check_isfinite)
        if check_isfinite:
            _clip.warn_unless_finite(norm)
        return norm  # always an array, whatever its docstring says

    _rebind(original, clip_grad_global_norm)
