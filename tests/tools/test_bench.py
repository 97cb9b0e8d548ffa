"""The benchmark's command line and arithmetic. No test here depends on a time."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def bench(*arguments, cwd=ROOT):
    line = [sys.executable, "-m", "mxop", "bench", "--rounds=1", *map(str, arguments)]
    return subprocess.run(line, cwd=cwd, capture_output=True, text=True)


def test_the_table_and_the_json_agree(tmp_path):
    result = bench("--only=(4096, 512)", "--threads=1", "--json=out.json", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    report = json.loads((tmp_path / "out.json").read_text())
    (case,) = report["cases"]
    ours, *peers = case["seconds"].values()
    assert report["threads"] == 1
    assert report["geometric_mean"] == pytest.approx(case["ratio"]) == min(peers) / ours
    assert case["least_bytes"] == 5 * 4096 * 512 * 4
    assert case["peak_bytes"]["mxop"] >= 4 * 4096 * 512 * 4  # x, dy, y and dx
    header, _, row = (line.split(" | ") for line in result.stdout.splitlines()[:3])
    assert len(header) == len(row)
    assert row[header.index("ratio")] == f"{case['ratio']:.2f}"


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("--only=nothing", "no case is named like 'nothing'"),
        ("--threads=0", "--threads: must be a whole number above zero"),
        ("--json=no/such/folder/out.json", "--json: can't open"),
        ("--torch-python=no-such-python", "cannot start"),
    ],
)
def test_a_bad_option_is_named(argument, cause):
    result = bench(argument)
    assert result.returncode != 0
    assert cause in result.stderr and "Traceback" not in result.stderr
