"""The cases that every device's kernels must get right, from all records. Needs no MXNet."""

import itertools

import numpy as np

from accuracy import FLOATS, GPU_FLOATS, INTEGERS
from specs import OPERATORS, record_of, spec

REQUESTS = ["write", "add", "null"]
RECORDS = list(map(record_of, OPERATORS))


def rows_of(field):
    """That field of every record, with the operator's name before each row."""
    return [
        (record.name, *(row if isinstance(row, tuple) else [row]))
        for record in RECORDS
        for row in getattr(record, field)
    ]


SAMPLES = rows_of("samples")


def _requests():
    for (operator, shape, arguments), dtype in itertools.product(SAMPLES, GPU_FLOATS):
        for request in REQUESTS:
            yield spec(operator, shape, dtype, requests={"x": request}, **arguments)
    for operator, arguments in rows_of("requested"):
        learned = record_of(operator).learned
        for requests in itertools.product(REQUESTS, repeat=len(learned)):
            yield spec(operator, (3, 4, 21), requests=dict(zip(learned, requests)), **arguments)


REQUEST_PASSES = list(_requests())
PASSES = [case for record in RECORDS for case in record.cases()]


def integer_images():
    """Yields the operator, its input and arguments, and its exact output."""
    rng = np.random.default_rng(0)
    for record, dtype in itertools.product(RECORDS, INTEGERS):
        yield from ((record.name, *case) for case in record.integer_cases(dtype, rng))


def _clips():
    """Yields the arrays as (values, dtype), and max_norm."""
    rng = np.random.default_rng(0)
    values = [rng.normal(size=shape) for shape in [(1,), (7, 9), (64,), (100_003,), (3, 40_000)]]
    for dtypes, max_norm in itertools.product([*zip(FLOATS), GPU_FLOATS, FLOATS], MAX_NORMS):
        yield list(itertools.product(values, dtypes)), max_norm
    yield [(rng.normal(size=1 + i % 37), "float32") for i in range(10_000)], 1
    for dtype, size, max_norm in [
        ("float16", 16000, 1),
        ("float32", 8e37, 1e-3),
        ("float32", 1e-30, 1e-12),
        ("float64", 1e300, 1e-20),
        ("float64", 1e-300, 1),
    ]:
        yield [(np.tile([3 * size, 4 * size], 50), dtype)], max_norm


MAX_NORMS = [0, 0.5, 100, 1e6, np.inf]
CLIPS = list(_clips())


def describe_clip(arrays, max_norm):
    dtypes = "+".join(sorted({dtype for _, dtype in arrays}))
    return f"clip {len(arrays)} {dtypes} from {arrays[0][0].flat[0]:.2g} to {max_norm}"
