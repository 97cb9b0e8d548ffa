"""Cases that bring their own steps. Each module here has:

    CASES                the rows of its table, whose `family` is the module's name
    SWEEP                optionally, other kinds of shape
    mxnet_step(case)     one step, the same with and without mxop; the caller waits for it
    torch_step(case)     the same in PyTorch, if a case is `against_torch` and has no record

It imports MXNet and PyTorch only inside these functions, as no process has both.
"""

from __future__ import annotations

import importlib
import pkgutil
from typing import Any

NAMES = [module.name for module in pkgutil.iter_modules(__path__)]


def family(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}")
