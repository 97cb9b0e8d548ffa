"""`mxop run` puts this folder on PYTHONPATH, so Python runs this file as it starts.

mxop is loaded only once the program has imported MXNet, because programs set MXNet's environment
variables first. Child processes inherit PYTHONPATH, and so get mxop too.
"""

from __future__ import annotations

import atexit
import importlib.util
import os
import sys

TYPE_CHECKING = False  # importing typing would slow the start of every child
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

FOLDER = os.path.dirname(os.path.abspath(__file__))


class AfterImport:
    """A finder that leaves the finding to the others, and adds a step to some imports."""

    searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in STEPS or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            run_module = loader.exec_module

            def run_and_load(module: ModuleType) -> None:
                run_module(module)
                STEPS[name](module)

            loader.exec_module = run_and_load
        return spec


def load_mxop(_: ModuleType) -> None:
    if importlib.util.find_spec("mxop") is None:  # it was run from a checkout
        sys.path.append(os.path.normpath(os.path.join(FOLDER, "../../..")))
    from mxop._run import patches

    patches.install()
    if "_MXOP_REPORT" in os.environ:
        from mxop._run import report

        atexit.unregister(report_no_mxnet)
        # After MXNet's own handler, and so before it drops the work that is still queued.
        atexit.register(report.at_exit, os.getpid(), is_the_program())


def is_the_program() -> bool:
    """As opposed to one of its children."""
    return os.environ.get("_MXOP_REPORT") == str(os.getpid())


def report_no_mxnet() -> None:
    if is_the_program():
        print("mxop: this process did not import MXNet, so mxop did nothing in it", file=sys.stderr)


def patch_gluonnlp(module: ModuleType) -> None:
    from mxop._run import patches

    patches.install_in_gluonnlp(module)


STEPS = {"mxnet": load_mxop, "gluonnlp.utils.parameter": patch_gluonnlp}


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
    sys.meta_path.insert(0, AfterImport())
if is_the_program():
    atexit.register(report_no_mxnet)
run_hidden_sitecustomize()
