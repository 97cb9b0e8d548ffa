"""`mxop run --profile`. No test here depends on how long anything takes."""

import json
import os
import re
import subprocess
import sys
import textwrap

import pytest

from support import QUICK_IMPORT

WORK = """
    def work():
        x = mx.nd.ones((300, 1000))
        x.attach_grad()
        for _ in range(3):
            with mx.autograd.record():
                y = mx.nd.LayerNorm(x.sin().tanh(), x[0], x[0]).astype("float64").exp()
            y.backward()
        mx.nd.waitall()
"""


def profiled(folder, code):
    start = "import mxop._cli.run.profile as own; own.LEAST_SHARE = 0\n"
    script = QUICK_IMPORT + start + textwrap.dedent(WORK) + textwrap.dedent(code)
    command = [sys.executable, "-m", "mxop", "run", "--profile", "-c", script]
    environment = {**os.environ, "MXOP_REPLACE": "-tanh"}
    result = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    return result.stdout, result.stderr


def test_each_operator_and_who_ran_it(tmp_path):
    code = """
        work()
        x = mx.gluon.data.ArrayDataset(mx.nd.ones((4, 2)))
        assert len(list(mx.gluon.data.DataLoader(x, 2, num_workers=1))) == 2
    """
    _, report = profiled(tmp_path, code)
    for line in [
        "3  LayerNorm: mxop",
        "3  _backward_LayerNorm: mxop",
        "3  sin: stock, because mxop does not replace it",
        "3  tanh: stock, because MXOP_REPLACE turns it off",
        "3  exp: stock, because mxop serves only float32",
        "outside operators: Python, input and output, waiting",
    ]:
        assert f" {line}\n" in report
    shares = [float(share) for share in re.findall(r"([\d.]+)% ", report)]
    assert sum(shares) == pytest.approx(100, abs=0.05 * len(shares))
    assert re.search(r"mxop holds \d+ MB .* at most [1-9]\d* MB", report)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("settings", ["aggregate_stats=True", "continuous_dump=False", None])
def test_the_program_may_use_the_profiler_itself(tmp_path, settings):
    code = f"""
        work()
        {f"mx.profiler.set_config({settings})" if settings else ""}
        mx.profiler.set_state("run")
        mx.nd.ones(3).cos().wait_to_read()
        mx.profiler.set_state("stop")
        print(mx.profiler.dumps())
        mx.profiler.dump()
    """
    table, report = profiled(tmp_path, code)
    trace = json.loads((tmp_path / "profile.json").read_text())
    names = {event["name"] for event in trace["traceEvents"]}
    assert "cos" in names and "LayerNorm" not in names and "LayerNorm" not in table
    assert ("cos" in table) == (settings == "aggregate_stats=True")
    assert "LayerNorm: mxop" in report and "began to use MXNet's profiler" in report
