"""The same program under `python` and under `mxop run`."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

PROGRAM = Path(__file__).parents[1] / "helpers/real_models.py"


def results(tmp_path, model, *launcher):
    """What the program saves, and what it wrote to standard error."""
    command = [sys.executable, *launcher, PROGRAM, model, tmp_path / "out.npz"]
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stderr
    return list(np.load(tmp_path / "out.npz").values()), done.stderr


def assert_near(actual, expected, tolerance):
    assert np.isfinite(expected).all() and expected.any()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * abs(expected).max())


# What the report must list as served. ReLU's kink limits what can be compared without smoothing.
SERVED = {
    "resnet": ["fused BatchNorm backward", "Convolution backward", "fused layer"],
    "smooth_resnet": ["BatchNorm backward", "Convolution backward"],
    "language_model": ["RNN backward", "clip_global_norm"],
    "ssd": ["L2Normalization backward", "Convolution backward"],
    "smooth_ssd": ["L2Normalization backward", "Convolution backward"],
}


@pytest.mark.parametrize("model", SERVED)
def test_agrees_with_stock(tmp_path, model):
    ours, report = results(tmp_path, model, "-m", "mxop", "run", "--report")
    stock, _ = results(tmp_path, model)
    for name in SERVED[model]:
        assert re.search(rf"\d  (fused )?{name}$", report.split("Places")[0], re.MULTILINE), report
    assert len(ours) == len(stock) > 0
    for actual, expected in zip(ours, stock):
        assert_near(actual, expected, 1e-4)


def test_the_ssds_normalization_in_float16(tmp_path):
    (expected, stock), _ = results(tmp_path, "ssd_normalization")
    assert not stock.any()
    assert_near(results(tmp_path, "ssd_normalization", "-m", "mxop", "run")[0][1], expected, 2**-9)
