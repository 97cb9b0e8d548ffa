"""`mxop run` puts this folder on PYTHONPATH, so Python runs this file as it starts.

mxop is loaded only once the program has imported MXNet, because programs set MXNet's environment
variables first. Child processes inherit PYTHONPATH, and so get mxop too.
"""

from __future__ import annotations

import importlib.util
import os
import sys

TYPE_CHECKING = False  # importing typing would slow the start of every child
if TYPE_CHECKING:
    from types import ModuleType

FOLDER = os.path.dirname(os.path.abspath(__file__))


def load_mxop(_: ModuleType) -> None:
    if importlib.util.find_spec("mxop") is None:  # it was run from a checkout
        sys.path.append(os.path.normpath(os.path.join(FOLDER, "../../../..")))
    from mxop import load

    load()
    if "_MXOP_WATCH" in os.environ:
        import json
        from pathlib import Path

        from mxop._cli.run import watch

        folder, options = json.loads(os.environ["_MXOP_WATCH"])
        watch.start(Path(folder), options)


def read_module(path: str) -> ModuleType:
    """By its path, since the program's sys.path need not lead to the package."""
    spec = importlib.util.spec_from_file_location(
        "mxop_file", os.path.join(FOLDER, "../../..", path)
    )
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def wait_for_imports() -> None:
    after_import = read_module("_after_import.py").after_import
    after_import("numpy", lambda np: read_module("_patches/numpy_names.py").restore(np))
    after_import("mxnet.base", lambda base: read_module("_patches/lazy_functions.py").install(base))
    after_import("mxnet", load_mxop)


def run_hidden_sitecustomize() -> None:
    """This file takes the place of any that the installation has."""
    ours = sys.modules.pop("sitecustomize")
    try:
        if importlib.util.find_spec("sitecustomize") is not None:
            importlib.import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", ours)


sys.path[:] = [folder for folder in sys.path if folder != FOLDER]
# A child that is another installation's Python has another MXNet, or none.
if os.path.realpath(sys.prefix) == os.path.realpath(os.environ.get("_MXOP_RUN", sys.prefix)):
    wait_for_imports()
run_hidden_sitecustomize()
