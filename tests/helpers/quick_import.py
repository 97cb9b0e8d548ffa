"""Importing this imports MXNet in a quarter of the usual time, for the tests' many processes.

MXNet goes without the packages that it would only use if they were there, and the 2,500 functions
that it generates for its operators are compiled once, and then kept beside Python's bytecode.
"""

import builtins
import gc
import importlib
import marshal
import os
import sys

import mxop  # noqa: F401  # without which MXNet does not start under a new numpy

OPTIONAL = ["cv2", "onnx", "pandas", "scipy", "sklearn"]
CACHE = os.path.join(
    os.path.dirname(__file__), "__pycache__", f"mxnet_functions.{sys.implementation.cache_tag}"
)


def read_cache():
    if not os.path.exists(CACHE):
        return {}
    with open(CACHE, "rb") as file:
        return marshal.loads(file.read())


def write_cache(compiled):
    os.makedirs(os.path.dirname(CACHE), exist_ok=True)
    with open(f"{CACHE}.{os.getpid()}", "wb") as file:
        file.write(marshal.dumps(compiled))
    os.replace(file.name, CACHE)


def import_mxnet():
    compiled, plain_exec = read_cache(), exec
    known = len(compiled)

    def caching_exec(code, names=None, local_names=None):
        caller = sys._getframe(1)
        if names is None:
            names = caller.f_globals
            local_names = caller.f_locals if local_names is None else local_names
        if caller.f_code.co_name in ("_make_ndarray_function", "_make_symbol_function"):
            # The text holds the operator's address, which is another in each process.
            name, address = caller.f_locals["name"], caller.f_locals["handle"].value
            names.setdefault("ADDRESSES", {})[name] = address
            text = code.replace(str(address), f"ADDRESSES[{name!r}]")
            if text not in compiled:
                compiled[text] = compile(text, "<string>", "exec")
            code = compiled[text]
        plain_exec(code, names, local_names)

    hidden = [name for name in OPTIONAL if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))
    builtins.exec = caching_exec
    gc.disable()
    try:
        importlib.import_module("mxnet")
    finally:
        gc.freeze()
        gc.enable()
        builtins.exec = plain_exec
        for name in hidden:
            del sys.modules[name]
    if len(compiled) > known:
        write_cache(compiled)


import_mxnet()
