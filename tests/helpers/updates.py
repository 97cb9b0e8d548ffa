"""The optimizers' operators, and their rules in float64."""

import mxnet as mx
import numpy as np

SIZES = [(1,), (3, 5), (16,), (33,), (2, 20_011)]  # the last is cut into segments and shared
RULES = {
    "sgd_update": "sgd",
    "sgd_mom_update": "momentum",
    "nag_mom_update": "nag",
    "adam_update": "adam",
    "_adamw_update": "adamw",
    "multi_sgd_update": "sgd",
    "multi_sgd_mom_update": "momentum",
    "_multi_adamw_update": "adamw",
}
MIXED_RULES = {
    "mp_sgd_update": "sgd",
    "mp_sgd_mom_update": "momentum",
    "mp_nag_mom_update": "nag",
    "_mp_adamw_update": "adamw",
    "multi_mp_sgd_update": "sgd",
    "multi_mp_sgd_mom_update": "momentum",
    "_multi_mp_adamw_update": "adamw",
}
STATES = {"sgd": 0, "adam": 2, "adamw": 2}
# All are exact in float32, in which stock holds them.
BETAS = [{}, {"momentum": 0.875}, {"beta1": 0.75, "beta2": 0.9375, "epsilon": 2**-7}]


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


def function_of(name):
    return getattr(mx.nd._internal if name[0] == "_" else mx.nd, name)


def run_operator(name, weight, gradient, wd=0.25):
    """One step from float32 arrays and states of 1. Returns the new weight, in float32."""
    rule, is_mixed = {**RULES, **MIXED_RULES}[name], name in MIXED_RULES
    count, weight = STATES.get(rule, 1), weight.copy()
    inputs = [array.astype("float16") if is_mixed else array for array in (weight, gradient)]
    inputs += [mx.nd.ones(weight.shape) for _ in range(count)] + [weight] * is_mixed
    arguments = {"lr": 0.125, "wd": wd}
    if rule == "adamw":
        inputs.append(mx.nd.ones(1))
        arguments["eta"] = 1
    if "multi" in name:
        arguments = {"num_weights": 1, **{key + "s": [value] for key, value in arguments.items()}}
    function_of(name)(*inputs, out=inputs[0], **arguments, **BETAS[count])
    return weight
