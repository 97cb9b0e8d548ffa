"""Generated programs give what they give without mxop, but for docs/differences.md."""

import json
import os

import numpy as np
import pytest

from mxop._operators import REPLACEABLE_NAMES

import graphs
import programs
from outcomes import load_outcome
from support import run_python

SEEDS = range(int(os.environ.get("EXAMPLES", programs.ROUND)))
PARTS = 4  # so that several processes can share the work
TOLERANCE = 2e-4  # for stock's errors, relative to an array's largest element or else to 1


def run_programs(module, folder, seeds, attempt, replace, **settings):
    """Returns the outcomes by seed, and what mxop did. With `replace=None` it is not loaded."""
    folder.mkdir()
    code = f"""
        import json, mxop, outcomes
        from {module.__name__} import Program
        if {replace is not None}:
            mxop.load()
        outcomes.save_outcomes(Program, {list(seeds)}, {attempt}, sys.argv[1])
        print(json.dumps(mxop._status.read_status()))
    """
    # The arrays are too small for mxop's threads, and stock's would only wait for each other.
    settings.update(MXOP_REPLACE=replace or "", OMP_NUM_THREADS="1")
    printed = run_python(code, folder, **settings).stdout
    status = json.loads(printed.splitlines()[-1])
    return {seed: load_outcome(seed, folder) for seed in seeds}, status


def may_differ(outcome, number, kind, name):
    is_training, _, _ = outcome.passes[number]
    # Stock's second backward pass forgets Dropout's mask, and SpatialTransformer's grid.
    forgets = "dropout" in outcome.description or "SpatialTransformer" in outcome.description
    if kind == "gradient" and outcome.passes[number][2] == 2 and forgets:
        return True
    # In a graph, stock's PReLU may overwrite dy before it takes the slopes' gradient.
    if kind == "gradient" and name.endswith("alpha"):
        return not outcome.description.startswith("imperative")
    # Stock's SyncBatchNorm fills its hidden outputs only in training.
    if "syncbatchnorm" in name and name.endswith(("fwd_mean", "fwd_var")):
        return True
    # Stock never updates the statistics of a layer that has nothing to learn.
    if kind == "state":
        return name in outcome.idle_states
    return bool(outcome.idle_states) and not is_training and number > 0


def faults(stock, ours):
    if len(ours.passes) < len(stock.passes):
        return [ours.error]
    changed = [f"{k} is {ours.types[k]}" for k, own in stock.types.items() if ours.types[k] != own]
    blocked = (ours.blocked & stock.arrays.keys()) - stock.blocked
    return changed + [f"{key} is blocked" for key in blocked]


def largest(values, where):
    return abs(values).max(initial=0, where=where)


def size_of_terms(outcome, number, kind, name):
    """Before a norm, a bias's gradient is 0, as a sum of terms like those of its weight's."""
    weight = number, kind, name.replace("_bias", "_weight")
    arrays = (outcome.arrays.get(key, np.zeros(1)) for key in [(number, kind, name), weight])
    return max(1, *(largest(each, np.isfinite(each)) for each in arrays))


@np.errstate(invalid="ignore")
def differences(stock, ours):
    """Where stock multiplies an infinite derivative by zero, it has no value to compare with."""
    return [
        key
        for key, expected in stock.arrays.items()
        if not may_differ(stock, *key)
        if ours.arrays[key].shape != expected.shape
        or not largest(ours.arrays[key] - expected, np.isfinite(expected))
        <= TOLERANCE * size_of_terms(stock, *key)
    ]


def compare(module, folder, seeds, replace):
    """Returns the failures, and mxop's status.

    Among millions of values a few are within rounding of a kink, such as ReLU's, where either side
    is right. So a program whose values differ runs again on other numbers, and must agree on those.
    """
    failures, statuses = [], []
    for attempt in range(2):
        expected, _ = run_programs(module, folder / f"stock {attempt}", seeds, attempt, None)
        accepted = [seed for seed in seeds if expected[seed].passes]
        assert attempt or sum(not expected[seed].error for seed in seeds) > 0.75 * len(seeds)
        outcomes, status = run_programs(
            module, folder / f"mxop {attempt}", accepted, attempt, replace
        )
        statuses.append(status)
        seeds = []
        for seed, ours in outcomes.items():
            stock = expected[seed]
            wrong = faults(stock, ours)
            if attempt and not wrong and (wrong := differences(stock, ours)):
                # Some of stock's sparse gradients are memory that nothing has written. Those change
                # with what malloc hands out, and leave no value to compare with.
                where = folder / f"stock again {seed}"
                again, _ = run_programs(module, where, [seed], attempt, None, MALLOC_PERTURB_="65")
                wrong = [key for key in wrong if key not in differences(stock, again[seed])]
                if not wrong:
                    continue
            if wrong:
                failures.append(f"seed {seed}: {wrong[:4]}\n    {stock.description}")
            elif differences(stock, ours):
                seeds.append(seed)
        if len(seeds) > len(accepted) / 100 + 1:
            failures.append(f"too many programs differ for kinks to be the cause: {seeds}")
        if not seeds:
            break
    return failures, statuses[0]


@pytest.mark.slow
@pytest.mark.parametrize("part", range(PARTS))
def test_programs_agree_with_stock(tmp_path, part):
    failures, status = compare(programs, tmp_path, SEEDS[part::PARTS], "all")
    assert not failures, "\n".join(failures)
    missing = set(REPLACEABLE_NAMES) - status["ran"].keys()
    # Stock runs these only imperatively, and only the first part draws them so.
    assert not {name for name in missing if not (part and name.endswith(("hstack", "dstack")))}
    # Each norm and ending, but for GroupNorm with PReLU, and five other rewrites.
    assert len(status["fused"]) == 4 * 5 - 1 + 5


@pytest.mark.slow
def test_graphs_agree_with_stock(tmp_path):
    seeds = range(int(os.environ.get("EXAMPLES", graphs.ROUND)))
    failures, status = compare(graphs, tmp_path, seeds, "all")
    assert not failures, "\n".join(failures)
    rewrites = {"elementwise chain", "layer in prediction", "BatchNorm + relu"}
    assert status["fused"].keys() >= rewrites
    assert "fusion" not in status["stock"]  # which would hide a faulty rewrite


@pytest.mark.slow
@pytest.mark.parametrize("replace", ["-fusion", "-copies,-elementwise,-sums"])
def test_no_part_needs_another(tmp_path, replace):
    failures, _ = compare(programs, tmp_path, SEEDS[::11], replace)
    assert not failures, "\n".join(failures)
