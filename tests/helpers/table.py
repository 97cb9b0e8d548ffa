"""The cases that every device's kernels must get right, from all records. Needs no MXNet."""

import itertools

import numpy as np

from mxop import _opinfo
from mxop._opinfo._accuracy import FLOATS, GPU_FLOATS, INTEGERS

REQUESTS = ["write", "add", "null"]
RECORDS = list(_opinfo.RECORDS.values())


def rows_of(field):
    """That field of every record, with the operator's name before each row."""
    return [
        (record.name, *(row if isinstance(row, tuple) else [row]))
        for record in RECORDS
        for row in getattr(record, field)
    ]


SAMPLES = rows_of("samples")


def _requests():
    for record in RECORDS:
        dtypes = [dtype for dtype in GPU_FLOATS if dtype in record.dtypes]
        for (shape, arguments), dtype in itertools.product(record.samples, dtypes):
            for requests in [{"x": each} for each in REQUESTS] if record.learned else [{}]:
                yield record.spec(shape, dtype, requests=requests, **arguments)
        for arguments in record.requested:
            for each in itertools.product(REQUESTS, repeat=len(record.learned)):
                yield record.spec((3, 4, 21), requests=dict(zip(record.learned, each)), **arguments)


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
