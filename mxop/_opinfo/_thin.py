"""What the records of the strided engine's many operators share."""

from __future__ import annotations

from typing import Any, Callable, Iterable, Iterator, Mapping, Sequence

from mxop._opinfo._case import Case
from mxop._opinfo._data import TOKENS
from mxop._opinfo._record import Arguments, Inputs, Record, Rng, Shape, Spec, Table, function_for

Forms = Callable[[Shape], Sequence[Arguments]]


class Thin(Record):
    """A spec's `form` picks one of the sets of arguments that `forms` gives for its shape."""

    is_thin = True
    takes_any_data = False
    dtypes: Sequence[str] = ("float32",)
    samples: Table = (((3, 4, 21), {}),)
    threaded: Table = (((6, 34, 402), {}),)
    shapes: Table = ((2, 6, 4), (6, 34, 402), (2, 18, 10, 34), (4, 2, 2, 6, 2))  # of the cases
    checked_shape: Shape = (2, 6, 64)
    family = "elementwise"
    timed_shape: Shape = TOKENS

    def __init__(self, name: str, backward: str | None, forms: Forms = lambda _: [{}]) -> None:
        """Takes MXNet's names. A gradient that is made of other operators has none."""
        super().__init__(name)
        self.stock, self.counted, self.forms = function_for(name), (name, backward), forms
        self.needs_numpy_shapes = name.startswith("_np")

    def own_arguments(self, shape: Shape, arguments: Arguments) -> Arguments:
        given = dict(arguments)
        forms = self.forms(shape)
        return {**forms[given.pop("form", 0) % len(forms)], **given}

    def parameters(self, shape: Shape, dtype: str, arguments: Arguments, rng: Rng) -> Inputs:
        arguments.update(self.own_arguments(shape, arguments))
        arguments.pop("form", None)
        return {}

    def serves(
        self, shapes: Mapping[str, Shape], dtype: str, requests: Mapping[str, str]
    ) -> tuple[bool, bool]:
        return (0 not in shapes["x"],) * 2

    def usable(self, shape: Shape) -> Shape:
        return tuple(max(extent, 1) for extent in shape)

    def choices(self, shape: Shape) -> dict[str, Any]:
        return {"form": range(len(self.forms(shape)))}

    def cases(self) -> Iterator[Spec]:
        for shape in map(self.usable, self.shapes):
            if self.ranks[0] <= len(shape) <= self.ranks[1]:
                yield from (self.spec(shape, form=form) for form in self.choices(shape)["form"])

    def sweep(self) -> Iterable[Case]:
        yield self.row(self.timed_shape, against_torch=False)
