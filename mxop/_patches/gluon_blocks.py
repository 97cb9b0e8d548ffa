"""Lets stock's Gluon blocks reach all that the new kernels do."""

from __future__ import annotations

import functools
import gc
from typing import Any

from mxnet.gluon import HybridBlock, contrib, nn
from mxnet.util import is_np_array


def install() -> None:
    for block in nn.InstanceNorm, nn.GroupNorm, contrib.nn.SyncBatchNorm:
        _allow_numpy_mode(block)
    _keep_the_relu_in_numpy_mode()
    _allow_a_gamma_per_channel()
    _drop_captured_kernels()


def _allow_numpy_mode(block: Any) -> None:
    """These blocks call classic operators, which refuse the arrays and symbols of numpy mode."""
    stock_forward = block.hybrid_forward

    @functools.wraps(stock_forward)
    def hybrid_forward(self: Any, F: Any, *inputs: Any, **named: Any) -> Any:
        is_classic = all(x.as_nd_ndarray() is x for x in (*inputs, *named.values()))
        named = {name: x.as_nd_ndarray() for name, x in named.items()}
        y = stock_forward(self, F, *(x.as_nd_ndarray() for x in inputs), **named)
        if is_classic:
            return y
        return [each.as_np_ndarray() for each in y] if isinstance(y, list) else y.as_np_ndarray()

    block.hybrid_forward = hybrid_forward


def _keep_the_relu_in_numpy_mode() -> None:
    """There, stock's BatchNormReLU is a plain BatchNorm."""
    stock_forward = nn.BatchNormReLU.hybrid_forward

    @functools.wraps(stock_forward)
    def hybrid_forward(self: Any, F: Any, *inputs: Any, **named: Any) -> Any:
        y = stock_forward(self, F, *inputs, **named)
        if not is_np_array():
            return y
        if isinstance(y, (list, tuple)):  # with the mean and the variance
            return [F.npx.activation(y[0], act_type="relu"), *y[1:]]
        return F.npx.activation(y, act_type="relu")

    nn.BatchNormReLU.hybrid_forward = hybrid_forward


def _allow_a_gamma_per_channel() -> None:
    stock_init = nn.GroupNorm.__init__

    @functools.wraps(stock_init)
    def __init__(self: Any, *args: Any, in_channels: int = 0, **kwargs: Any) -> None:
        stock_init(self, *args, **kwargs)
        if not in_channels:
            return
        if in_channels < 0 or in_channels % self._num_groups:
            raise ValueError(
                f"GroupNorm: in_channels must be a multiple of num_groups, {self._num_groups}, "
                f"but is {in_channels}"
            )
        self.gamma._shape = self.beta._shape = (in_channels,)

    nn.GroupNorm.__init__ = __init__


def _drop_captured_kernels() -> None:
    """A hybridized block that has run holds stock's gradients, and with static_shape its kernels.

    Its next call builds it again from the same graph. Not so one that a backend has partitioned,
    which would be partitioned twice.
    """
    for block in gc.get_objects():
        # isinstance would wake lazy proxies.
        if issubclass(type(block), HybridBlock) and not getattr(block, "_backend", None):
            block._cached_op = None
