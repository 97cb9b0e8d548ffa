"""One step of each optimizer, as a formula."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from mxop._opinfo._expected import Expected, exact
from mxop._opinfo._record import Array


def _mean(old: Array, new: Array, size: Array, beta: float) -> Expected:
    return Expected(beta * old + (1 - beta) * new, abs(old) + size)


def _centered(
    w: Array, g: Expected, old: Any, lr: float, wd: float, **own: float
) -> list[Expected]:
    v = _mean(old[0], g.value**2, g.scale**2, own["gamma1"])
    m = _mean(old[1], g.value, g.scale, own["gamma1"])
    variance = v.value - m.value**2 + own["epsilon"]
    rate = lr / np.sqrt(variance)
    size = abs(old[2]) + rate * g.scale * (1 + (v.scale + m.scale**2) / variance)
    d = own["gamma2"] * old[2] - rate * g.value
    return [Expected(w + d, abs(w) + size), v, m, Expected(d, size)]


def _adagrad(w: Array, g: Expected, old: Any, lr: float, wd: float, **own: float) -> list[Expected]:
    v = old[0] + g.value**2
    change = lr * g.value / np.sqrt(v + own["epsilon"])
    return [Expected(w - change, abs(w) + abs(change)), Expected(v, v)]


def _ftrl(w: Array, g: Expected, old: Any, lr: float, wd: float, **own: float) -> list[Expected]:
    n = old[1] + g.value**2
    z = old[0] + g.value - (np.sqrt(n) - np.sqrt(old[1])) * w / lr
    size, rate = abs(old[0]) + g.scale + np.sqrt(n) * abs(w) / lr, own["beta"] + np.sqrt(n)
    shrunk, rate = np.sign(z) * np.maximum(abs(z) - own["lamda1"], 0), 1 / (rate / lr + wd)
    return [Expected(-rate * shrunk, rate * size), Expected(z, size), Expected(n, n)]


def _ftml(w: Array, g: Expected, old: Any, lr: float, wd: float, **own: float) -> list[Expected]:
    beta1, beta2, t = own["beta1"], own["beta2"], own["t"]
    v = _mean(old[1], g.value**2, g.scale**2, beta2)
    d = (1 - beta1**t) / lr * (np.sqrt(v.value / (1 - beta2**t)) + own["epsilon"])
    z = beta1 * old[2] + (1 - beta1) * g.value - (d - beta1 * old[0]) * w
    size = abs(old[2]) + g.scale + (d + old[0]) * abs(w)
    return [Expected(-z / d, size / d), Expected(d, d), v, Expected(z, size)]


def _lamb(w: Array, g: Expected, old: Any, lr: float, wd: float, **own: float) -> list[Expected]:
    beta1, beta2, t = own["beta1"], own["beta2"], own["t"] if own["bias_correction"] else np.inf
    m, v = _mean(old[0], g.value, g.scale, beta1), _mean(old[1], g.value**2, g.scale**2, beta2)
    rate = 1 / (1 - beta1**t) / (np.sqrt(v.value / (1 - beta2**t)) + own["epsilon"])
    u, norm = rate * m.value + wd * w, max(own["norm"], own["lower_bound"])
    norm = min(norm, own["upper_bound"]) if own["upper_bound"] >= 0 else norm
    lr *= norm / float(np.linalg.norm(u)) if norm and np.any(u) else 1
    return [Expected(w - lr * u, abs(w) + lr * (rate * m.scale + wd * abs(w))), m, v]


# Each gives the new w and the new states.
OTHER_RULES: dict[str, Callable[..., list[Expected]]] = {
    "rmspropalex": _centered,
    "adagrad": _adagrad,
    "ftrl": _ftrl,
    "ftml": _ftml,
    "lamb": _lamb,
}


def step(
    rule: str,
    w: Array,
    g: Array,
    m: Array = 0,
    v: Array = 0,
    third: Array = 0,
    *,
    lr: float,
    wd: float,
    eta: float = 1,
    rescale_grad: float = 1,
    clip_gradient: float = np.inf,
    in_place: bool = False,
    **settings: float,
) -> list[Expected]:
    """The new w, the scaled g, and the rule's new states, which are m, v and a third."""
    decay = wd * w
    g, size = rescale_grad * g, abs(rescale_grad * g)
    if rule in ("adam", "rmsprop", "rmspropalex", "ftml"):
        g, size = g + decay, size + abs(decay)
    g = np.clip(g, -clip_gradient, clip_gradient)
    if rule in OTHER_RULES:
        new, *states = OTHER_RULES[rule](w, Expected(g, size), (m, v, third), lr, wd, **settings)
        return [new, exact(g), *states]
    if rule == "rmsprop":  # whose one state is a mean of squares
        squares = _mean(m, g**2, size**2, settings["gamma1"])
        rate = lr / np.sqrt(squares.value + settings["epsilon"])
        return [Expected(w - rate * g, abs(w) + rate * size), exact(g), squares]
    if rule in ("adam", "adamw"):
        beta1, beta2 = settings["beta1"], settings["beta2"]
        mean = _mean(m, g, size, beta1)
        variance = Expected(beta2 * v + (1 - beta2) * g**2, v + (1 - beta2) * size**2)
        rate = lr / (np.sqrt(variance.value) + settings["epsilon"])
        change = rate * mean.value if rule == "adam" else eta * (rate * mean.value + decay)
        return [Expected(w - change, abs(w) + rate * mean.scale), exact(g), mean, variance]
    momentum, change = settings.get("momentum", 0), lr * (g + decay)
    velocity = Expected(momentum * m - change, abs(m) + lr * (size + abs(decay)))
    total_change = momentum * velocity.value - change if rule == "nag_mom" else velocity.value
    new = Expected(w + total_change, abs(w) + velocity.scale)
    if rule == "nag_mom" and in_place:  # stock's momentum then decays by the new weight
        velocity = Expected(momentum * m - lr * (g + wd * new.value), velocity.scale)
    return [new, exact(g)] if rule == "sgd" else [new, exact(g), velocity]
