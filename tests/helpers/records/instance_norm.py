import itertools

from mxop._opinfo import instance_norm as shipped

from accuracy import FLOATS
from records._data import EPS_CHOICES, extreme_gradients
from records._sample_norm import GROUPED_SHAPES, SampleNorm, SampleNormPass, normalized_in_groups


class InstanceNormPass(SampleNormPass):
    def prepare(self, eps=1e-3):
        self.divide_into_groups(self.shape[1], eps)


class InstanceNorm(SampleNorm, shipped.InstanceNorm):
    hidden = (("mean", 5), ("var", 25))
    gpu_pass = InstanceNormPass
    samples = (((3, 4, 21), {}),)
    requested = lean = ({},)
    bad_calls = (
        ({"x": ((2, 3), "float32")}, {}, "at least 3 dimensions"),
        ({"beta": ((2,), "float32")}, {}, r"beta must have shape \[3\]"),
    )

    def formula(self, x, dy, gamma, beta, eps=1e-3):
        return normalized_in_groups(x, dy, gamma, beta, x.shape[1], eps)

    def choices(self, shape):
        return {"eps": EPS_CHOICES}

    def cases(self):
        for (shape, _), dtype in itertools.product(GROUPED_SHAPES, FLOATS):
            yield self.spec(shape, dtype)
        yield from self.hard_cases()
        yield from self.cases_that_stock_gets_wrong()
        yield from (self.spec(*given, eps=0) for given in extreme_gradients())


RECORD = InstanceNorm()
