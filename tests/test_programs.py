"""Generated programs give what they give without mxop, but for docs/differences.md."""

import os

import numpy as np
import pytest

import programs
from support import run_python

SEEDS = range(int(os.environ.get("EXAMPLES", 100)))
TOLERANCE = 2e-4  # for stock's errors, relative to an array's largest element or else to 1


def run_programs(folder, first_line, **environment):
    folder.mkdir()
    code = f"{first_line}\nimport programs; programs.save_outcomes({SEEDS}, sys.argv[1])"
    run_python(code, folder, **environment)
    return [programs.load_outcome(seed, folder) for seed in SEEDS]


def owes_nothing_to_timing(outcome, number, kind, name):
    if "running" in name:
        return name in outcome.frozen_states
    is_training, _, _ = outcome.passes[number]
    return kind == "state" or is_training


def is_wrong_in_stock(outcome, _, kind, name):
    """In a graph, stock's PReLU may overwrite dy before it takes the slopes' gradient."""
    is_graph = not outcome.description.startswith("imperative")
    return is_graph and kind == "gradient" and name.endswith("alpha")


def is_unwritten_in_stock(outcome, number, _, name):
    """Stock's SyncBatchNorm fills its hidden outputs only in training."""
    is_training, _, _ = outcome.passes[number]
    return not is_training and "syncbatchnorm" in name and name.endswith(("fwd_mean", "fwd_var"))


def differences(stock, ours, exactly):
    if isinstance(ours, str):
        return [ours]
    assert ours.arrays.keys() == stock.arrays.keys()
    return [
        key
        for key, expected in stock.arrays.items()
        if not is_wrong_in_stock(stock, *key) and not is_unwritten_in_stock(stock, *key)
        if exactly or stock.is_regular or owes_nothing_to_timing(stock, *key)
        if ours.arrays[key].shape != expected.shape
        or not abs(ours.arrays[key] - expected).max() <= TOLERANCE * max(1, np.abs(expected).max())
    ]


@pytest.mark.slow
def test_programs_agree_with_stock(tmp_path):
    outcomes = run_programs(tmp_path / "without", "")
    accepted = {seed: stock for seed, stock in enumerate(outcomes) if not isinstance(stock, str)}
    assert len(accepted) > 0.85 * len(SEEDS)
    assert sum(stock.is_regular for stock in accepted.values()) > len(SEEDS) / 5
    assert sum(bool(stock.frozen_states) for stock in accepted.values()) > len(SEEDS) / 10

    failures = []
    for setting in "stock", "":
        load = "import mxop; mxop.load()"
        ours = run_programs(tmp_path / f"with {setting}", load, MXOP_MOVING_STATISTICS=setting)
        for seed, stock in accepted.items():
            if wrong := differences(stock, ours[seed], exactly=setting == "stock"):
                failures.append(f"seed {seed}, '{setting}': {wrong[:4]}\n{stock.description}")
    assert not failures, "\n".join(failures)
