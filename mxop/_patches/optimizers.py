"""What a stock Updater does for a list of parameters, as one job for the engine."""

from __future__ import annotations

import ctypes
import enum
import math
from array import array
from itertools import compress
from numbers import Real
from typing import Any, Sequence

import mxnet as mx
from mxnet.ndarray import NDArray

from mxop._library import open_library

STOCK = "mxnet.optimizer.optimizer"
GLUONNLP = "gluonnlp.optimizer.bert_adam"
ARRAYS_PER_PARAMETER = 5
UPDATING_METHODS = "update", "update_multi_precision", "_update_impl", "_get_lr", "_get_wd"


class Rule(enum.IntEnum):
    """UpdateRule of src/kernels/training/updates.h."""

    SGD = 0
    MOMENTUM = 1
    NESTEROV = 2
    ADAM = 3
    ADAMW = 4
    RMSPROP = 5
    ADAGRAD = 6
    ADADELTA = 7
    ADAMAX = 8


RULES = {
    (STOCK, "SGD"): Rule.MOMENTUM,
    (STOCK, "NAG"): Rule.NESTEROV,
    (STOCK, "Adam"): Rule.ADAM,
    (GLUONNLP, "BERTAdam"): Rule.ADAMW,
    (STOCK, "RMSProp"): Rule.RMSPROP,
    (STOCK, "AdaGrad"): Rule.ADAGRAD,
    (STOCK, "AdaDelta"): Rule.ADADELTA,
    (STOCK, "Adamax"): Rule.ADAMAX,
}
# The rules whose master weights come before their states, and how many states they have.
STATES_AFTER_MASTER = {
    Rule.ADAM: 2,
    Rule.RMSPROP: 1,
    Rule.ADAGRAD: 1,
    Rule.ADADELTA: 2,
    Rule.ADAMAX: 2,
}


class ModelStep(ctypes.Structure):
    """As in src/mxnet/ops/training/update_model.cc."""

    _fields_ = (
        ("rule", ctypes.c_int),
        *((name, ctypes.c_float) for name in ("rescale", "clip", "beta1", "beta2", "epsilon")),
        ("multi_precision", ctypes.c_int),
        ("rescale_array", ctypes.c_void_p),
        ("parameters", ctypes.c_void_p),
    )


def address(values: array[Any]) -> ctypes.c_void_p:
    return ctypes.c_void_p(values.buffer_info()[0])


def count(name: str, stock_reason: str | None = None) -> None:
    """For the report."""
    if stock_reason:
        open_library().mxop_count_stock(name.encode(), stock_reason.encode())
    else:
        open_library().mxop_count_ran(name.encode())


def _is_untouched(owner: object, method: str) -> bool:
    """Programs also assign to the methods of stock's classes, or of one instance."""
    function = getattr(owner, method, None)
    module = getattr(function, "__globals__", {}).get("__name__")
    return function is None or module in (STOCK, GLUONNLP)


def _rule_of(optimizer: Any) -> Rule:
    rule = RULES[type(optimizer).__module__, type(optimizer).__name__]
    return Rule.SGD if rule < Rule.ADAM and optimizer.momentum <= 0 else rule


def why_stock(updater: Any) -> str | None:
    """None if the updater and its optimizer are known to do just what the kernel does."""
    if type(updater) is not mx.optimizer.Updater or not _is_untouched(updater, "__call__"):
        return "the updater is the program's own"
    optimizer = updater.optimizer
    rule = RULES.get((type(optimizer).__module__, type(optimizer).__name__))
    if rule is None:
        return f"its optimizer is {type(optimizer).__name__}"
    if not all(_is_untouched(optimizer, method) for method in UPDATING_METHODS):
        return "a method of the optimizer was replaced"
    if not all(isinstance(each, Real) for each in (*_numbers(optimizer, rule), optimizer.wd)):
        return "a setting of the optimizer is not a number"
    if rule == Rule.RMSPROP and (optimizer.centered or optimizer.clip_weights):
        return "RMSProp is centered, or clips the weights"
    if (
        rule >= Rule.ADAGRAD
        and optimizer.clip_gradient is not None
        and optimizer.clip_gradient <= 0
    ):
        return "clip_gradient is not positive"  # which these do not take for none
    if mx.autograd.is_recording():
        return "autograd is recording"
    if rule == Rule.ADAMW:  # one at a time, it also overwrites the gradients
        is_usual = optimizer.aggregate_num > 1
    else:  # only SGD can aggregate
        can_aggregate = rule == Rule.MOMENTUM and optimizer.aggregate_num > 0
        is_usual = can_aggregate or not updater.aggregate_updates
    return None if is_usual else "the optimizer's aggregate_num was changed"


def _has_rescale_array(optimizer: Any, rule: Rule) -> bool:
    return rule == Rule.ADAMW and isinstance(optimizer.rescale_grad, NDArray)


def _numbers(optimizer: Any, rule: Rule) -> tuple[float, ...]:
    rescale = 1 if _has_rescale_array(optimizer, rule) else optimizer.rescale_grad
    clip = optimizer.clip_gradient or -1
    if rule < Rule.ADAM:
        return rescale, clip, optimizer.momentum, 0, 0
    if rule == Rule.RMSPROP:
        return rescale, clip, optimizer.gamma1, 0, optimizer.epsilon
    if rule == Rule.ADAGRAD:
        return rescale, clip, 0, 0, optimizer.float_stable_eps
    if rule == Rule.ADADELTA:
        return rescale, clip, optimizer.rho, 1 - optimizer.rho, optimizer.epsilon
    if rule == Rule.ADAMAX:
        return rescale, clip, optimizer.beta1, optimizer.beta2, 0
    return rescale, clip, optimizer.beta1, optimizer.beta2, optimizer.epsilon


def _describe(optimizer: Any, rule: Rule, handles: array[int]) -> ModelStep:
    rescale_array = optimizer.rescale_grad.handle if _has_rescale_array(optimizer, rule) else None
    has_masters = bool(optimizer.multi_precision)
    return ModelStep(rule, *_numbers(optimizer, rule), has_masters, rescale_array, address(handles))


def _prepare_states(updater: Any, indices: Sequence[int], weights: Sequence[NDArray]) -> None:
    states, synced = updater.states, updater.states_synced
    for index, weight in zip(indices, weights):
        if index not in states:
            classic = weight.as_nd_ndarray()
            states[index] = updater.optimizer.create_state_multi_precision(index, classic)
            synced[index] = True
        elif not synced[index]:
            states[index] = updater.sync_state_context(states[index], weight.context)
            synced[index] = True


def _flattened(state: Any) -> list[NDArray]:
    if isinstance(state, NDArray):
        return [state]
    return [each for part in state or () for each in _flattened(part)]


def _list_handles(
    rule: Rule, weights: Sequence[NDArray], gradients: Sequence[NDArray], states: Sequence[Any]
) -> array[int]:
    handles: list[int] = []
    before_master = STATES_AFTER_MASTER.get(rule)
    for weight, gradient, state in zip(weights, gradients, states):
        # The two usual kinds of state are spelt out, for models with thousands of parameters.
        if type(state) is NDArray:
            handles += weight.handle.value, gradient.handle.value, state.handle.value, 0, 0
        elif (
            type(state) is tuple
            and len(state) == 2
            and type(state[0]) is type(state[1]) is NDArray
            and before_master != 1
        ):
            first, second = state[0].handle.value, state[1].handle.value
            handles += weight.handle.value, gradient.handle.value, first, second, 0
        else:
            rest = _flattened(state)
            if len(rest) - 1 == before_master:
                rest.append(rest.pop(0))
            listed = [each.handle.value for each in (weight, gradient, *rest)]
            handles += (*listed, 0, 0, 0)[:ARRAYS_PER_PARAMETER]
    return array("Q", handles)


def _groups(updater: Any, weights: Sequence[NDArray], taken: bytes) -> list[list[int]]:
    """The positions that get their learning rates together."""
    positions = range(len(weights))
    if updater.optimizer.lr_scheduler is None:
        return [list(compress(positions, taken)), [k for k in positions if not taken[k]]]
    # What a scheduler says can depend on the order in which stock asks.
    if not updater.aggregate_updates:
        return [[k] for k in positions]
    by_dtype: dict[object, list[int]] = {}
    for k in positions:
        by_dtype.setdefault(weights[k].dtype, []).append(k)
    size = updater.optimizer.aggregate_num
    return [same[at : at + size] for same in by_dtype.values() for at in range(0, len(same), size)]


def _corrected_for_bias(
    optimizer: Any, rule: Rule, indices: list[int], lrs: list[float]
) -> list[float]:
    steps = [optimizer._index_update_count[index] for index in indices]
    beta1, beta2 = optimizer.beta1, optimizer.beta2 if rule == Rule.ADAM else 0
    factors = {t: math.sqrt(1 - beta2**t) / (1 - beta1**t) for t in set(steps)}
    return [lr * factors[t] for lr, t in zip(lrs, steps)]


def update(
    updater: Any, indices: Sequence[int], gradients: Sequence[NDArray], weights: Sequence[NDArray]
) -> str | None:
    """The same as updater(indices, gradients, weights), for an updater that why_stock accepts.

    The updater itself gets whatever the job cannot take, and then this returns why.
    """
    optimizer, library = updater.optimizer, open_library()
    if not getattr(optimizer, "allow_np_array", False) and mx.np.ndarray in map(type, weights):
        updater(indices, gradients, weights)
        return "the optimizer was made outside numpy mode"
    rule, device = _rule_of(optimizer), weights[0].context.device_id
    optimizer._set_current_context(device)
    _prepare_states(updater, indices, weights)
    handles = _list_handles(rule, weights, gradients, [updater.states[i] for i in indices])
    answers = ctypes.create_string_buffer(len(indices))
    library.mxop_can_update.restype = ctypes.c_char_p
    reason = library.mxop_can_update(
        ctypes.byref(_describe(optimizer, rule, handles)), ctypes.c_size_t(len(indices)), answers
    )
    taken = answers.raw

    chosen: list[int] = []
    lrs: list[float] = []
    wds: list[float] = []
    for group in filter(None, _groups(updater, weights, taken)):
        keys = [indices[k] for k in group]
        if all(map(taken.__getitem__, group)):
            optimizer._update_count(keys)
            chosen += group
            lrs += [1] * len(keys) if rule == Rule.ADADELTA else optimizer._get_lrs(keys)
            wds += optimizer._get_wds(keys)
        else:
            updater(keys, [gradients[k] for k in group], [weights[k] for k in group])
            optimizer._set_current_context(device)
    if rule in (Rule.ADAM, Rule.ADAMAX):
        lrs = _corrected_for_bias(optimizer, rule, [indices[k] for k in chosen], lrs)
    if chosen:  # described again, as a scheduler may have changed the momentum
        _enqueue(_describe(optimizer, rule, handles), chosen, lrs, wds)
    return reason.decode() if reason else None


def _enqueue(step: ModelStep, chosen: list[int], lrs: list[float], wds: list[float]) -> None:
    columns: list[array[Any]] = [array("i", chosen)]
    columns += array("f", map(float, lrs)), array("f", map(float, wds))
    function = open_library().mxop_update
    function.restype = ctypes.c_char_p
    if error := function(ctypes.byref(step), *map(address, columns), ctypes.c_size_t(len(chosen))):
        raise mx.MXNetError(error.decode())
