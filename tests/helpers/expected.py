"""A right value, with the size that its rounding errors are relative to."""

from collections import namedtuple

import numpy as np

# `scale` is the size of the terms that `value` is made of. Rounding errors are relative to it.
Expected = namedtuple("Expected", "value scale")


def exact(value):
    return Expected(value, np.abs(value))


def total(terms, sizes, axes):
    """Roundings in a sum mostly cancel, so its scale is far below the sum of the terms' sizes."""
    value, typical = terms.sum(axes), np.sqrt((sizes**2).sum(axes))
    return Expected(value, np.minimum(abs(value) + 2 * typical, sizes.sum(axes)))


def parameter_gradients(dy, unit, unit_scale, axes):
    """An error in the mean is the same in every term of dgamma, so it follows dbeta."""
    dgamma, dbeta = total(dy * unit, abs(dy) * unit_scale, axes), total(dy, abs(dy), axes)
    shared = dbeta.scale * (unit_scale - abs(unit)).max(axes, initial=0)
    whole = (abs(dy) * unit_scale).sum(axes)
    return Expected(dgamma.value, np.minimum(dgamma.scale + shared, whole)), dbeta
