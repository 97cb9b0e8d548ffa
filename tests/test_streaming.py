"""Outputs of 12 MB or more, which the CPU kernels write around the cache in whole cache lines."""

import mxnet as mx
import numpy as np
import pytest

from operators import check, make_case
from support import assert_close, blocked, from_mx, to_mx

pytestmark = [pytest.mark.kernels, pytest.mark.large]


@pytest.mark.parametrize("start", [0, 3])
@pytest.mark.parametrize(
    ("operator", "shape", "dtype", "arguments"),
    [
        ("l2_normalization", (6011, 1001), "float16", {}),
        ("l2_normalization", (3, 777, 1301), "float32", {"mode": "channel"}),
        ("l2_normalization", (1501, 251, 8), "float32", {"mode": "channel"}),
        ("batch_norm", (1_000_003, 3), "float32", {}),
        ("layer_norm", (3001, 1001), "float32", {}),
        ("layer_norm", (47_001, 64), "float32", {}),
        ("layer_norm", (3, 777, 1301), "float32", {"axis": 1}),
        ("normalize", (5, 3, 317, 319), "float64", {"mean": (1, 2, 3), "std": (4, 5, 6)}),
    ],
    ids=str,
)
def test_pieces_that_do_not_start_on_a_cache_line(operator, shape, dtype, arguments, start):
    case = make_case(operator, shape, dtype, **arguments)
    expected, size = case.expected()["y"], int(np.prod(shape))
    assert size * np.dtype(dtype).itemsize >= 12e6
    memory = to_mx(np.full(size + 40, 7), dtype)
    target = memory[start : start + size].reshape(shape)
    with mx.autograd.train_mode():
        case.function(mx.nd)(*case.inputs.values(), out=target, **case.arguments)
    assert_close(target, expected)
    assert (np.delete(from_mx(memory), slice(start, start + size)) == 7).all()


@pytest.mark.parametrize("request_", ["write", "add"])
def test_blocked_data_in_both_passes(request_):
    case = make_case("batch_norm", (9, 32, 103, 103))
    case.inputs["x"], case.dy = blocked(case.inputs["x"]), blocked(case.dy)
    check(case, requests={"x": request_})
