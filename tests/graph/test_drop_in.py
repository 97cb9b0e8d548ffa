"""Corners of MXNet's behaviour that a replacement can easily miss. Each runs in stock too."""

import pickle

import numpy as np
import pytest

from corners import CORNERS
from support import run_python

SETTINGS = [{}, {"MXOP_REPLACE": "-fusion"}, {"MXNET_MKLDNN_ENABLED": "0"}]


@pytest.mark.parametrize("environment", SETTINGS, ids=str)
def test_each_corner_goes_as_in_stock(tmp_path, environment):
    outcomes = []
    for load in "", "import mxop; mxop.load()":
        code = f"{load}\nimport corners; corners.save_outcomes(sys.argv[1])"
        run_python(code, tmp_path / "outcomes", **environment)
        outcomes.append(pickle.loads((tmp_path / "outcomes").read_bytes()))
    stock, ours = outcomes
    for name in CORNERS:
        (expected, _), (results, was_served) = stock[name], ours[name]
        assert was_served, name
        assert results.keys() == expected.keys(), name
        for key, wanted in expected.items():
            if isinstance(wanted, np.ndarray):
                rtol = max(4 * np.finfo(wanted.dtype).eps, 1e-4)
                np.testing.assert_allclose(results[key], wanted, rtol, 1e-4, True, f"{name}: {key}")
            else:
                assert results[key] == wanted, (name, key)
