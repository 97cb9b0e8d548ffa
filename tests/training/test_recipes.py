"""Other people's recipes give stock's weights, statistics and predictions under `mxop run`."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

PROGRAM = Path(__file__).parents[1] / "helpers/recipes.py"

# In a detector, rounding now and then puts one value on the other side of a ReLU's kink, and
# stock's BatchNorm loses digits on its smallest feature maps. A single nudge may show neither.
DETECTOR_BOUNDS = {"first step": 3e-3, "statistics": 1e-4, "predictions": 1e-5}


def run(folder, recipe, variant, *launcher):
    command = [sys.executable, *launcher, PROGRAM, recipe, variant, folder / "out.npz"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return dict(np.load(folder / "out.npz")), result.stderr


def distance(actual, expected):
    return np.linalg.norm(actual.astype(float) - expected) / np.linalg.norm(expected.astype(float))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "served"),
    [
        ("yolo", "fused BatchNorm backward"),
        ("ssd", "fused BatchNorm backward"),
        ("faster_rcnn", "_contrib_ROIAlign"),
        ("deeplab", "fused BatchNorm backward"),
        ("wide_and_deep", "FullyConnected backward"),
        ("bert", "LayerNorm backward"),
        ("deepar", "fused chain backward"),
    ],
)
def test_agrees_with_stock(tmp_path, recipe, served):
    """These models magnify rounding, so the yardstick is a last-bit change of stock's weights."""
    (stock, _), (nudged, _) = (run(tmp_path, recipe, variant) for variant in ("plain", "nudged"))
    ours, report = run(tmp_path, recipe, "plain", "-m", "mxop", "run", "--report")
    for name in [served, *["Trainer.step"] * (recipe != "wide_and_deep")]:
        assert re.search(rf"\d+  {name}\n", report)
    for name, expected in stock.items():
        rounding = distance(nudged[name], expected)
        assert rounding < 0.03, f"{name} is too chaotic to compare"
        # The nudge is one epsilon of each weight. A kernel may be off by eight in each result.
        least = DETECTOR_BOUNDS.get(name, 0) if recipe in ("yolo", "ssd") else 0
        assert distance(ours[name], expected) <= max(10 * rounding, least), name
