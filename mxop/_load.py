"""mxop.load(). MXNet is imported only when it is called."""

from __future__ import annotations

import ctypes
import os

from mxop._library import check_version, library_path


def load() -> None:
    """Make MXNet run mxop's kernels, and add the ``mxop_*`` operators to ``mx.nd`` and ``mx.sym``.

    Prints nothing, and may be called any number of times. Raises ``MXNetError`` if the MXNet build
    is not supported, or if one of the ``MXOP_*`` variables has an unknown value.
    """
    check_version()
    import mxnet as mx
    from mxnet.base import _LIB, check_call

    # mx.library.load would regenerate every operator's function, which undoes amp.init().
    check_call(_LIB.MXLoadLib(os.fsencode(library_path()), ctypes.c_uint(0)))
    from mxop import _amp, _onnx, _operators

    for name in _operators.EXPLICIT_NAMES:
        handle = ctypes.c_void_p()
        check_call(_LIB.NNGetOpHandle(name.encode(), ctypes.byref(handle)))
        for module, make_function in (
            (mx.nd, mx.nd.register._make_ndarray_function),
            (mx.sym, mx.sym.register._make_symbol_function),
        ):
            if not hasattr(module, name):
                function = make_function(handle, name, name)
                function.__module__ = module.__name__
                setattr(module, name, function)
                setattr(module.op, name, function)
    _amp.list_explicit_operators()
    _onnx.register_explicit_operators()
