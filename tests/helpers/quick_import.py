"""Importing this imports MXNet in half the usual time, for the tests' many processes.

MXNet goes without the packages that it would only use if they were there.
"""

import gc
import importlib
import sys

import mxop  # noqa: F401  # without which MXNet does not start under a new numpy

OPTIONAL = ["cv2", "onnx", "pandas", "scipy", "sklearn"]


def import_mxnet():
    hidden = [name for name in OPTIONAL if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))
    gc.disable()
    try:
        importlib.import_module("mxnet")
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]


import_mxnet()
