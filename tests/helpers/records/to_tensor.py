import itertools
import math

import numpy as np

from mxop._opinfo import to_tensor as shipped

from accuracy import FLOATS
from expected import exact
from gpu.launch import dtype_number
from records._data import uniform
from records.normalize import NormalizePass
from specs import Record

SHAPES = [(1, 1, 1), (70, 71, 1), (5, 7, 2), (3, 99, 101, 3), (40, 41, 4), (2, 9, 8, 101)]


class TransposingPass(NormalizePass):
    def queue(self, backward):
        *images, height, width, channels = self.shape
        numbers = {**self.output(backward), **self.scaling(backward), "to_image": backward}
        numbers.update(images=math.prod(images), pixels=height * width, channels=channels)
        numbers.update(
            dtype=dtype_number(self.arrays["x"]), x=self.arrays["dy" if backward else "x"]
        )
        self.device.run("transpose", numbers)


class ToTensorPass(TransposingPass):
    def scaling(self, backward):
        return dict.fromkeys(super().scaling(backward))


class ToTensor(Record, shipped.ToTensor):
    ranks = (3, 4)
    takes_integers = True
    finite_step = 100  # it returns float32, but it is linear, so a long step is exact
    gpu_pass = ToTensorPass
    samples = (((3, 3, 3), {}),)
    blocked = ()
    bad_calls = (
        ({"x": ((3, 4), "uint8")}, {}, r"data must have shape \(H, W, C\)"),
        ({"x": ((3, 4, 1), "bool")}, {}, "data must have .*bool"),
    )

    def formula(self, x, dy):
        return {
            "y": exact(np.moveaxis(x, -1, -3) / 255),
            "dx": exact(np.moveaxis(dy, -3, -1) / 255),
        }

    def output(self, shape, dtype, arguments):
        return (*shape[:-3], shape[-1], *shape[-3:-1]), "float32"

    def make_ordinary(self, spec):
        spec.requests["x"] = "null"  # stock's gradient is wrong

    def launch_cases(self, dtype, width, lanes):
        yield self.spec((2, 100, width, 3), dtype)

    def cases(self):
        for shape, dtype in itertools.product(SHAPES, FLOATS):
            yield self.spec(uniform(0, 255, shape), dtype)

    def integer_cases(self, dtype, rng):
        for shape in SHAPES:
            x = rng.integers(0, 256, shape).astype(dtype)
            yield x, {}, (np.moveaxis(x, -1, -3) / 255).astype(np.float32)


RECORD = ToTensor()
