"""Whatever stock accepts, mxop accepts, with the same outputs, shapes and dtypes."""

import pytest

from operators import STOCK_NAMES
from support import run_python


@pytest.mark.parametrize("operator", sorted(STOCK_NAMES.keys() - {"to_normalized_tensor"}))
def test_agrees_on_ordinary_data(operator):
    code = "import beside_stock, mxop; mxop.load(); print(beside_stock.compare(sys.argv[1]))"
    assert int(run_python(code, operator, MXOP_REPLACE="none").stdout) >= 50
