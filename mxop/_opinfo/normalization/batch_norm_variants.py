"""The operators that are built on BatchNorm's kernels."""

from __future__ import annotations

import itertools
from typing import Any, Iterable, Iterator

import numpy as np

from mxop._opinfo._accuracy import FLOATS
from mxop._opinfo._case import Case
from mxop._opinfo._data import normal
from mxop._opinfo._expected import Expected
from mxop._opinfo._record import Arguments, Array, Results, Shape, Spec, Table, both_passes
from mxop._opinfo.normalization.batch_norm import BatchNorm


class Variant(BatchNorm):
    """It leaves the corners of the kernels and of the arguments to BatchNorm's record."""

    has_explicit_name = False
    ranks = (2, 5)
    outputs: Table = ("y",)
    samples: Table = BatchNorm.samples[:1]
    threaded: Table = BatchNorm.threaded[:1]
    requested: Table = ({},)
    streamed: Table = ()
    lean: Table = ()
    spellings: Table = ()
    unclear: Table = ()
    bad_calls: Table = BatchNorm.bad_calls[5:]
    detail = ""
    timed_arguments: Table = (("fix_gamma", False),)

    def choices(self, shape: Shape) -> dict[str, Any]:
        choices = super().choices(shape)
        del choices["axis"], choices["output_mean_var"]
        return choices

    def make_ordinary(self, spec: Spec) -> None:
        super().make_ordinary(spec)
        spec.dtype = "float32"  # stock takes no other

    def may_use_cudnn(self, arguments: Arguments) -> bool:
        return False

    def huge(self, length: int) -> None:
        return None

    def cases(self) -> Iterator[Spec]:
        for shape, dtype, train in itertools.product([(6, 3), (2, 4, 3, 5)], FLOATS, [True, False]):
            yield self.spec(shape, dtype, train=train)
        yield self.spec(normal(1e4, 1, (64, 4, 9)), eps=1e-5)

    def table(self) -> Iterable[Case]:
        return ()

    def sweep(self) -> Iterable[Case]:
        yield self.row((32, 64, 56, 56), against_torch=False)


class SyncBatchNorm(Variant):
    """On one context. tests/helpers/contexts.py runs it on several."""

    stock = "contrib.SyncBatchNorm"
    counted = both_passes("_contrib_SyncBatchNorm")
    required: Table = (("key", "norm"),)
    bad_calls: Table = tuple(
        (inputs, {"key": "norm"}, cause) for inputs, _, cause in Variant.bad_calls
    )


class BatchNormWithRelu(Variant):
    stock = "contrib.BatchNormWithReLU"
    counted = both_passes("_contrib_BatchNormWithReLU")
    on_gpus = False
    takes_any_data = False  # since a value within rounding of zero may fall on either side of it

    def make_ordinary(self, spec: Spec) -> None:
        super().make_ordinary(spec)
        spec.x = spec.x.reshape(*spec.x.shape[:2], 1, -1)  # stock takes only four axes
        # With frozen statistics, stock's gradient is zero.
        spec.train, spec.arguments["use_global_stats"] = True, False

    def expected(
        self, inputs: dict[str, Array], dy: Array, train: bool, arguments: Arguments, y_dtype: str
    ) -> Results:
        z = super().expected(inputs, dy, train, arguments, y_dtype)["y"]
        results = super().expected(inputs, dy * (z.value > 0), train, arguments, y_dtype)
        return {**results, "y": Expected(np.maximum(z.value, 0), z.scale)}


RECORDS = [SyncBatchNorm("sync_batch_norm"), BatchNormWithRelu("batch_norm_with_relu")]
