"""The operators in plain numpy, in float64, or in long double for float64 data."""

import math
from collections import namedtuple

import numpy as np

# `scale` is the size of the terms that `value` is made of. Rounding errors are relative to it.
Expected = namedtuple("Expected", "value scale")


def exact(value):
    return Expected(value, np.abs(value))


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
    frozen = use_global_stats or not train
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

    dbeta = Expected(dy.sum(1), abs(dy).sum(1))
    dgamma = Expected((dy * unit).sum(1), (abs(dy) * unit_scale).sum(1))
    dx, dx_scale = dy, abs(dy)
    if not frozen:
        dx = dx - (dbeta.value[:, None] + unit * dgamma.value[:, None]) / count
        dx_scale = dx_scale + (dbeta.scale[:, None] + unit_scale * dgamma.scale[:, None]) / count
    gain = (gamma * invstd)[:, None]

    def restore(*flat):
        return Expected(*(np.moveaxis(part.reshape(shape), 0, axis) for part in flat))

    keep = 1 if frozen else momentum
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
            moving_mean * keep + mean * (1 - keep), abs(moving_mean) + abs(mean) + spread
        ),
        "moving_var": exact(moving_var * keep + var * (1 - keep)),
    }


def normalize(x, dy, mean=0.0, std=1.0):
    mean, std = (np.asarray(values, x.dtype).reshape(-1, 1, 1) for values in (mean, std))
    return {"y": exact((x - mean) / std), "dx": exact(dy / std)}


def to_tensor(x, dy):
    return {"y": exact(np.moveaxis(x, -1, -3) / 255), "dx": exact(np.moveaxis(dy, -3, -1) / 255)}


def clip_global_norm(arrays, max_norm):
    norm = np.sqrt(sum((array.astype(np.longdouble) ** 2).sum() for array in arrays))
    factor = min(1, max_norm / (norm + 1e-8))
    return norm, [exact(array * factor) for array in arrays]
