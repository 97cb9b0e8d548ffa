"""Makes automatic mixed precision treat each explicit operator as it treats stock's."""

from __future__ import annotations

import functools

import mxnet as mx
from mxnet.contrib.amp import amp
from mxnet.contrib.amp.lists import symbol_bf16, symbol_fp16

from mxop._operators import FUSED_NAME, STOCK_NAMES


@functools.lru_cache(maxsize=None)
def list_explicit_operators() -> None:
    models = {**STOCK_NAMES, FUSED_NAME: "_image_to_tensor"}
    for names in (
        symbol_fp16.FP16_FP32_FUNCS,
        symbol_fp16.FP32_FUNCS,
        symbol_bf16.BF16_FP32_FUNCS,
        symbol_bf16.FP32_FUNCS,
    ):
        names += [ours for ours, stock in models.items() if stock in names]
    with_float32_parameters = symbol_bf16.BF16_USE_FP32_PARAMS
    with_float32_parameters["mxop_batch_norm"] = with_float32_parameters["BatchNorm"]
    if amp._amp_initialized:
        _wrap_late([name for name in models if name in symbol_fp16.FP32_FUNCS])


def _wrap_late(float32_names: list[str]) -> None:
    """Does what amp.init() would have done, had these operators existed when it ran."""
    already_wrapped, amp.list_widest_type_cast = amp.list_widest_type_cast, lambda _: []
    try:
        for module in mx.nd, mx.sym:
            amp._wrap_symbol_functions(module, "float16", [], [], float32_names)
    finally:
        amp.list_widest_type_cast = already_wrapped
