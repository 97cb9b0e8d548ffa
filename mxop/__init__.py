"""Faster, more accurate normalization operators for unchanged Apache MXNet 1.9 models."""

import importlib
from types import ModuleType

from mxop._after_import import after_import as _after_import
from mxop._check.block import check
from mxop._library import library_path
from mxop._load import load
from mxop._patches import compatibility as _compatibility
from mxop._patches import lazy_functions as _lazy_functions
from mxop._status import status
from mxop._version import __version__

__all__ = ["__version__", "check", "library_path", "load", "status"]

_compatibility.install()
_after_import("mxnet.base", _lazy_functions.install)


def __getattr__(name: str) -> ModuleType:
    """Imports mxop.nn at its first use, since `mxop doctor` must work where MXNet does not."""
    if name == "nn":
        return importlib.import_module("mxop.nn")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
