"""The optimizers' rules in float64."""

import numpy as np

SIZES = [(1,), (3, 5), (16,), (33,), (2, 20_011)]  # the last is cut into segments and shared


def step(rule, w, g, m, v, *, lr, wd, eta=1, rescale_grad=1, clip_gradient=np.inf, **betas):
    """Returns the new w, m and v."""
    g = rescale_grad * g + (wd * w if rule == "adam" else 0)
    g = np.clip(g, -clip_gradient, clip_gradient)
    if rule in ("adam", "adamw"):
        m = betas["beta1"] * m + (1 - betas["beta1"]) * g
        v = betas["beta2"] * v + (1 - betas["beta2"]) * g**2
        change = lr * m / (np.sqrt(v) + betas["epsilon"])
        return w - (change if rule == "adam" else eta * (change + wd * w)), m, v
    momentum, change = betas.get("momentum", 0), lr * (g + wd * w)
    new_m = momentum * m - change
    if rule == "nag":
        w = w + momentum * new_m - change
        # In place, stock's momentum decays by the new weight.
        return w, momentum * m - lr * (g + wd * w), v
    return w + new_m, new_m, v
