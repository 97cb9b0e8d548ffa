import itertools

import numpy as np

from mxop._opinfo import normalize as shipped

from accuracy import FLOATS, INTEGERS
from expected import exact
from gpu.launch import Pass, axis_view
from records._data import TWO, launch_shapes_by_axis, normal
from specs import Record

SHAPES = [
    (1, 1, 1),
    (3, 5, 7),
    (4, 1, 1),
    (3, 224, 224),
    (2, 13, 9, 3),
    (40, 3, 2, 2),
    (2, 1100, 1, 1),
]
ONE_TWO_FOUR = [
    (1, 2, 4),
    [1.0, 2.0, 4.0],
    tuple(np.float32([1, 2, 4])),
    np.array([1.0, 2, 4]),
    np.array([1, 2, 4]),
    np.float32([[[1]], [[2]], [[4]]]),
    "(1,2,4,)",
]


def mean_and_std_choices(channels):
    each = tuple(np.linspace(0.5, 3, max(channels, 1)).tolist())
    return {"mean": [0.0, 0.7, each], "std": [0.25, -3.0, each]}


class NormalizePass(Pass):
    def prepare(self, mean=0, std=1):
        self.lists = [np.array(values, np.float64, ndmin=1) for values in (mean, 0, std)]

    def scaling(self, backward):
        mean, std = self.lists[backward], self.lists[-1]
        return {
            "mean": mean.ctypes.data,
            "means": mean.size,
            "std": std.ctypes.data,
            "stds": std.size,
        }

    def queue(self, backward):
        operands = self.operands(axis_view(self.shape, -3), backward, only_dy=True)
        self.device.run("normalize", {**operands, **self.scaling(backward)})


class Normalize(Record, shipped.Normalize):
    ranks = (3, 4)
    takes_integers = True
    gpu_pass = NormalizePass
    samples = (((2, 3, 5, 7), {"mean": (1, 2, 3), "std": (4, 5, 6)}),)
    threaded = (((3, 200, 201), {"mean": 0.3, "std": 0.7}),)
    streamed = (((5, 3, 317, 319), "float64", {"mean": (1, 2, 3), "std": (4, 5, 6)}),)
    lean = ({},)
    spellings = (
        *((name, 2, [*TWO, (2,), [2], np.array([2.0])]) for name in ("mean", "std")),
        *((name, (1, 2, 4), ONE_TWO_FOUR) for name in ("mean", "std")),
    )
    unclear = (
        ("mean", "\n[1. 1. 1.]\n<NDArray 3 @cpu(0)>", "made of numbers"),
        ("mean", np.ones(2000), "made of numbers"),  # which numpy prints with a gap
        ("std", {"red": 1}, "made of numbers"),
        ("std", "[1.0f, 2.0f, 4.0f]", "expect tuple of <float>"),
    )
    bad_calls = (
        ({"x": ((3, 4), "float32")}, {}, r"data must have shape \(C, H, W\)"),
        ({"x": ((3, 4, 4), "bool")}, {}, "data must have .*bool"),
        ({}, {"std": 0}, "std must not be zero"),
        ({}, {"std": (1, 0, 1)}, "std must not be zero"),
        ({}, {"std": (1, 2)}, "std has 2 values.*3 channels"),
        ({}, {"mean": (1, 2, 3, 4)}, "mean has 4 values"),
        ({}, {"mean": ()}, "mean must not be empty"),
        ({}, {"mean": "red"}, "mean must be made of numbers"),
        ({}, {"mean": np.nan}, "mean must be finite"),
    )

    def formula(self, x, dy, mean=0.0, std=1.0):
        mean, std = (np.asarray(values, x.dtype).reshape(-1, 1, 1) for values in (mean, std))
        return {"y": exact((x - mean) / std), "dx": exact(dy / std)}

    def choices(self, shape):
        return mean_and_std_choices(shape[-3])

    def make_ordinary(self, spec):
        if spec.dtype in INTEGERS:
            spec.arguments.update(mean=1, std=2)
            spec.requests["x"] = "null"

    def huge(self, length):
        return (3, -1, 1), {"mean": (0, 1, 3), "std": (1, 2, 4)}, [1, 0.5, 0.75]

    def launch_cases(self, dtype, width, lanes):
        for shape in launch_shapes_by_axis(width, lanes):
            yield self.spec((*shape, 1), dtype, mean=0.3, std=tuple(range(1, shape[1] + 1)))

    def cases(self):
        rng = np.random.default_rng(0)
        for shape, dtype in itertools.product(SHAPES, FLOATS):
            mean, std = (tuple(rng.uniform(low, 2, shape[-3]).tolist()) for low in (-2, 0.1))
            for arguments in (
                {"mean": mean, "std": std},
                {"mean": -0.3, "std": std},
                {"mean": mean},
                {},
            ):
                yield self.spec(shape, dtype, **arguments)
        for x, mean, std in (3e38, -3e38, 10), (1e-40, 0, 1e-42), (1e38, 0, 3e38), (1, 0.5, -2):
            yield self.spec(normal(x, 0, (1, 2, 9)), mean=mean, std=std)

    def integer_cases(self, dtype, rng):
        x, mean = rng.integers(10, 127, (2, 6, 5, 7)).astype(dtype), np.arange(6)
        truncated = ((x - mean.reshape(6, 1, 1)) // 3).astype(dtype)
        yield x, {"mean": tuple(mean.tolist()), "std": 3}, truncated


RECORD = Normalize()
