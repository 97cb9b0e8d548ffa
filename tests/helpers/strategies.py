"""Hypothesis strategies for passes of every operator, over the whole range of each dtype."""

import math
from dataclasses import dataclass, field
from typing import Callable

import numpy as np
from hypothesis import strategies as st

from mxop._opinfo._accuracy import LARGEST, SMALLEST, least_normal
from mxop._opinfo._record import Spec

from table import REQUESTS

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
    in_domain: Callable = field(default=np.asarray, repr=False)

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
        return self.in_domain(values)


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
def arguments(draw, record, shape):
    choices = record.choices(shape)
    return {name: draw(st.sampled_from(values)) for name, values in choices.items()}


@st.composite
def passes(draw, record, dtypes, part):
    """x lies in the given part of its dtype's range, and dy in any."""
    shape, dtype = record.usable(draw(shapes(*record.ranks))), draw(st.sampled_from(dtypes))
    requests = {name: draw(st.sampled_from(["write", *REQUESTS])) for name in record.learned}
    train = not record.has_modes or draw(st.integers(0, 3)) < 3
    named = {**dict(record.required), **draw(arguments(record, shape))}
    x = draw(data(shape, dtype, part))
    y_shape, y_dtype = record.output(shape, dtype, named)
    dy_part = None if record.takes_any_data else part
    dy = draw(data(y_shape, y_dtype if y_dtype in LARGEST else dtype, dy_part))
    if not record.takes_any_data:
        x.poison = dy.poison = 0
    if record.needs_its_domain:
        x.in_domain = record.in_domain
    extreme = record.extreme_parameters(shape, dtype, named)
    if extreme and record.takes_any_data and not (x.poison or dy.poison) and draw(st.booleans()):
        named.update({name: draw(parameters(*form)) for name, form in extreme.items()})
    spec = Spec(record, x, dtype, dy, train, requests, None, named)
    requests.update(dict.fromkeys(record.unpromised(spec, part), "null"))
    return spec
