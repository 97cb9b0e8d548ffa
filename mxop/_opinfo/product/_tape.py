"""Reverse-mode differentiation of the few numpy operations that a recurrent layer is made of."""

from __future__ import annotations

import itertools
from typing import Any, Callable, Sequence

import numpy as np

Array = Any


class Node:
    """Each source comes with the function that takes this node's gradient to the source's."""

    _numbers = itertools.count()

    def __init__(self, value: Array, *sources: tuple[Any, Callable[[Array], Array]]) -> None:
        self.value, self.gradient = value, np.zeros_like(value)
        self.sources = [source for source in sources if isinstance(source[0], Node)]
        self.number = next(self._numbers)

    def backward(self, gradient: Array) -> None:
        self.gradient, waiting = gradient, {self.number: self}
        while waiting:
            node = waiting.pop(max(waiting))
            for source, pull in node.sources:
                source.gradient = source.gradient + pull(node.gradient)
                waiting[source.number] = source

    def __add__(self, other: Any) -> Node:
        return Node(self.value + _value(other), (self, lambda g: g), (other, lambda g: g))

    def __mul__(self, other: Any) -> Node:
        a, b = self.value, _value(other)
        return Node(a * b, (self, lambda g: g * b), (other, lambda g: g * a))

    def __getitem__(self, index: Any) -> Node:
        def scatter(gradient: Array) -> Array:
            whole = np.zeros_like(self.value)
            whole[index] = gradient
            return whole

        return Node(self.value[index], (self, scatter))

    def reshape(self, shape: Sequence[int]) -> Node:
        return Node(self.value.reshape(shape), (self, lambda g: g.reshape(self.value.shape)))

    def split(self, parts: int) -> list[Node]:
        width = self.value.shape[-1] // parts
        return [self[..., k * width : (k + 1) * width] for k in range(parts)]

    def where(self, condition: Array, otherwise: Any) -> Node:
        value = np.where(condition, self.value, _value(otherwise))
        return Node(value, (self, lambda g: g * condition), (otherwise, lambda g: g * ~condition))

    def clip(self, least: float, most: float) -> Node:
        return self.where((least < self.value) & (self.value < most), self.value.clip(least, most))

    def tanh(self) -> Node:
        y = np.tanh(self.value)
        return Node(y, (self, lambda g: g * (1 - y * y)))

    def sigmoid(self) -> Node:
        return (self * 0.5).tanh() * 0.5 + 0.5

    def dense(self, weight: Node, bias: Any = 0) -> Node:
        rows = tuple(range(self.value.ndim - 1))
        return Node(
            self.value @ weight.value.T + _value(bias),
            (self, lambda g: g @ weight.value),
            (weight, lambda g: np.tensordot(g, self.value, (rows, rows))),
            (bias, lambda g: g.sum(rows)),
        )


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    """The parts have one shape."""

    def pull(index: int) -> Callable[[Array], Array]:
        return lambda g: np.split(g, len(parts), axis)[index]

    value = np.concatenate([part.value for part in parts], axis)
    return Node(value, *((part, pull(index)) for index, part in enumerate(parts)))


def _value(operand: Any) -> Array:
    return operand.value if isinstance(operand, Node) else operand
