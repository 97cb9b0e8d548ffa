"""In imperative prediction, lets Gluon's recurrent layers read their weights where they lie."""

from __future__ import annotations

import contextlib
import functools
from types import SimpleNamespace
from typing import Any

import mxnet as mx
from mxnet.gluon.rnn.rnn_layer import _RNNLayer

from mxop._patches.functions import handle_of


def only_predicts() -> bool:
    return not (mx.autograd.is_recording() or mx.autograd.is_training())


def install() -> None:
    stock, in_parts = _RNNLayer._forward_kernel, handle_of("_mxop_rnn_in_parts").value

    def rnn(data: Any, parts: Any, *states: Any, **arguments: Any) -> Any:
        given = {name: value for name, value in arguments.items() if value is not None}
        arrays, is_numpy = [data, *parts, *states], mx.is_np_array()
        return mx.nd.register._imperative_invoke(
            in_parts, arrays, list(given), list(given.values()), None, is_numpy, True
        )

    # Stock's method then lists the parts in their order, where it means to flatten and join them.
    joining = SimpleNamespace(_rnn_param_concat=_listed, rnn_param_concat=_listed)
    operators = SimpleNamespace(
        RNN=rnn,
        swapaxes=mx.nd.swapaxes,
        _internal=joining,
        npx=SimpleNamespace(rnn=rnn),
        np=SimpleNamespace(swapaxes=mx.nd.np.swapaxes, _internal=joining),
    )

    @functools.wraps(stock)
    def _forward_kernel(self: Any, F: Any, x: Any, states: Any, lengths: Any, **parts: Any) -> Any:
        arrays = [x, *states, *parts.values(), *[lengths] * self._use_sequence_length]
        if F is mx.nd and only_predicts() and _are_usual(arrays):
            whole = {name: _Unflattened(part) for name, part in parts.items()}
            with contextlib.suppress(mx.MXNetError):  # stock then serves it, or says what is wrong
                return stock(self, operators, x, states, lengths, **whole)
        return stock(self, F, x, states, lengths, **parts)

    _RNNLayer._forward_kernel = _forward_kernel


def _are_usual(arrays: list[Any]) -> bool:
    kind = mx.np.ndarray if mx.is_np_array() else mx.nd.NDArray
    return all(type(each) is kind for each in arrays) and arrays[0].ctx.device_type == "cpu"


def _listed(*parts: Any, dim: int) -> Any:
    return parts


class _Unflattened:
    def __init__(self, array: Any) -> None:
        self._array = array

    def reshape(self, _: int) -> Any:
        return self._array
