"""What the doctor and the benchmark know of an operator. Its record in the tests extends this."""

from __future__ import annotations

import functools
from typing import Any, Callable, Dict, Iterable, Tuple

from mxop._cli.bench.cases import Case

Array = Any
Shape = Tuple[int, ...]
Arguments = Dict[str, Any]
Forward = Callable[[], Any]

LONG_ROWS = (2, 12_288)


class Record:
    stock: str | None = None  # the function in mx.nd that mxop_NAME takes over
    parameter_names: tuple[str, ...] = ()  # the inputs after x that have one dimension

    # The doctor's call.
    checked_shape: Shape = (2, 3, 64, 64)
    checked_arguments: tuple[tuple[str, Any], ...] = ()
    gain: float = 1  # of the data, so that the result fits float16

    # The benchmark's rows.
    family = ""  # the module of `_bench.families` whose table has them, or else the first table
    short_name = ""  # if not NAME
    detail = ""  # of the label, formatted with the arguments
    timed_arguments: tuple[tuple[str, Any], ...] = ()
    passes = 5  # the fewest reads and writes of a full-size array in a training step
    inference_passes = 2

    @property
    def name(self) -> str:
        return type(self).__module__.rpartition(".")[2]

    def stock_function(self, api: Any) -> Any:
        """What a program calls without mxop. `api` is mx.nd or mx.sym."""
        return functools.reduce(getattr, (self.stock or "").split("."), api)

    def parameter_length(self, shape: Shape, arguments: Arguments) -> int:
        raise NotImplementedError

    def parameter_dtype(self, dtype: str) -> str:
        return dtype

    def unit_parameters(
        self, shape: Shape, dtype: str, arguments: Arguments, ones: Callable[[int, str], Array]
    ) -> dict[str, Array]:
        """Makes each with `ones(length, dtype)`."""
        return {
            name: ones(self.parameter_length(shape, arguments), self.parameter_dtype(dtype))
            for name in self.parameter_names
        }

    def checked_output(self, x: Array) -> Array:
        """Of the doctor's call, in numpy, with parameters of ones. Several outputs are stacked."""
        raise NotImplementedError

    def table(self) -> Iterable[Case]:
        return ()

    def sweep(self) -> Iterable[Case]:
        """Other kinds of shape and data, to show cliffs."""
        return ()

    def torch_forward(self, case: Case, x: Array) -> tuple[Forward, list[Array]]:
        """The quickest equivalent in PyTorch, and the tensors to differentiate it by."""
        raise NotImplementedError

    def row(
        self,
        shape: Shape,
        dtype: str = "float32",
        *,
        train: bool = True,
        blocked: bool = False,
        data: str = "",
        against_torch: bool = True,
        **arguments: Any,
    ) -> Case:
        arguments = {**dict(self.timed_arguments), **arguments}
        return Case(
            self.short_name or self.name,
            shape,
            dtype,
            detail=self.detail.format(**arguments),
            train=train,
            blocked=blocked,
            against_torch=against_torch and not (blocked or data),
            data=data,
            family=self.family,
            record=self.name,
            arguments=arguments,
            passes=self.passes if train else self.inference_passes,
        )


class Standardization(Record):
    """Subtracts a mean, divides by a standard deviation, and applies gamma and beta."""

    parameter_names: tuple[str, ...] = ("gamma", "beta")
    checked_arguments = (("eps", 1e-5),)
    checked_axes: Shape = ()

    def checked_output(self, x: Array) -> Array:
        mean, var = (moment(self.checked_axes, keepdims=True) for moment in (x.mean, x.var))
        return (x - mean) / (var + 1e-5) ** 0.5 + 1

    @staticmethod
    def torch_in_groups(x: Array, groups: int) -> tuple[Forward, list[Array]]:
        from torch.nn import functional

        gamma, beta = (x.new_ones(x.shape[1]) for _ in range(2))
        return lambda: functional.group_norm(x, groups, gamma, beta), [x, gamma, beta]


class Reduction(Record):
    """Its sweep has short rows, columns, a middle axis, and one long row."""

    family = "reductions"
    passes = 3
    checked_shape = LONG_ROWS
    detail = "axis {axis}"
    axes = "axis"  # the name of that argument

    def table(self) -> Iterable[Case]:
        yield self._along((4096, 1024), 1)

    def sweep(self) -> Iterable[Case]:
        yield self._along((400_000, 10), 1)
        yield self._along((4096, 1024), 0)
        yield self._along((8, 64, 96, 96), 1)
        yield self._along((4_000_037,), 0)

    def _along(self, shape: Shape, axis: int) -> Case:
        arguments: Arguments = {self.axes: axis}
        return self.row(shape, **arguments)
