"""The operators in plain numpy, in float64, or in long double for float64 data."""

import math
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


def l2_normalization(x, dy, mode="instance", eps=1e-10):
    first = {"instance": 1, "channel": 1, "spatial": 2}[mode]
    axes = (1,) if mode == "channel" else tuple(range(first, x.ndim))
    norm = np.sqrt((x * x).sum(axes, keepdims=True) + eps)
    y = x / norm
    dx = (dy - y * (dy * y).sum(axes, keepdims=True)) / norm
    dx_scale = (abs(dy) + abs(y) * abs(dy * y).sum(axes, keepdims=True)) / norm
    return {"y": exact(y), "dx": Expected(dx, dx_scale)}


def batch_norm(
    x,
    dy,
    gamma,
    beta,
    moving_mean,
    moving_var,
    train=True,
    axis=1,
    eps=1e-3,
    momentum=0.9,
    fix_gamma=True,
    use_global_stats=False,
):
    x, dy = np.moveaxis(x, axis, 0), np.moveaxis(dy, axis, 0)
    shape = x.shape
    count = math.prod(shape[1:])
    x, dy = x.reshape(shape[0], count), dy.reshape(shape[0], count)
    frozen = use_global_stats or not train or count == 0
    if fix_gamma:
        gamma = np.ones_like(gamma)
    mean = moving_mean if frozen else x.mean(1)
    centered = x - mean[:, None]
    if not frozen:
        centered -= centered.mean(1, keepdims=True)  # what rounding the mean left over
    var = moving_var if frozen else (centered**2).mean(1)
    invstd = np.where(var + eps == 0, 0, 1 / np.sqrt(var + eps))  # so a constant channel is beta
    unit = centered * invstd[:, None]
    spread = np.zeros_like(var) if frozen else np.sqrt(var)
    unit_scale = abs(unit) + (spread * invstd)[:, None]

    dgamma, dbeta = parameter_gradients(dy, unit, unit_scale, 1)
    dx, dx_scale = dy, abs(dy)
    if not frozen:
        dx = dx - (dbeta.value[:, None] + unit * dgamma.value[:, None]) / count
        dx_scale = dx_scale + (dbeta.scale[:, None] + unit_scale * dgamma.scale[:, None]) / count
    gain = (gamma * invstd)[:, None]

    def restore(*flat):
        return Expected(*(np.moveaxis(part.reshape(shape), 0, axis) for part in flat))

    def moved(moving, batch):
        """A term with no weight is left out, even if it is not finite."""
        keep = 1 if frozen else momentum
        return sum(part * weight for part, weight in [(moving, keep), (batch, 1 - keep)] if weight)

    return {
        "y": restore(
            unit * gamma[:, None] + beta[:, None],
            unit_scale * abs(gamma)[:, None] + abs(beta)[:, None],
        ),
        "mean": Expected(mean, abs(mean) + spread),
        "invstd": exact(invstd),
        "dx": restore(dx * gain, dx_scale * abs(gain)),
        "dgamma": exact(np.zeros_like(gamma)) if fix_gamma else dgamma,
        "dbeta": dbeta,
        "moving_mean": Expected(
            moved(moving_mean, mean), moved(abs(moving_mean), abs(mean) + spread)
        ),
        "moving_var": exact(moved(moving_var, var)),
    }


def _sample_norm(x, dy, gamma, beta, eps, parameter_axis):
    """Normalizes along the last of three axes. gamma runs along one of them."""
    count, others = x.shape[-1], tuple({0, 1, 2} - {parameter_axis})
    gamma, beta = (np.expand_dims(values, others) for values in (gamma, beta))

    def mean_of(values):
        return np.ascontiguousarray(values).sum(-1, keepdims=True) / max(count, 1)

    mean = mean_of(x)
    centered = x - mean
    centered -= mean_of(centered)  # what rounding the mean left over
    spread = np.sqrt(mean_of(centered**2))
    std = np.sqrt(spread**2 + eps) if count else spread
    invstd = np.where(std == 0, 0, 1 / std)
    unit = centered * invstd
    unit_scale = abs(unit) + spread * invstd
    weighted = dy * gamma
    dx = weighted - mean_of(weighted) - unit * mean_of(weighted * unit)
    size = abs(weighted)
    dx_scale = size + mean_of(size) + unit_scale * mean_of(size * unit_scale)
    return {
        "y": Expected(unit * gamma + beta, unit_scale * abs(gamma) + abs(beta)),
        "mean": Expected(mean, abs(mean) + spread),
        "std": exact(std),
        "dx": Expected(dx * invstd, dx_scale * invstd),
        **dict(zip(["dgamma", "dbeta"], parameter_gradients(dy, unit, unit_scale, others))),
    }


def _rearranged(results, full_size, moments):
    changes = {"y": full_size, "dx": full_size, "mean": moments, "std": moments}
    return {
        name: Expected(*map(changes[name], expected)) if name in changes else expected
        for name, expected in results.items()
    }


def layer_norm(x, dy, gamma, beta, axis=-1, eps=1e-5):
    x, dy = np.moveaxis(x, axis, -1), np.moveaxis(dy, axis, -1)
    *rest, count = x.shape
    rows = (1, math.prod(rest), count)

    def restore(values):
        return np.moveaxis(values.reshape(*rest, values.shape[-1]), -1, axis)

    results = _sample_norm(x.reshape(rows), dy.reshape(rows), gamma, beta, eps, 2)
    return _rearranged(results, restore, restore)


def group_norm(x, dy, gamma, beta, num_groups=1, eps=1e-5):
    if len(gamma) != num_groups:
        return _group_norm_by_channel(x, dy, gamma, beta, num_groups, eps)
    groups = (len(x), num_groups, math.prod(x.shape[1:]) // max(num_groups, 1))
    results = _sample_norm(x.reshape(groups), dy.reshape(groups), gamma, beta, eps, 1)
    return _rearranged(results, lambda full: full.reshape(x.shape), lambda part: part[..., 0])


def _group_norm_by_channel(x, dy, gamma, beta, num_groups, eps):
    """Normalizes with no parameters, and applies them and the chain rule around that."""
    others, ones = (0, *range(2, x.ndim)), np.ones(num_groups, x.dtype)
    gamma, beta = (np.expand_dims(values, others) for values in (gamma, beta))
    results = group_norm(x, dy * gamma, ones, 0 * ones, num_groups, eps)
    unit, unit_scale = results["y"]
    return {
        **results,
        "y": Expected(unit * gamma + beta, unit_scale * abs(gamma) + abs(beta)),
        **dict(zip(["dgamma", "dbeta"], parameter_gradients(dy, unit, unit_scale, others))),
    }


def instance_norm(x, dy, gamma, beta, eps=1e-3):
    return group_norm(x, dy, gamma, beta, x.shape[1], eps)


def normalize(x, dy, mean=0.0, std=1.0):
    mean, std = (np.asarray(values, x.dtype).reshape(-1, 1, 1) for values in (mean, std))
    return {"y": exact((x - mean) / std), "dx": exact(dy / std)}


def to_tensor(x, dy):
    return {"y": exact(np.moveaxis(x, -1, -3) / 255), "dx": exact(np.moveaxis(dy, -3, -1) / 255)}


def to_normalized_tensor(x, dy, mean=0.0, std=1.0):
    mean, std = (np.asarray(values, x.dtype).reshape(-1, 1, 1) for values in (mean, std))
    unit = np.moveaxis(x, -1, -3) / 255
    # The second term is for the reference's own rounding of x / 255.
    y_scale = abs((unit - mean) / std) + abs(unit / std) * 2**-20
    dx = np.moveaxis(dy / std, -3, -1) / 255
    return {"y": Expected((unit - mean) / std, y_scale), "dx": exact(dx)}


def clip_global_norm(arrays, max_norm):
    norm = np.sqrt(sum((array.astype(np.longdouble) ** 2).sum() for array in arrays))
    factor = min(1, max_norm / (norm + 1e-8))
    return norm, [exact(array * factor) for array in arrays]
