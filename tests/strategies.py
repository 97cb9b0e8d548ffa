"""Hypothesis strategies for passes of every operator, over the whole range of each dtype."""

import math
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from accuracy import EPSILON, LARGEST, SMALLEST, compute_dtype
from specs import SAMPLE_NORMS, TRANSPOSING, Spec
from table import REQUESTS

RANKS = {
    "l2_normalization": (1, 5),
    "batch_norm": (1, 5),
    "layer_norm": (1, 5),
    "instance_norm": (3, 5),
    "group_norm": (3, 5),
    "normalize": (3, 4),
    "to_tensor": (3, 4),
    "to_normalized_tensor": (3, 4),
}
PARTS_OF_THE_RANGE = ["ordinary", "tiny", "huge"]
# Only the largest is shared out to threads.
MOST_ELEMENTS = st.sampled_from([300, 300, 2000, 2000, 2000, 10_000, 70_000])
# Those around a vector, a run and a panel.
EXTENTS = st.integers(1, 20) | st.sampled_from([31, 32, 33, 64, 127, 128, 255, 256, 1023, 1025])


@dataclass
class Data:
    """Seeded normal values, of which an example prints all that it takes to make them again."""

    shape: tuple
    dtype: str
    seed: int
    size: float
    mean: float  # this and spread are in units of size
    spread: float
    poison: float = 0  # added to one element

    @property
    def __name__(self):
        return repr(self)

    def __call__(self, _=None):
        rng, largest = np.random.default_rng(self.seed), LARGEST[self.dtype]
        with np.errstate(over="ignore"):
            values = rng.normal(self.mean, self.spread, self.shape) * self.size
        values = np.clip(values, -largest, largest)
        if values.size:
            values.flat[rng.integers(values.size)] += self.poison
        return values


def least_normal(dtype):
    return SMALLEST[dtype] / EPSILON[dtype]


def sizes(dtype, part):
    """From denormals to the largest, with the points at which squares leave the range."""
    least, most = least_normal(dtype), LARGEST[dtype]
    edges = {
        "tiny": [SMALLEST[dtype] * 3, least / 64, least, least**0.5, least**0.25],
        "ordinary": [1, 1e-2, 30],
        "huge": [most / 3, most**0.5, most**0.25],
    }[part]
    between = st.floats(math.log(min(edges)), math.log(max(edges))).map(math.exp)
    return st.sampled_from(edges) | between


@st.composite
def data(draw, shape, dtype, part=None):
    part = part or draw(st.sampled_from(PARTS_OF_THE_RANGE))
    forms = [(0, 1), (0, 1), (1, 1), (-1, 1e-2), (1, 1e-4), (1, 0), (0, 0)]
    poison = draw(st.sampled_from([0] * 12 + [np.nan, np.inf, -np.inf]))
    seed, size = draw(st.integers(0, 99)), draw(sizes(dtype, part))
    return Data(shape, dtype, seed, size, *draw(st.sampled_from(forms)), poison)


@st.composite
def parameters(draw, length, dtype):
    """A few sizes from the whole range, among ordinary ones and zeros."""
    any_size = st.sampled_from(PARTS_OF_THE_RANGE).flatmap(lambda part: sizes(dtype, part))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    return rng.choice([0, 1, draw(any_size), draw(any_size)], length) * rng.uniform(-1, 1, length)


@st.composite
def shapes(draw, least_rank, most_rank):
    shape, most = [], draw(MOST_ELEMENTS)
    for _ in range(draw(st.integers(least_rank, most_rank))):
        shape.append(min(draw(EXTENTS), most // math.prod(shape)))
    if draw(st.integers(0, 19)) == 13:
        shape[0] = 0
    return tuple(draw(st.permutations(shape)))


@st.composite
def arguments(draw, operator, shape):
    choices = {}
    if operator == "l2_normalization":
        choices["mode"] = ["instance", "channel", "spatial"][: 3 if len(shape) > 2 else 1]
    if operator in ("batch_norm", "layer_norm"):
        choices.update(axis=range(-len(shape), len(shape)), output_mean_var=[False, True])
    if operator == "batch_norm":
        choices.update(fix_gamma=[False, True], use_global_stats=[False, False, True])
        choices.update(momentum=[0.9, 0, 1])
    if operator == "group_norm":
        choices["num_groups"] = [n for n in range(1, max(shape[1], 1) + 1) if shape[1] % n == 0]
    if operator in ("normalize", "to_normalized_tensor"):
        channels = max(shape[-1 if operator in TRANSPOSING else -3], 1)
        each = tuple(np.linspace(0.5, 3, channels).tolist())
        choices.update(mean=[0.0, 0.7, each], std=[0.25, -3.0, each])
    elif operator != "to_tensor":
        choices["eps"] = [1e-5, 1e-10, 0.5, 0]
    return {name: draw(st.sampled_from(values)) for name, values in choices.items()}


@st.composite
def passes(draw, operator, dtypes, part):
    """x lies in the given part of its dtype's range, and dy in any."""
    shape, dtype = draw(shapes(*RANKS[operator])), draw(st.sampled_from(dtypes))
    dy = data(shape, dtype)
    if operator in TRANSPOSING:
        dy = data((*shape[:-3], shape[-1], *shape[-3:-1]), "float32")
    inputs = ["x", "gamma", "beta"] if operator in ("batch_norm", *SAMPLE_NORMS) else ["x"]
    requests = {name: draw(st.sampled_from(["write", *REQUESTS])) for name in inputs}
    train = operator != "batch_norm" or draw(st.integers(0, 3)) < 3
    x, dy, named = draw(data(shape, dtype, part)), draw(dy), draw(arguments(operator, shape))
    if operator == "group_norm":
        named["per_channel"] = draw(st.booleans())
    if operator == "batch_norm" and not (x.poison or dy.poison) and draw(st.booleans()):
        channels = shape[named["axis"]]
        named.update(
            {name: draw(parameters(channels, compute_dtype(dtype))) for name in ("gamma", "beta")}
        )
    return within_stated_limits(Spec(operator, x, dtype, dy, train, requests, None, named), part)


def within_stated_limits(spec, part):
    """Leaves out the gradients that docs/reference.md, under Accuracy, makes no promise for."""
    x, dy = spec.x, spec.dy
    # A channel of two elements may have a spread far below that of the whole.
    may_be_denormal = x.size * (x.spread or 1) < least_normal(compute_dtype(spec.dtype)) * 1e6
    if spec.operator == "batch_norm" and spec.arguments["eps"] == 0 and may_be_denormal:
        spec.requests.update(x="null", gamma="null")
    if spec.operator in SAMPLE_NORMS:
        terms = dy.size, dy.size * min(x.size, 1)
        if spec.dtype == "float64" and not all(1e-295 < term < 1e300 for term in terms):
            spec.requests.update(gamma="null", beta="null")
        if spec.operator == "layer_norm" and dy.size < 4 * SMALLEST[compute_dtype(spec.dtype)]:
            spec.requests.update(x="null")  # dy * gamma may underflow to zero in a whole row
        spans_gammas = spec.operator == "layer_norm" or spec.arguments.get("per_channel")
        if spans_gammas and dy.poison and part != "ordinary":
            spec.requests.update(gamma="null")
    if "beta" in spec.requests and x.poison and dy.size > LARGEST[compute_dtype(spec.dtype)] / 1e4:
        spec.requests.update(beta="null")
    return spec
