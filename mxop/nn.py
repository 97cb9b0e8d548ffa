"""Gluon blocks that stock MXNet lacks. Creating one loads mxop."""

from __future__ import annotations

from typing import Any, Callable, Sequence

from mxnet.gluon import HybridBlock

from mxop._load import load

__all__ = ["L2Normalization", "ToNormalizedTensor"]


class L2Normalization(HybridBlock):
    """Divides its input by ``sqrt(sum(x ** 2) + eps)``. It exports as stock's operator.

    Parameters
    ----------
    mode : {"instance", "channel", "spatial"}
        Sum over every axis but the first, over axis 1, or over every axis after axis 1.
    eps : float
        Zero or more.
    """

    def __init__(self, mode: str = "instance", eps: float = 1e-10, **kwargs: Any) -> None:
        load()
        super().__init__(**kwargs)
        self._arguments = {"mode": mode, "eps": eps}

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return _in_either_mode(lambda x: F.L2Normalization(x, **self._arguments), x)

    def __repr__(self) -> str:
        return _describe(self, self._arguments)


class ToNormalizedTensor(HybridBlock):
    """``ToTensor`` and then ``Normalize``, in one pass over the data.

    Takes images of shape (H, W, C) or (N, H, W, C), usually uint8, and gives float32 tensors of
    shape (C, H, W) or (N, C, H, W) that hold ``(x / 255 - mean) / std``.

    Parameters
    ----------
    mean, std : float or sequence of floats
        One value, or one per channel.
    fused : bool
        If true, an exported graph names ``mxop_to_normalized_tensor``, and needs mxop to open.
        If false, it names stock's two operators, which take two passes.
    """

    def __init__(
        self,
        mean: float | Sequence[float] = 0.0,
        std: float | Sequence[float] = 1.0,
        fused: bool = True,
        **kwargs: Any,
    ) -> None:
        load()
        super().__init__(**kwargs)
        self._arguments = {"mean": _as_plain(mean), "std": _as_plain(std)}
        self._fused = fused

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        def transform(x: Any) -> Any:
            if self._fused:
                return F.mxop_to_normalized_tensor(x, **self._arguments)
            return F.image.normalize(F.image.to_tensor(x), **self._arguments)

        return _in_either_mode(transform, x)

    def __repr__(self) -> str:
        return _describe(self, {**self._arguments, "fused": self._fused})


def _in_either_mode(operator: Callable[[Any], Any], x: Any) -> Any:
    """Classic operators refuse the arrays and symbols of numpy mode."""
    classic = x.as_nd_ndarray()
    return operator(x) if classic is x else operator(classic).as_np_ndarray()


def _as_plain(values: Any) -> Any:
    """Arguments reach an operator as text, and an array prints only some of its digits."""
    if hasattr(values, "asnumpy"):
        values = values.asnumpy()
    return tuple(values.ravel().tolist()) if hasattr(values, "ravel") else values


def _describe(block: HybridBlock, arguments: dict[str, Any]) -> str:
    listed = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    return f"{type(block).__name__}({listed})"
