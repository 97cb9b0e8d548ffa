"""Sends the updates of Gluon's Trainer and of Module through optimizers.update."""

from __future__ import annotations

import ctypes
import functools
from array import array
from itertools import compress
from typing import Any

import mxnet as mx

from mxop._library import open_library
from mxop._patches.optimizers import address, count, update, why_stock


def _why_stock(trainer: Any) -> str | None:
    if type(trainer) is not mx.gluon.Trainer:
        return f"its trainer is {type(trainer).__name__}"
    if trainer._kvstore and trainer._update_on_kvstore:
        return "the kvstore does the update"
    if any(context.device_type == "gpu" for context in trainer._contexts):
        return "the parameters are on a GPU"
    return why_stock(trainer._updaters[0]) if trainer._updaters else "there is no parameter"


def _lists_its_arrays(kind: Any) -> bool:
    stock = mx.gluon.Parameter
    return kind.list_data is stock.list_data and kind.list_grad is stock.list_grad


def _update_together(trainer: Any, ignore_stale_grad: bool) -> str | None:
    """For a step that is stock's to take or to refuse, returns why, with nothing done."""
    updaters = trainer._updaters
    indices = [i for i, parameter in enumerate(trainer._params) if parameter.grad_req != "null"]
    parameters = [trainer._params[i] for i in indices]
    weights = [parameter._data for parameter in parameters]
    gradients = [parameter._grad for parameter in parameters]
    if not (all(weights) and all(gradients)):
        return "a parameter is not initialized"
    if not all(map(_lists_its_arrays, set(map(type, parameters)))):
        return "a parameter has its own list_data or list_grad"
    handles = array("Q", [copy.handle.value for copies in weights for copy in copies])
    if set(map(len, weights)) - {len(updaters)} or len(set(handles)) < len(handles):
        return "the parameters share arrays, or have changed their devices"
    library, answers = open_library(), ctypes.create_string_buffer(len(handles))
    library.mxop_read_fresh(address(handles), ctypes.c_size_t(len(handles)), answers)
    fresh = answers.raw
    if not (ignore_stale_grad or all(fresh)):
        return "a gradient is stale"

    loss_scaler = getattr(trainer, "_amp_loss_scaler", None)
    if loss_scaler is not None and loss_scaler.has_overflow(trainer._params):
        return None
    handles = array("Q", compress(handles, fresh))
    library.mxop_mark_stale(address(handles), ctypes.c_size_t(len(handles)))
    for device, (updater, *arrays) in enumerate(zip(updaters, zip(*gradients), zip(*weights))):
        is_fresh = fresh[device :: len(updaters)]
        if any(is_fresh):
            chosen = (tuple(compress(each, is_fresh)) for each in (indices, *arrays))
            count("Trainer.step", update(updater, *chosen))
    return None


def _update_for_module(updater: Any, *lists: Any) -> None:
    reason = why_stock(updater)
    if reason:
        updater(*lists)
    count("Module.update", reason or update(updater, *lists))


def install() -> None:
    update_trainer = mx.gluon.Trainer._update
    update_module = mx.module.module._update_params

    @functools.wraps(update_trainer)
    def _update(self: Any, ignore_stale_grad: bool = False) -> None:
        if reason := _why_stock(self) or _update_together(self, ignore_stale_grad):
            count("Trainer.step", reason)
            update_trainer(self, ignore_stale_grad)

    @functools.wraps(update_module)
    def _update_params(
        weights: Any, gradients: Any, updater: Any, *rest: Any, **named: Any
    ) -> None:
        together = functools.partial(_update_for_module, updater)
        update_module(weights, gradients, together, *rest, **named)

    mx.gluon.Trainer._update = _update
    mx.module.module._update_params = _update_params
