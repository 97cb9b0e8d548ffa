"""The operators in plain numpy, in float64, or in long double for float64 data.

Each operator's formula is in its record, and can be called from here by the record's name.
"""

import numpy as np

from expected import exact
from specs import OPERATORS, record_of

globals().update({name: record_of(name).formula for name in OPERATORS})


def clip_global_norm(arrays, max_norm):
    norm = np.sqrt(sum((array.astype(np.longdouble) ** 2).sum() for array in arrays))
    factor = min(1, max_norm / (norm + 1e-8))
    return norm, [exact(array * factor) for array in arrays]
