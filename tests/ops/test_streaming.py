"""Outputs of 12 MB or more, which the CPU kernels write around the cache in whole cache lines."""

import numpy as np
import pytest

from operators import check, check_output, make_case
from support import blocked, from_mx, to_mx
from table import rows_of

pytestmark = [pytest.mark.kernels, pytest.mark.large]


@pytest.mark.parametrize("start", [0, 3])
@pytest.mark.parametrize(("operator", "shape", "dtype", "arguments"), rows_of("streamed"), ids=str)
def test_pieces_that_do_not_start_on_a_cache_line(operator, shape, dtype, arguments, start):
    case = make_case(operator, shape, dtype, **arguments)
    size = int(np.prod(shape))
    assert size * np.dtype(dtype).itemsize >= 12e6
    memory = to_mx(np.full(size + 40, 7), dtype)
    target = memory[start : start + size].reshape(shape)
    check_output(case, target)
    assert (np.delete(from_mx(memory), slice(start, start + size)) == 7).all()


@pytest.mark.parametrize("request_", ["write", "add"])
def test_blocked_data_in_both_passes(request_):
    case = make_case("batch_norm", (9, 32, 103, 103))
    case.inputs["x"], case.dy = blocked(case.inputs["x"]), blocked(case.dy)
    check(case, requests={"x": request_})
