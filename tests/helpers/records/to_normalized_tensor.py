import itertools

import numpy as np

from mxop._opinfo import to_normalized_tensor as shipped

from accuracy import FLOATS
from expected import Expected, exact
from records._data import normal, uniform
from records.normalize import Normalize, mean_and_std_choices
from records.to_tensor import SHAPES, ToTensor, TransposingPass


class ToNormalizedTensor(ToTensor, shipped.ToNormalizedTensor):
    gpu_pass = TransposingPass
    samples = (((3, 3, 3), {"mean": (1, 2, 3), "std": (4, 5, 6)}),)
    threaded = (((200, 201, 3), {"mean": 0.3, "std": 0.7}),)
    spellings = Normalize.spellings
    bad_calls = (
        ({"x": ((3, 4), "uint8")}, {}, r"must have shape \(H, W, C\)"),
        ({}, {"mean": (1, 2, 3)}, "mean has 3 values.*5 channels"),
        ({}, {"std": 0}, "std must not be zero"),
    )

    def formula(self, x, dy, mean=0.0, std=1.0):
        mean, std = (np.asarray(values, x.dtype).reshape(-1, 1, 1) for values in (mean, std))
        unit = np.moveaxis(x, -1, -3) / 255
        # The second term is for the reference's own rounding of x / 255.
        y_scale = abs((unit - mean) / std) + abs(unit / std) * 2**-20
        dx = np.moveaxis(dy / std, -3, -1) / 255
        return {"y": Expected((unit - mean) / std, y_scale), "dx": exact(dx)}

    def choices(self, shape):
        return mean_and_std_choices(shape[-1])

    def cases(self):
        rng = np.random.default_rng(0)
        for shape, dtype in itertools.product(SHAPES, FLOATS):
            std = tuple(rng.uniform(0.1, 2, shape[-1]).tolist())
            yield self.spec(uniform(0, 255, shape), dtype, mean=0.45, std=std)
        for x, mean, std in (3e38, -3e36, 10), (1e-40, 0, 1e-45), (1e38, 0, 3e38):
            yield self.spec(normal(x, 0, (2, 9, 2)), mean=(mean, 0), std=(std, 1))

    def integer_cases(self, dtype, rng):
        for x, _, _ in super().integer_cases(dtype, rng):
            # With these, every step is exact.
            arguments = {"mean": 2 / 255, "std": 4 / 255}
            yield x, arguments, np.float32(np.moveaxis(x, -1, -3)) / 4 - 0.5


RECORD = ToNormalizedTensor()
