"""Makes an array plain for code that cannot take the layout in which a prediction has left it."""

from __future__ import annotations

from typing import Any, Callable

import mxnet as mx
from mxnet.base import _LIB, MXNetError
from mxnet.kvstore import kvstore

from mxop._library import open_library


def install() -> None:
    # Other code then has the memory, so its order must stay plain.
    for name in "MXNDArrayToDLPack", "MXNDArrayGetData":
        setattr(_LIB, name, _keeping_plain(getattr(_LIB, name)))
    _mend_copies_from_numpy()
    _mend_pulls()


def _keeping_plain(export: Callable[..., int]) -> Callable[..., int]:
    keep_plain = open_library().mxop_keep_plain

    def call(handle: Any, result: Any) -> int:
        keep_plain(handle)
        return export(handle, result)

    return call


def _mend_copies_from_numpy() -> None:
    """The layout is known only after a wait, and a second wait would slow down every copy."""
    stock = mx.nd.NDArray._sync_copyfrom

    def _sync_copyfrom(self: Any, source_array: Any) -> None:
        try:
            stock(self, source_array)
        except MXNetError as error:
            if "IsMKLDNNData" not in str(error):
                raise
            open_library().mxop_make_plain(self.handle)
            stock(self, source_array)

    mx.nd.NDArray._sync_copyfrom = _sync_copyfrom


def _mend_pulls() -> None:
    """A kvstore cannot copy into a blocked array of three or five axes."""
    stock, make_plain = kvstore._ctype_key_value, open_library().mxop_make_plain

    def prepare(values: Any) -> None:
        if isinstance(values, (list, tuple)):
            for value in values:
                prepare(value)
        elif isinstance(values, mx.nd.NDArray) and values.ndim in (3, 5):
            make_plain(values.handle)

    def _ctype_key_value(keys: Any, values: Any) -> Any:
        prepare(values)
        return stock(keys, values)

    kvstore._ctype_key_value = _ctype_key_value
