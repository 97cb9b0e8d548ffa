"""mxop.load(). MXNet is imported only when it is called."""

from __future__ import annotations

import ctypes
import os

from mxop._library import check_version, library_path


def load() -> None:
    """Do for this process all that ``mxop run`` does, and add the ``mxop_*`` operators.

    Prints nothing, and may be called any number of times. Raises ``MXNetError`` if the MXNet build
    is not supported, or if one of the ``MXOP_*`` variables has an unknown value.
    """
    check_version()
    from mxnet.base import _LIB, check_call

    # mx.library.load would regenerate every operator's function, which undoes amp.init().
    check_call(_LIB.MXLoadLib(os.fsencode(library_path()), ctypes.c_uint(0)))
