"""The same program under `python` and under `mxop run`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

PROGRAM = Path(__file__).parents[1] / "helpers/real_models.py"


def results(tmp_path, model, *launcher):
    subprocess.run([sys.executable, *launcher, PROGRAM, model, tmp_path / "out.npz"], check=True)
    return list(np.load(tmp_path / "out.npz").values())


def assert_near(actual, expected, tolerance):
    assert np.isfinite(expected).all() and expected.any()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize(
    "model", ["resnet", "smooth_resnet", "language_model", "ssd", "smooth_ssd"]
)
def test_agrees_with_stock(tmp_path, model):
    ours, stock = results(tmp_path, model, "-m", "mxop", "run"), results(tmp_path, model)
    assert len(ours) == len(stock)
    for actual, expected in zip(ours, stock):
        assert_near(actual, expected, 1e-4)


def test_the_ssds_normalization_in_float16(tmp_path):
    expected, stock = results(tmp_path, "ssd_normalization")
    assert not stock.any()
    assert_near(results(tmp_path, "ssd_normalization", "-m", "mxop", "run")[1], expected, 2**-9)
