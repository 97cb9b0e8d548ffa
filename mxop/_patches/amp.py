"""Makes automatic mixed precision treat each explicit operator as it treats stock's."""

from __future__ import annotations

import inspect
from types import ModuleType
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.contrib.amp import amp
from mxnet.contrib.amp.lists import symbol_bf16, symbol_fp16

from mxop._operators import FUSED_NAME, STOCK_NAMES

MODELS = {**STOCK_NAMES, FUSED_NAME: "_image_to_tensor"}

_wrap_functions = amp._wrap_symbol_functions


def install() -> None:
    for names in (
        symbol_fp16.FP16_FP32_FUNCS,
        symbol_fp16.FP32_FUNCS,
        symbol_bf16.BF16_FP32_FUNCS,
        symbol_bf16.FP32_FUNCS,
    ):
        names += [ours for ours, stock in MODELS.items() if stock in names]
    with_float32_parameters = symbol_bf16.BF16_USE_FP32_PARAMS
    with_float32_parameters["mxop_batch_norm"] = with_float32_parameters["BatchNorm"]

    def wrap_and_follow(module: ModuleType, *args: Any, **kwargs: Any) -> None:
        _wrap_functions(module, *args, **kwargs)
        _follow_stock(module)

    # amp.init() may have run already, or may yet be given lists of the user's own.
    amp._wrap_symbol_functions = wrap_and_follow
    for module in mx.nd, mx.sym:
        _follow_stock(module)


def _follow_stock(module: Any) -> None:
    """Gives each explicit operator that has no casts those of stock's operator."""
    for ours, stock in MODELS.items():
        if _casts_of(getattr(module, ours)):
            continue
        owner, name = (module.image, stock[7:]) if stock.startswith("_image_") else (module, stock)
        for dtype, condition in _casts_of(getattr(owner, name)):
            _wrap(module, ours, dtype, condition)


def _casts_of(function: Any) -> list[tuple[Any, Any]]:
    """Innermost first. AMP keeps its dtype and its lists nowhere but in its wrappers."""
    if not function.__qualname__.startswith(_wrap_functions.__name__):
        return []
    kept = inspect.getclosurevars(function).nonlocals
    return [*_casts_of(kept["f"]), (kept["target_dtype"], kept["cond_arg"])]


def _wrap(module: Any, name: str, dtype: Any, condition: Any) -> None:
    already_wrapped, amp.list_widest_type_cast = amp.list_widest_type_cast, lambda _: []
    try:
        if dtype is not np.float32:
            _wrap_functions(module, dtype, [name], [], [])
        elif condition:
            _wrap_functions(module, "float16", [], [(name, *condition)], [])
        else:
            _wrap_functions(module, "float16", [], [], [name])
    finally:
        amp.list_widest_type_cast = already_wrapped
