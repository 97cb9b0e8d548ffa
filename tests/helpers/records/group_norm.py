import itertools

import numpy as np

from mxop._opinfo import group_norm as shipped

from accuracy import FLOATS
from records._data import EPS_CHOICES, HUGE_ROWS_NORMALIZED, flag_spellings
from records._sample_norm import GROUPED_SHAPES, SampleNorm, SampleNormPass, normalized_in_groups


def _per_channel(groups):
    return {"num_groups": groups, "per_channel": True}


class GroupNormPass(SampleNormPass):
    def prepare(self, num_groups=1, eps=1e-5, output_mean_var=False):
        self.divide_into_groups(num_groups, eps)


class GroupNorm(SampleNorm, shipped.GroupNorm):
    """With `per_channel`, a spec has one gamma for each channel, and not for each group."""

    hidden = (("mean", 5), ("std", 5))
    gpu_pass = GroupNormPass
    samples = (((3, 4, 21), {"num_groups": 2}), ((3, 4, 21), _per_channel(2)))
    requested = (_per_channel(2),)
    threaded = (((5, 6, 30_001), {"num_groups": 2}),)
    blocked = ({"num_groups": 32}, _per_channel(2))
    spellings = (
        *SampleNorm.spellings,
        ("num_groups", 3, ["3", np.int64(3)]),
        *flag_spellings("output_mean_var"),
    )
    unclear = (*SampleNorm.unclear, ("num_groups", 1.5, "expect int"))
    bad_calls = (
        ({"x": ((2, 3), "float32")}, {}, "at least 3 dimensions"),
        ({}, {"num_groups": 0}, "num_groups must be above zero.*but is 0"),
        ({}, {"num_groups": 2}, "num_groups must .*divide the channels.*but is 2"),
        ({}, {"num_groups": 3}, "gamma and beta must have .* 3 groups.*but have 1"),
        ({"gamma": ((3,), "float32")}, {}, r"beta must have shape \[3\]"),
    )

    def formula(self, x, dy, gamma, beta, num_groups=1, eps=1e-5):
        return normalized_in_groups(x, dy, gamma, beta, num_groups, eps)

    def parameter_length(self, shape, arguments):
        per_channel = arguments.pop("per_channel", False)
        return shape[1] if per_channel else super().parameter_length(shape, arguments)

    def spans_gammas(self, arguments):
        return arguments["per_channel"]

    def choices(self, shape):
        divisors = [n for n in range(1, max(shape[1], 1) + 1) if shape[1] % n == 0]
        return {"num_groups": divisors, "eps": EPS_CHOICES, "per_channel": [False, True]}

    def make_ordinary(self, spec):
        super().make_ordinary(spec)
        spec.arguments["per_channel"] = False

    def huge(self, length):
        return (1, 3, -1), {}, HUGE_ROWS_NORMALIZED

    def launch_cases(self, dtype, width, lanes):
        for shape in (1, 2, width), (1, width, 1):
            yield self.spec(shape, dtype, per_channel=True)

    def cases(self):
        for (shape, groups), dtype in itertools.product(GROUPED_SHAPES, FLOATS):
            yield self.spec(shape, dtype, num_groups=groups, output_mean_var=True)
            yield self.spec(shape, dtype, output_mean_var=True, **_per_channel(groups))
        yield from self.hard_cases(num_groups=2)
        yield from self.hard_cases(**_per_channel(2))
        yield from self.cases_that_stock_gets_wrong()
        # What the channels of a group give each other is beyond float64.
        pattern, dy = np.array([[[-2.5], [2.5], [1], [-2]]]), np.array([[[1], [-3], [2], [4]]])
        for x_size, dy_size in (6e307, 1), (1, 4e307), (1, 1.5e-323), (1e-320, 1e-320):
            for eps in 0, 1e-5:
                arguments = {"eps": eps, "requests": {"gamma": "null", "beta": "null"}}
                x = pattern * x_size
                yield self.spec(x, "float64", dy * dy_size, **arguments, **_per_channel(1))
        x, y = [[[0], [2], [10], [30]]], [[[-1], [3], [-1], [7]]]
        parameters = {"gamma": [1, 2, 3, 4], "beta": [0, 1, 2, 3]}
        yield self.spec(x, known=y, num_groups=2, **parameters)


RECORD = GroupNorm()
