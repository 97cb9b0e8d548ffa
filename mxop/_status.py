"""Reads what the library has counted. MXNet is imported only when it is needed."""

from __future__ import annotations

import ctypes
import itertools
from typing import Iterator, TypedDict

from mxop._library import open_library
from mxop._version import __version__

_RAN, _STOCK, _FUSED = 1, 2, 3  # Kind, in src/mxnet/usage.cc


class Status(TypedDict):
    version: str
    loaded: bool
    ran: dict[str, int]
    fused: dict[str, int]
    stock: dict[str, dict[str, int]]
    turned_off: list[str]


def status() -> Status:
    """Wait for MXNet's queued work, and return what mxop has done so far. Does not load mxop.

    Returns
    -------
    dict
        ``version`` and ``loaded``; ``ran``, the calls that mxop served, by name; ``fused``, the
        places in graphs that it fused, by pattern; ``stock``, the calls that it handed back, by
        name and then by reason; and ``turned_off``, the names that ``MXOP_REPLACE`` leaves out.
        The counts include those of forked workers.
    """
    import mxnet as mx

    mx.nd.waitall()
    return read_status()


def read_status() -> Status:
    loaded = bool(open_library().mxop_is_loaded())
    found = Status(version=__version__, loaded=loaded, ran={}, fused={}, stock={}, turned_off=[])
    for name, reason, kind, count in sorted(_lines()):
        if kind == _STOCK:
            counts, key = found["stock"].setdefault(name, {}), reason
        else:
            counts, key = found["ran"] if kind == _RAN else found["fused"], name
        counts[key] = counts.get(key, 0) + count
    if loaded:
        found["turned_off"] += _turned_off()
    return found


def _lines() -> Iterator[tuple[str, str, int, int]]:
    read = open_library().mxop_usage_line
    name, reason, count = ctypes.c_char_p(), ctypes.c_char_p(), ctypes.c_uint64()
    for index in itertools.count():
        kind = read(ctypes.c_size_t(index), *map(ctypes.byref, (name, reason, count)))
        if kind < 0:
            return
        if kind in (_RAN, _STOCK, _FUSED) and count.value:
            yield _text(name), _text(reason), kind, count.value


def _text(pointer: ctypes.c_char_p) -> str:
    return (pointer.value or b"").decode(errors="replace")


def _turned_off() -> Iterator[str]:
    name_at, index = open_library().mxop_turned_off, 0
    name_at.restype = ctypes.c_char_p
    while name := name_at(ctypes.c_size_t(index)):
        yield name.decode()
        index += 1
