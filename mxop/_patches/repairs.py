"""Mends what is wrong in MXNet's Python. The library's own repairs are in src/mxnet/repairs."""

from __future__ import annotations

import functools
from typing import Any

import mxnet as mx
from mxnet.base import MXNetError
from mxnet.ndarray import NDArray
from mxnet.numpy_op_fallback import MultivariateNormal


def install() -> None:
    _check_head_gradients()
    MultivariateNormal.forward = _multivariate_normal
    for api in mx.nd.np, mx.sym.np:
        _pad_with_the_given_value(api)


def _fitted(head: Any, gradient: Any) -> Any:
    """Stock's kernels take as many elements from it as the output has, whatever its own size.

    So a program may keep one head gradient of ones, and pass it for a smaller last batch too.
    """
    if gradient is None or gradient.shape == head.shape or gradient.size == head.size:
        return gradient
    if gradient.shape[1:] == head.shape[1:] and gradient.shape > head.shape:
        return gradient[: len(head)] if head.ndim else gradient[0]
    raise MXNetError(
        f"backward: the head gradient must have shape {head.shape}, but has shape {gradient.shape}"
    )


def _check_head_gradients() -> None:
    stock_backward, stock_parse = NDArray.backward, mx.autograd._parse_head

    @functools.wraps(stock_backward)
    def backward(self: Any, out_grad: Any = None, *args: Any, **kwargs: Any) -> Any:
        return stock_backward(self, _fitted(self, out_grad), *args, **kwargs)

    def _parse_head(heads: Any, head_grads: Any) -> Any:
        handles = stock_parse(heads, head_grads)  # which refuses lists of different lengths
        if head_grads is None:
            return handles
        listed = ([each] if isinstance(each, NDArray) else each for each in (heads, head_grads))
        gradients = list(map(_fitted, *listed))
        handles = stock_parse(heads, gradients)
        handles[1].arrays = gradients  # a handle does not keep its array alive
        return handles

    NDArray.backward, mx.autograd._parse_head = backward, _parse_head


@mx.util.use_np  # type: ignore[untyped-decorator]
def _multivariate_normal(
    self: Any, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any
) -> None:
    """Stock multiplies the noise by the transpose of the covariance's factor."""
    mean, covariance = in_data
    exact = "float64" if covariance.dtype == "float64" else "float32"
    factor = mx.np.linalg.cholesky(covariance.astype(exact)).astype(covariance.dtype)
    noise = mx.np.random.normal(size=out_data[0].shape, dtype=mean.dtype, ctx=mean.ctx)
    self.assign(out_data[0], req[0], mean + mx.np.einsum("...ij,...j->...i", factor, noise))


def _pad_with_the_given_value(api: Any) -> None:
    """Stock checks `constant_values`, and then pads with zeros."""
    stock = api.pad

    @functools.wraps(stock)
    def pad(x: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
        value = kwargs.get("constant_values", 0)
        if mode != "constant" or len(kwargs) != 1 or isinstance(value, tuple) or not value:
            return stock(x, pad_width, mode, **kwargs)
        return api._internal.pad(x, pad_width, mode=mode, constant_value=float(value))

    api.pad = pad
