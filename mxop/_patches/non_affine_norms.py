"""Adds the trackers of src/mxnet/graph/statistics_tracker.h to Gluon's imperative code.

There no graph shows which layer reads a BatchNorm. So the norm remembers its last output, and a
dense layer or a convolution that is given that very array knows that it is the one.
"""

from __future__ import annotations

import copy
import functools
import threading
import weakref
from typing import Any

import mxnet as mx
from mxnet.gluon import contrib, nn
from mxnet.ndarray.register import _imperative_invoke

from mxop._library import is_replaced, open_library
from mxop._patches.functions import handle_of
from mxop._patches.rewriting import TRACKER


class _LastPasses(threading.local):
    def __init__(self) -> None:
        # For each norm: its output, and the tracker's inputs after the weight.
        self.by_norm: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


_last = _LastPasses()


def install() -> None:
    if not open_library().mxop_tracks_non_affine_norms():
        return
    for norm, operator in [
        (nn.BatchNorm, "BatchNorm"),
        (nn.BatchNormReLU, "_contrib_BatchNormWithReLU"),
        (contrib.nn.SyncBatchNorm, "_contrib_SyncBatchNorm"),
    ]:
        if is_replaced(operator):
            _remember_outputs(norm)
    for layer in nn.Dense, nn.Conv1D, nn.Conv2D, nn.Conv3D:
        _track_for(layer)


def _remember_outputs(norm: Any) -> None:
    stock_forward = norm.hybrid_forward

    @functools.wraps(stock_forward)
    def hybrid_forward(
        self: Any, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        inputs = x, gamma, beta, running_mean, running_var
        if self.gamma._differentiable or self.beta._differentiable or not _trains_on_cpu(x):
            return stock_forward(self, F, *inputs)
        giving_mean = copy.copy(self)
        giving_mean._kwargs = {**self._kwargs, "output_mean_var": True}
        y, mean, _ = stock_forward(giving_mean, F, *inputs)
        # Detached, so that the tracker adds none of them to autograd's record.
        _last.by_norm[self] = y, [each.detach() for each in (mean, running_mean, running_var)]
        return y

    norm.hybrid_forward = hybrid_forward


def _trains_on_cpu(x: Any) -> bool:
    is_training = mx.autograd.is_recording() and mx.autograd.is_training()
    return is_training and isinstance(x, mx.nd.NDArray) and x.ctx.device_type != "gpu"


def _track_for(layer: Any) -> None:
    stock_forward, tracker = layer.hybrid_forward, handle_of(TRACKER).value

    @functools.wraps(stock_forward)
    def hybrid_forward(self: Any, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        for y, statistics in list(_last.by_norm.values()):
            if y is x and weight.stype == "default":
                is_numpy = isinstance(weight, mx.np.ndarray)
                weight = _imperative_invoke(
                    tracker, [weight, *statistics], [], [], None, is_numpy, False
                )
        return stock_forward(self, F, x, weight, bias)

    layer.hybrid_forward = hybrid_forward
