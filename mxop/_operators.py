"""The names of mxop's operators, as the library lists them. Importing this imports MXNet."""

from __future__ import annotations

import ctypes
from typing import Iterator

from mxop._library import open_library


def _listed() -> Iterator[tuple[str, str]]:
    describe, index = open_library().mxop_operator, 0
    describe.restype = ctypes.c_bool
    names = ctypes.c_char_p(), ctypes.c_char_p()
    while describe(ctypes.c_size_t(index), *map(ctypes.byref, names)):
        explicit, stock = ((name.value or b"").decode() for name in names)
        yield explicit, stock
        index += 1


_NAMES = tuple(_listed())

EXPLICIT_NAMES = tuple(explicit for explicit, _ in _NAMES if explicit)

REPLACEABLE_NAMES = tuple(stock for _, stock in _NAMES if stock)

# Each explicit operator that has a stock one, which runs the same kernels.
STOCK_NAMES = {explicit: stock for explicit, stock in _NAMES if explicit and stock}

FUSED_NAME = "mxop_to_normalized_tensor"
