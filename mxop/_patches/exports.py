"""Tells the library when other code gets an array's memory, whose order must then stay plain."""

from __future__ import annotations

from typing import Any, Callable

from mxnet.base import _LIB

from mxop._library import open_library


def install() -> None:
    for name in "MXNDArrayToDLPack", "MXNDArrayGetData":
        setattr(_LIB, name, _keeping_plain(getattr(_LIB, name)))


def _keeping_plain(export: Callable[..., int]) -> Callable[..., int]:
    keep_plain = open_library().mxop_keep_plain

    def call(handle: Any, result: Any) -> int:
        keep_plain(handle)
        return export(handle, result)

    return call
