"""Tells BatchNorm's kernel which parameters the user has frozen, each time that they are used.

The library carries this source and runs it as it loads, so it cannot import mxop.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from mxnet.base import check_call
from mxnet.executor import Executor
from mxnet.gluon import Parameter
from mxnet.module.executor_group import DataParallelExecutorGroup

LEARNS, FROZEN, CONSTANT = range(3)  # Role, in src/mxnet/moving_statistics.h


class Roles:
    def __init__(self, set_role: int) -> None:
        self._set_role = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(set_role)
        self._any_frozen = False  # until then, a program pays for no call

    def tell(self, array: Any, role: int) -> None:
        self._any_frozen |= role == FROZEN
        if self._any_frozen:
            check_call(self._set_role(array.handle, role))


def install(set_role: int) -> None:
    roles = Roles(set_role)
    _watch_gluon(roles)
    _watch_executors(roles)


def _watch_gluon(roles: Roles) -> None:
    stock_data = Parameter.data

    @functools.wraps(stock_data)
    def data(self: Any, ctx: Any = None) -> Any:
        array = stock_data(self, ctx)
        if self._grad_req != "null":
            roles.tell(array, LEARNS)
        else:
            roles.tell(array, FROZEN if self._differentiable else CONSTANT)
        return array

    Parameter.data = data


def _watch_executors(roles: Roles) -> None:
    stock_forward, stock_group_forward = Executor.forward, DataParallelExecutorGroup.forward

    @functools.wraps(stock_forward)
    def forward(self: Any, is_train: bool = False, **kwargs: Any) -> Any:
        if is_train:
            if not hasattr(self, "_mxop_roles"):
                self._mxop_roles = _roles_of(self)
            for array, role in zip(self.arg_arrays, self._mxop_roles):
                roles.tell(array, role)
        return stock_forward(self, is_train, **kwargs)

    @functools.wraps(stock_group_forward)
    def group_forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        """A Module knows better: it may have fixed all its parameters, and inputs are not any."""
        for executor in self.execs:
            if not hasattr(executor, "_mxop_roles"):
                fixed = set(self.fixed_param_names)
                executor._mxop_roles = [FROZEN if n in fixed else LEARNS for n in self.arg_names]
        return stock_group_forward(self, *args, **kwargs)

    Executor.forward, DataParallelExecutorGroup.forward = forward, group_forward


def _roles_of(executor: Any) -> list[int]:
    """With no gradient at all nothing is frozen: the pass is one that is not recorded."""
    names, requests = executor._symbol.list_arguments(), executor._grad_req
    if isinstance(requests, dict):
        requests = [requests.get(name, "null") for name in names]
    elif isinstance(requests, str):
        requests = [requests] * len(names)
    gradients = executor.grad_arrays or [None] * len(names)
    learns = [array is not None and kind != "null" for array, kind in zip(gradients, requests)]
    return [FROZEN if any(learns) and not own else LEARNS for own in learns]
