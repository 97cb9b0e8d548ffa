"""What the tests know of an operator, and one pass of it as plain values. Needs no MXNet."""

import importlib
import inspect
from dataclasses import dataclass, field

import numpy as np

from mxop import _opinfo

from expected import Expected

GRADIENTS = {"x": "dx", "gamma": "dgamma", "beta": "dbeta"}
OPERATORS = sorted(_opinfo.RECORDS)


class Record:
    """With the record that mxop ships, this drives every generic test of the operator mxop_NAME.

    RECORD in records/NAME.py inherits from both.
    """

    stock_serves_gpus = False  # some calls by that name, so there the tests use mxop_NAME
    ranks = (1, 5)  # the least and the most dimensions
    learned = ("x",)  # the inputs that have a gradient
    outputs = ("y",)  # as the formula names them
    heads = 1  # the outputs that take a head gradient; if several, dy is a stack of those
    required = ()  # (argument, value): what a spec gets if it does not give one
    has_modes = False  # training differs from inference
    takes_integers = False
    finite_step = 1e-5  # for finite differences

    samples = ()  # (shape, arguments): a small one for each kind of kernel
    threaded = ()  # (shape, arguments): one for each way in which threads share the work
    streamed = ()  # (shape, dtype, arguments): outputs of 12 MB or more
    requested = ()  # arguments, for every combination of requests on (3, 4, 21)
    blocked = ({},)  # arguments, for MKLDNN's layout on (3, 32, 4)
    lean = ()  # arguments with which (16, 64, 96, 96) needs no copy, in any layout
    hidden = ()  # (name, value): what a monitor sees for the data [[[0, 10]]]
    spellings = ()  # (argument, plain value, other spellings), on (2, 3, 4, 3)
    unclear = ()  # (argument, spelling, the cause in the message)
    bad_calls = ()  # (inputs to replace as (shape, dtype), arguments, cause), on (2, 3, 4, 5)

    gpu_pass = None  # a gpu.launch.Pass
    queue_on_gpu = None  # or else a method, which gpu/reductions.py calls

    def formula(self, x, dy, **named):
        """An Expected for each output and gradient, from the other inputs and the arguments."""
        raise NotImplementedError

    def cases(self):
        """Yields chosen specs, which between them take every branch of the kernels."""
        raise NotImplementedError

    def launch_cases(self, dtype, width, lanes):
        """Yields specs that launch each of its GPU kernels. `width` fills vectors, or does not.

        `lanes` is the number of elements in one.
        """
        return ()

    def integer_cases(self, dtype, rng):
        """Yields x, arguments and the exact output."""
        return ()

    def parameters(self, shape, dtype, arguments, rng):
        """The inputs after x, as (values, dtype). Leaves only the operator's own arguments."""
        return {}

    def output(self, shape, dtype, arguments):
        """The shape and the dtype of dy."""
        return shape, dtype

    def choices(self, shape):
        """For generated passes: the values to draw each argument from."""
        return {}

    def extreme_parameters(self, shape, dtype, arguments):
        """The inputs to draw from their whole range, as (length, dtype)."""
        return {}

    def unpromised(self, spec, part):
        """The inputs of a generated pass for whose gradients the docs make no promise."""
        return ()

    def make_ordinary(self, spec):
        """Changes a generated pass into one that stock gets right."""
        if "eps" in spec.arguments:
            spec.arguments["eps"] = 0.25

    def may_use_cudnn(self, arguments):
        return False

    def huge(self, length):
        """For three rows of this length: a shape with a -1, arguments, and y in each row."""
        return None

    def spec(self, *arguments, **named):
        return spec(self.name, *arguments, **named)


def record_of(operator):
    return importlib.import_module(f"records.{operator}").RECORD


@dataclass
class Spec:
    operator: str
    x: object  # a shape, values, or a function from a random generator to values
    dtype: str = "float32"
    dy: object = None  # values or such a function
    train: bool = True
    requests: dict = field(default_factory=dict)
    known: object = None  # y to three digits, worked out by hand, or a dict of such results
    arguments: dict = field(default_factory=dict)  # the operator's, and its parameters

    def __str__(self):
        data = self.x.__name__ if callable(self.x) else self.x
        words = [self.operator, data, self.dtype, *([] if self.train else ["inference"])]
        words += [f"{name}={value}" for name, value in {**self.arguments, **self.requests}.items()]
        return " ".join(str(word)[:32] for word in words)

    def values(self):
        """Returns the inputs and dy as (values, dtype), and the operator's arguments.

        What is not given is seeded and random.
        """
        record = record_of(self.operator)
        rng, arguments = np.random.default_rng(1), dict(self.arguments)
        x = rng.normal(0.5, 2, self.x) if isinstance(self.x, tuple) else _made(self.x, rng)
        shape, dy_dtype = record.output(x.shape, self.dtype, self.arguments)
        inputs = {"x": (x, self.dtype)}
        for name, (values, dtype) in record.parameters(x.shape, self.dtype, arguments, rng).items():
            inputs[name] = np.asarray(values), dtype
        dy = rng.normal(0.2, 1, shape) if self.dy is None else _made(self.dy, rng)
        return inputs, (dy, dy_dtype), arguments

    def assert_known(self, read):
        """`read` gives a result's values by its name."""
        known = self.known if isinstance(self.known, dict) else {"y": self.known}
        for name, values in known.items() if self.known is not None else ():
            np.testing.assert_allclose(read(name).astype(float), values, rtol=4e-3, err_msg=name)


def _made(values, rng):
    return np.asarray(values(rng) if callable(values) else values)


def spec(operator, x, dtype="float32", dy=None, train=True, requests=None, known=None, **arguments):
    arguments = {**dict(record_of(operator).required), **arguments}
    return Spec(operator, x, dtype, dy, train, requests or {}, known, arguments)


def expected_results(operator, inputs, dy, train, arguments, y_dtype):
    """Takes the exact values that the operator was given.

    A formula that has an argument `train` or `y_dtype` is told those too.
    """
    formula = record_of(operator).formula
    ignored = ("output_mean_var", "cudnn_off", "updates_in_backward")
    arguments = {name: value for name, value in arguments.items() if name not in ignored}
    for name, value in ("train", train), ("y_dtype", y_dtype):
        if name in inspect.signature(formula).parameters:
            arguments[name] = value
    with np.errstate(all="ignore"):
        return formula(dy=dy.astype(inputs["x"].dtype), **inputs, **arguments)


def after_request(request, before, change):
    if request == "null":
        return Expected(before, 0)
    if request == "add":
        return Expected(before + change.value, before + change.scale)
    return change


def may_use_cudnn(operator, arguments):
    return record_of(operator).may_use_cudnn(arguments)
