"""What `mxop run` does to a program once it has imported MXNet, and GluonNLP."""

from __future__ import annotations

import functools
from typing import Any

import mxnet as mx

from mxop._library import is_replaced
from mxop._load import load


def install() -> None:
    load()
    from mxop._clip import clip_global_norm
    from mxop._run import trainers

    if is_replaced("clip_global_norm"):
        mx.gluon.utils.clip_global_norm = clip_global_norm
    if is_replaced("optimizers"):
        trainers.install()


def install_in_gluonnlp(module: Any) -> None:
    """Takes gluonnlp.utils.parameter, before the package copies its names."""
    from mxop._clip import clip_parameters, warn_unless_finite
    from mxop._run.optimizers import count

    original = getattr(module, "clip_grad_global_norm", None)
    if original is None or not is_replaced("clip_global_norm"):
        return

    @functools.wraps(original)
    def clip_grad_global_norm(parameters: Any, max_norm: Any, check_isfinite: bool = True) -> Any:
        parameters = list(parameters.values() if hasattr(parameters, "values") else parameters)
        try:
            norm = clip_parameters(parameters, max_norm, check_isfinite, float64=False)
        except ValueError:  # such as a negative max_norm, which turns GluonNLP's clipping off
            count("clip_global_norm", "only GluonNLP takes its arguments")
            return original(parameters, max_norm, check_isfinite)
        if check_isfinite:
            warn_unless_finite(norm)
        return norm  # always an array, whatever its docstring says

    module.clip_grad_global_norm = clip_grad_global_norm
