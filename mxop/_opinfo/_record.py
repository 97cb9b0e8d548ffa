"""All that is known of an operator, and one pass of it as plain values.

An operator's first input is called x, its first output y, and the gradient of an input NAME is
dNAME. It may have any other inputs and outputs.
"""

from __future__ import annotations

import functools
import inspect
from dataclasses import dataclass, field
from typing import Any, Callable, Dict, Iterable, Mapping, Sequence, Tuple

import numpy as np

from mxop._opinfo._accuracy import ARITHMETIC_EPSILONS, FLOATS
from mxop._opinfo._case import Case
from mxop._opinfo._expected import Expected

Array = Any
Rng = Any
Shape = Tuple[int, ...]
Arguments = Dict[str, Any]
Inputs = Dict[str, Tuple[Array, str]]  # the values and the dtype of each
Results = Dict[str, Expected]
Forward = Callable[[], Any]
Table = Sequence[Any]  # of rows, whose form stands beside each field

LONG_ROWS = (2, 12_288)


class Record:
    # ---- The operator

    stock: str | None = None  # the function in mx.nd and mx.sym that programs call
    # What mxop.status() counts its two passes as. None for one that stays stock's.
    counted: tuple[str | None, str | None] = (None, None)
    has_explicit_name = False  # mxop_NAME runs the same kernels. A new operator needs none
    on_gpus = False
    needs_numpy_shapes = False

    dtypes: Sequence[str] = FLOATS  # of x, that mxop serves
    takes_integers = False
    ranks = (1, 5)  # the least and the most dimensions of x
    learned: Sequence[str] = ("x",)  # the inputs that have a gradient
    outputs: Sequence[str] = ("y",)  # as the formula names them
    heads = 1  # the outputs that take a head gradient; if several, dy is a stack of those
    required: Sequence[tuple[str, Any]] = ()  # the arguments that a spec gets if it gives none
    joins_chains = False  # in a graph, it may be counted as part of a "fused chain"
    serves_inference_executors = True  # in which MXNet may put another operator in its place
    is_loss = False  # its gradient does not depend on dy
    has_modes = False  # training differs from inference
    epsilons: float = ARITHMETIC_EPSILONS  # the tolerance, relative to the formula's scales

    def __init__(self, name: str = "") -> None:
        self.name = name or type(self).__module__.rpartition(".")[2]

    @property
    def replaces(self) -> set[str]:
        """Its names in MXOP_REPLACE."""
        return {name.split()[0] for name in self.counted if name}

    @property
    def takes_out(self) -> bool:
        """Whether `out=` reaches mxop's kernel."""
        return self.has_explicit_name or bool(self.counted[0])

    @property
    def visible_outputs(self) -> Sequence[str]:
        return self.outputs[: self.heads]

    def stock_function(self, api: Any) -> Any:
        """What a program calls without mxop. `api` is mx.nd or mx.sym."""
        function = functools.reduce(getattr, (self.stock or "").split("."), api)
        return _in_numpy_mode(api, function) if (self.stock or "").startswith("numpy") else function

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        """The inputs after x. It removes from `arguments` all that are not the operator's own."""
        return {}

    def output(self, shape: Shape, dtype: str, arguments: Arguments) -> tuple[Shape, str]:
        """The shape and the dtype of dy."""
        return shape, dtype

    # From x, dy, the other inputs and the arguments, by name, and `train` and `y_dtype` if it asks
    # for them. Gives each output and gradient, and each input that the operator changes.
    formula: Callable[..., Results]

    def serves(
        self, shapes: Mapping[str, Shape], dtype: str, requests: Mapping[str, str]
    ) -> tuple[bool, bool]:
        """Whether mxop serves each pass of a call with these inputs, and does not hand it back."""
        return True, True

    def may_use_cudnn(self, arguments: Arguments) -> bool:
        return False

    # ---- The generic tests

    samples: Table = ()  # (shape, arguments): a small one for each kind of kernel
    threaded: Table = ()  # (shape, arguments): one for each way in which threads share work
    streamed: Table = ()  # (shape, dtype, arguments): outputs of 12 MB or more
    requested: Table = ()  # arguments, for every combination of requests on (3, 4, 21)
    blocked: Table = ({},)  # arguments, for MKLDNN's layout on (3, 32, 4)
    lean: Table = ()  # arguments with which (16, 64, 96, 96) needs no copy, in any layout
    hidden: Table = ()  # (name, value): what a monitor sees for the data [[[0, 10]]]
    spellings: Table = ()  # (argument, plain value, other spellings), on (2, 3, 4, 3)
    unclear: Table = ()  # (argument, spelling, the cause in the message)
    # (inputs to replace as (shape, dtype), arguments, the cause in the message), on (2, 3, 4, 5)
    bad_calls: Table = ()
    finite_step = 1e-5  # for finite differences
    takes_any_data = True  # or generated passes keep to finite values of ordinary size
    needs_its_domain = False  # so generated passes also go through `in_domain`
    agrees_with_stock = True  # on ordinary data. If not, a test of its own says where it does
    is_thin = False  # it is a few lines on a kernel that many share, so a few passes are enough

    def cases(self) -> Iterable[Spec]:
        """Chosen passes, which between them take every branch of the kernels."""
        raise NotImplementedError

    def launch_cases(self, dtype: str, width: int, lanes: int) -> Iterable[Spec]:
        """Passes that launch each GPU kernel. `width` fills vectors of `lanes` elements, or not."""
        return ()

    def integer_cases(self, dtype: str, rng: Rng) -> Iterable[tuple[Array, Arguments, Array]]:
        """x, the arguments and the exact output."""
        return ()

    def usable(self, shape: Shape) -> Shape:
        """For generated passes: a shape like this one, which the operator takes and mxop serves."""
        return shape

    def in_domain(self, x: Array) -> Array:
        """Values like these random ones, at which the results are finite."""
        return x

    def choices(self, shape: Shape) -> dict[str, Any]:
        """For generated passes: the values to draw each argument from."""
        return {}

    def extreme_parameters(
        self, shape: Shape, dtype: str, arguments: Arguments
    ) -> dict[str, tuple[int, str]]:
        """The inputs to draw from their whole range, as (length, dtype)."""
        return {}

    def unpromised(self, spec: Spec, part: str) -> Iterable[str]:
        """The inputs of a generated pass for whose gradients the docs make no promise."""
        return ()

    def make_ordinary(self, spec: Spec) -> None:
        """Changes a generated pass into one that stock gets right."""
        if "eps" in spec.arguments:
            spec.arguments["eps"] = 0.25

    def huge(self, length: int) -> tuple[Shape, Arguments, Array] | None:
        """For three rows of this length: a shape with a -1, arguments, and y in each row."""
        return None

    # ---- The doctor's call

    checked_shape: Shape = (2, 3, 64, 64)
    checked_arguments: Sequence[tuple[str, Any]] = ()
    gain: float = 1  # of the data, so that the result fits float16

    # ---- The benchmark

    family = ""  # the module of `bench.families` whose table has them, or else the first table
    short_name = ""  # if not NAME
    detail = ""  # of the label, formatted with the arguments
    timed_arguments: Sequence[tuple[str, Any]] = ()
    passes = 5  # the fewest reads and writes of a full-size array in a training step
    inference_passes = 2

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
        arguments = {**dict(self.required), **dict(self.timed_arguments), **arguments}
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

    # ---- What follows from the fields

    def spec(
        self,
        x: Any,
        dtype: str = "",
        dy: Any = None,
        train: bool = True,
        requests: dict[str, str] | None = None,
        known: Any = None,
        **arguments: Any,
    ) -> Spec:
        dtype = dtype or ("float32" if "float32" in self.dtypes else self.dtypes[0])
        arguments = {**dict(self.required), **arguments}
        return Spec(self, x, dtype, dy, train, requests or {}, known, arguments)

    def expected(
        self, inputs: dict[str, Array], dy: Array, train: bool, arguments: Arguments, y_dtype: str
    ) -> Results:
        """Takes the exact values that the operator was given, in a wider type."""
        ignored = ("output_mean_var", "cudnn_off", "updates_in_backward", "key")
        arguments = {name: value for name, value in arguments.items() if name not in ignored}
        for name, value in ("train", train), ("y_dtype", y_dtype):
            if name in inspect.signature(self.formula).parameters:
                arguments[name] = value
        with np.errstate(all="ignore"):
            return self.formula(dy=dy.astype(inputs["x"].dtype), **inputs, **arguments)


def _in_numpy_mode(api: Any, function: Any) -> Any:
    def call(*inputs: Any, out: Any = None, **arguments: Any) -> Any:
        if out is not None:
            arguments["out"] = (out[0] if isinstance(out, list) else out).as_np_ndarray()
        y = function(*(each.as_np_ndarray() for each in inputs), **arguments)
        if isinstance(y, list):
            return getattr(api, "Group", list)([each.as_nd_ndarray() for each in y])
        return y.as_nd_ndarray()

    return call


def function_for(name: str) -> str:
    """`stock`, for the operator that is registered under this name."""
    for prefix, module in [
        ("_npi_", "numpy._internal."),
        ("_npx_", "numpy_extension."),
        ("_np_", "numpy._op."),
        ("_contrib_", "contrib."),
        ("_image_", "image."),
        ("_", "_internal._"),
    ]:
        if name.startswith(prefix):
            return module + name[len(prefix) :]
    return name


def both_passes(name: str) -> tuple[str, str]:
    """`counted`, for an operator that mxop replaces together with its gradient."""
    return name, f"{name} backward"


@dataclass
class Spec:
    record: Record
    x: Any  # a shape, values, or a function from a random generator to values
    dtype: str = "float32"
    dy: Any = None  # values or such a function
    train: bool = True
    requests: dict[str, str] = field(default_factory=dict)
    known: Any = None  # y to three digits, worked out by hand, or a dict of such results
    arguments: Arguments = field(default_factory=dict)  # the operator's, and its parameters

    @property
    def operator(self) -> str:
        return self.record.name

    def __str__(self) -> str:
        data = self.x.__name__ if callable(self.x) else self.x
        words = [self.operator, data, self.dtype, *([] if self.train else ["inference"])]
        words += [f"{name}={value}" for name, value in {**self.arguments, **self.requests}.items()]
        return " ".join(str(word)[:32] for word in words)

    def values(self) -> tuple[Inputs, tuple[Array, str], Arguments]:
        """The inputs, dy and the operator's arguments. What is not given is seeded and random."""
        rng, arguments = np.random.default_rng(1), dict(self.arguments)
        is_shape = isinstance(self.x, tuple)
        x = self.record.in_domain(rng.normal(0.5, 2, self.x)) if is_shape else _made(self.x, rng)
        shape, dy_dtype = self.record.output(x.shape, self.dtype, self.arguments)
        inputs = {"x": (x, self.dtype)}
        others = self.record.parameters(x.shape, self.dtype, arguments, rng)
        inputs.update({name: (np.asarray(each), dtype) for name, (each, dtype) in others.items()})
        dy = rng.normal(0.2, 1, shape) if self.dy is None else _made(self.dy, rng)
        return inputs, (dy, dy_dtype), arguments

    def assert_known(self, read: Callable[[str], Array]) -> None:
        """`read` gives a result's values by its name."""
        known = self.known if isinstance(self.known, dict) else {"y": self.known}
        for name, values in known.items() if self.known is not None else ():
            np.testing.assert_allclose(read(name).astype(float), values, rtol=4e-3, err_msg=name)


def _made(values: Any, rng: Rng) -> Array:
    return np.asarray(values(rng) if callable(values) else values)
