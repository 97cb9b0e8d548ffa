"""The benchmark's other tables. Each module here has:

    CASES                the rows of its table, whose `family` is the module's name
    draw_cases(seed)     in their place, many cases, of which the table lists only the slow ones
    SWEEP                optionally, other kinds of shape
    mxnet_step(case)     one step, the same with and without mxop; the caller waits for it
    torch_step(case)     the same in PyTorch, if the case is `against_torch`
    SETTINGS             optionally, environment variables for its processes
    PEERS                optionally, other ways to run a case without mxop: by name, a function
                         like mxnet_step, which gives None for a case that it cannot run

The row of an operator's record needs neither function. A module imports MXNet and PyTorch only
inside them, as no process has both.
"""

from __future__ import annotations

import importlib
import pkgutil
from typing import Any

NAMES = [module.name for module in pkgutil.iter_modules(__path__)]


def family(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}")
