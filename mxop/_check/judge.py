"""Decides whether mxop's results of a call are right. It runs on stock's kernels."""

from __future__ import annotations

import copy
import functools
import math
import re
from typing import Any, Callable

import mxnet as mx
import numpy as np

from mxop._check.calls import AGREES, NEARER, SEVERITY, UNCHECKED, WRONG, Call
from mxop._check.float64 import in_float64
from mxop._check.replay import Arrays, results

IN_PROGRAM = " in the program"  # ends the name of a result that is not from a replay
STATISTICS = "_mean", "_var"
ROUNDING = 8  # epsilons, which no difference has to explain
MARGIN = 4  # times stock's own error or noise
# Stock's noise is what it does when its inputs are changed by so many epsilons. The larger changes
# also flip those ReLUs and maxima of a deep network that mxop's rounding may have flipped.
NUDGES = [8, 8]
MORE_NUDGES = NUDGES + [64] * 6
# These give a gradient that is not the derivative, on purpose.
OWN_GRADIENTS = "BlockGrad", "stop_gradient", "Loss", "loss", "Output", "_ste", "gradientmultiplier"


def _numbers(arguments: dict[str, str], name: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", arguments.get(name, ""))))


def _exceeds_one(arguments: dict[str, str], name: str) -> bool:
    return max(_numbers(arguments, name), default=1) > 1


# Where docs/differences.md says that stock is wrong in float64 too: an operator, and a test of its
# arguments.
STOCK_FAULTS: dict[str, Callable[[dict[str, str]], bool]] = {
    "Convolution": lambda given: (
        len(_numbers(given, "kernel")) == 3
        and _exceeds_one(given, "stride")
        and any(_numbers(given, "pad"))
    ),
    "Deconvolution": lambda given: _exceeds_one(given, "stride") and _exceeds_one(given, "dilate"),
    "RNN": lambda given: given.get("use_sequence_length") in ("True", "1"),
    "LeakyReLU": lambda given: float(given.get("slope", 0)) < 0 or given.get("act_type") == "selu",
    "SequenceLast": lambda given: given.get("use_sequence_length") in ("True", "1"),
    "SoftmaxOutput": lambda given: given.get("out_grad") in ("True", "1"),
    "_contrib_box_nms": lambda given: (
        len({given.get(f"{k}_format", "corner") for k in ("in", "out")}) > 1
    ),
}
ALWAYS_SUSPECT = (
    "_contrib_BatchNormWithReLU",
    "_contrib_ROIAlign",
    "_image_adjust_lighting",
    "_image_flip",
    "_image_random",
    "_multi_adamw_update",
    "_multi_mp_adamw_update",
    "_npi_std",
    "_npi_var",
    "CTCLoss",
)  # the starts of their names


def judge(call: Call, arrays: Arrays, ours: Arrays) -> tuple[str, str]:
    """The verdict on its worst result, and the reason."""
    trial = Trial(call, arrays)
    verdicts = [trial.verdict(name, array) for name, array in ours.items()]
    verdicts += [
        (UNCHECKED, "its outputs agree, but its gradient could not be seen")
    ] * call.hides_gradient
    return max(verdicts, key=lambda each: SEVERITY.index(each[0]))


def changes(before: Arrays, after: Arrays) -> dict[str, float]:
    """The relative change of all the outputs, and of all the gradients, where there is any."""
    found = {}
    for kind, start in ("outputs", "output"), ("gradients", "the gradient"):
        pairs = [(_values(a), _values(after[n])) for n, a in before.items() if n.startswith(start)]
        if distance := math.hypot(*(_distance(*pair) for pair in pairs)):
            found[kind] = distance / (math.hypot(*(_size(a) for a, _ in pairs)) or 1)
    return found


def _stored(array: Any) -> Any:
    """A csr array may be far too large to be made dense."""
    return (array.data if array.stype == "csr" else array).asnumpy()


def _values(array: Any) -> Any:
    values = _stored(array)
    if values.dtype.names:  # bfloat16
        values = (values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float64)


def _size(values: Any) -> float:
    finite = np.abs(values[np.isfinite(values)])
    largest = finite.max(initial=0)
    return float(largest and largest * np.linalg.norm(finite / largest))


def _distance(a: Any, b: Any) -> float:
    """Infinite unless they have NaN and infinities in the same places."""
    is_finite = np.isfinite(a) & np.isfinite(b)
    is_same = (a == b) | (np.isnan(a) & np.isnan(b))
    return _size(a[is_finite] - b[is_finite]) if (is_finite | is_same).all() else math.inf


def _epsilon(dtype: Any) -> float:
    """Some of stock's float64 kernels have only float32's digits."""
    dtype = np.dtype(dtype)
    return (
        2**-7
        if dtype.names
        else 0
        if dtype.kind != "f"
        else 2**-10
        if dtype.itemsize == 2
        else 2**-23
    )


class Trial:
    """Each further run of stock's is made only once a result needs it."""

    def __init__(self, call: Call, arrays: Arrays) -> None:
        self.call, self.arrays = call, arrays
        self.stock = results(call, arrays)
        self._noises: list[dict[str, float]] = []

    def verdict(self, label: str, array: Any) -> tuple[str, str]:
        name = label.replace(IN_PROGRAM, "")
        forms = [f"{np.dtype(a.dtype).name} {a.stype} {a.shape}" for a in (array, self.stock[name])]
        if forms[0] != forms[1]:
            return WRONG, f"{label} is {forms[0]}, but {forms[1]} in stock"
        if np.array_equal(_stored(array), _stored(self.stock[name])):
            return AGREES, ""
        ours, stock = _values(array), _values(self.stock[name])
        apart, size = _distance(ours, stock), _size(stock)
        rounding = ROUNDING * _epsilon(array.dtype)
        if apart <= rounding * size or (label != name and self.is_random):
            return AGREES, ""
        if not size and apart <= rounding * self.size_of_terms(name):
            return AGREES, ""
        if apart <= min(1e-3 * size, MARGIN * self.noise(name, NUDGES)):
            return AGREES, ""

        if name in self.truth:
            truth = _values(self.truth[name].astype(array.dtype))
            mine, theirs, size = _distance(ours, truth), _distance(stock, truth), _size(truth)
            noise = self.noise(name, NUDGES)
            if mine <= 0.01 * size and theirs > max(
                10 * mine, MARGIN * noise, max(1e-3, rounding) * size
            ):
                return (
                    NEARER,
                    f"in {name}, stock {_is_off(theirs, size)} and mxop {_is_off(mine, size)}",
                )
            if mine <= MARGIN * max(min(theirs, 0.01 * size), noise) + rounding * size:
                return AGREES, ""
        if any(apart <= MARGIN * self.noise(name, each) for each in (NUDGES, MORE_NUDGES)):
            return AGREES, ""
        if self.is_moving_statistic(name, ours):
            return NEARER, f"stock does not update {name}"
        if self.is_derivative(name, ours, stock):
            return NEARER, f"{name} matches the slope of stock's forward pass, and stock's does not"
        if doubt := self.doubt(name, ours, stock):
            return UNCHECKED, f"{name} differs, but {doubt}"
        return WRONG, f"beside stock's, {label} {_is_off(apart, _size(stock))}"

    @functools.cached_property
    def is_random(self) -> bool:
        """The program's own draws cannot be made again, so only the replays can be compared."""
        again = results(self.call, self.arrays, seed=1)
        outputs = (name for name in again if name.startswith("output"))
        return any(_distance(_values(again[n]), _values(self.stock[n])) for n in outputs)

    def size_of_terms(self, name: str) -> float:
        """Roughly, of a gradient. Where they cancel, stock may get zero and mxop their rounding."""
        source = name.replace("the gradient of ", "")
        if source == name:
            return 0
        heads = (key for key in self.arrays if key.startswith("head"))
        loss = sum(
            _size(_values(self.arrays[h]) * _values(self.stock[f"output{h[4:]}"])) for h in heads
        )
        size = _size(_values(self.arrays[f"input {self.call.names.index(source)}"]))
        return loss / size if size else 0

    def noise(self, name: str, nudges: list[int]) -> float:
        for seed in range(len(self._noises), len(nudges)):
            rng = np.random.default_rng(seed)
            nudged = {key: _nudged(a, nudges[seed], rng) for key, a in self.arrays.items()}
            found = results(self.call, nudged)
            self._noises.append(
                {
                    n: _distance(_values(found[n]), _values(a))
                    for n, a in self.stock.items()
                    if found[n].shape == a.shape
                }
            )
        noises = (each.get(name, 0) for each in self._noises[: len(nudges)])
        return max((each for each in noises if each < math.inf), default=0)

    @functools.cached_property
    def in_float64(self) -> tuple[Call, Arrays]:
        return in_float64(self.call), {
            key: a.astype("float64") if _epsilon(a.dtype) else a for key, a in self.arrays.items()
        }

    @functools.cached_property
    def truth(self) -> Arrays:
        try:
            found = results(*self.in_float64)
        except mx.MXNetError:  # some operators have no float64
            return {}
        return {name: a for name, a in found.items() if a.shape == self.stock[name].shape}

    def is_moving_statistic(self, name: str, ours: Any) -> bool:
        """Stock updates a BatchNorm only if it needs a gradient, so all inputs are given one."""
        if not (
            name.startswith("the state") and name.endswith(STATISTICS) and any(self.call.gradients)
        ):
            return False
        call = copy.deepcopy(self.call)
        for k, source in enumerate(call.names):
            if _epsilon(self.arrays[f"input {k}"].dtype) and not source.endswith(STATISTICS):
                call.gradients[k] = call.gradients[k] or "default"
        updated = _values(results(call, self.arrays)[name])
        return _distance(ours, updated) <= 1e-4 * _size(updated)

    def is_derivative(self, name: str, ours: Any, stock: Any) -> bool:
        """Steps a little either way along the difference of two gradients, in float64."""
        operators = " ".join(node["op"] for node in self.call.nodes())
        source, direction = name.replace("the gradient of ", ""), ours - stock
        if (
            source == name
            or not self.truth
            or not np.isfinite(direction).all()
            or any(word in operators for word in OWN_GRADIENTS)
        ):
            return False
        call, arrays = self.in_float64
        key = f"input {call.names.index(source)}"
        x = _values(arrays[key])
        direction *= max(np.abs(x).max(), 1e-3) / np.abs(direction).max()

        def loss(step: Any) -> float:
            found = results(call, {**arrays, key: mx.nd.array(x + step, dtype="float64")})
            heads = (key for key in arrays if key.startswith("head"))
            return sum(np.vdot(_values(arrays[h]), _values(found[f"output{h[4:]}"])) for h in heads)

        claimed, gap = np.vdot(ours, direction), np.vdot(ours - stock, direction)
        # The longer step is for kernels that keep only float32's digits.
        slopes = ((loss(h * direction) - loss(-h * direction)) / (2 * h) for h in (1e-6, 1e-3))
        return any(abs(slope - claimed) < 0.05 * gap for slope in slopes)

    def doubt(self, name: str, ours: Any, stock: Any) -> str:
        """Why stock is no measure here, if it is not."""
        call = self.call
        for k, operator in call.expose_what_is_ordered().items():
            if name == f"output {k}" or not name.startswith("output"):
                return f"rounding may decide a tie in {operator}"
        if not all(
            np.isfinite(_values(a)).all() for key, a in self.arrays.items() if "output" not in key
        ):
            return "an input is not finite"
        if np.isfinite(ours).all() and not np.isfinite(stock).all():
            return "stock's is not finite"
        if call.backward_trains not in (None, call.is_training):
            return "stock mixes the modes when the backward pass has another"
        for node in call.nodes():
            is_faulty = STOCK_FAULTS.get(node["op"], lambda _: False)
            if node["op"].startswith(ALWAYS_SUSPECT) or is_faulty(node["attrs"]):
                return f"stock's {node['op']} is known to be wrong"
        return ""


def _nudged(array: Any, epsilons: int, rng: Any) -> Any:
    """Whole numbers may be indices, and stay."""
    epsilon = _epsilon(array.dtype)
    if array.stype != "default" or not epsilon or np.dtype(array.dtype).names:
        return array
    values = array.asnumpy()
    if (values == np.rint(values)).all():
        return array
    change = min(epsilons * epsilon, max(epsilon, 1e-5)) * rng.uniform(-1, 1, values.shape)
    return mx.nd.array(values * (1 + change), dtype=array.dtype)


def _is_off(distance: float, size: float) -> str:
    if distance == math.inf:
        return "has NaN or infinity elsewhere"
    amount = float(f"{100 * distance / size if size else distance:.2g}")
    return f"is off by {amount:g}{'%' if size else ''}"
