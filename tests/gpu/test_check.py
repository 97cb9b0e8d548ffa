"""`make gpu-check` on the host back end: it must not pass by accident, or stop at a failure."""

import os
import subprocess
import sys

import pytest

from gpu import build
from gpu.processes import host, python

pytestmark = pytest.mark.without_mxnet

ONE_BATCH_NORM = r"--only=^batch_norm \(4, 3, 5\) float32 eps=0.5"


@pytest.fixture
def gpu_check(tmp_path):
    def run(*arguments, **settings):
        results = f"--results={tmp_path / 'results'}"
        result = python("-m", "gpu", results, *arguments, environment=host(), **settings)
        return result.returncode, result.stdout

    return run


def test_it_runs_all_its_stages_without_mxnet(tmp_path):
    host()
    only = r"^to_tensor.*unaligned|self-test.*Half_ToUnit|2\^10|^clip 3 arrays|far from|copy"
    arguments = f"ARGS=--host '--only={only}' --results={tmp_path / 'results'}"
    result = subprocess.run(
        ["make", "-s", "gpu-check", f"PYTHON={sys.executable}", arguments],
        env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"},
        cwd=build.ROOT,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    assert "numpy" in result.stderr and " mxnet" not in result.stderr
    written = (tmp_path / "results").read_text()
    for text in "7 of 7 cases", "ok clip 3 arrays", "racecheck: clean", "Every stage passed":
        assert text in written and text in result.stdout
    assert "times ours); stock's cuDNN call" in written and "ok a device copy" in written
    under_memcheck = (tmp_path / "results.memcheck").read_text()
    assert "ok to_tensor" in under_memcheck and "ok self-test of to_tensor" in under_memcheck


def test_it_fails_if_the_sanitizer_does(gpu_check):
    only = "--only=^to_tensor.*unaligned|self-test.*Half_ToUnit"
    status, output = gpu_check("--stages=sanitizer", only, HOST_FAIL="racecheck")
    assert status and "WRONG racecheck" in output and "ok synccheck: clean" in output


def test_it_fails_if_cudnn_silently_declines(gpu_check):
    settings = {"HOST_FAIL": "cudnn", "HOST_FAIL_IN": "Backward"}
    status, output = gpu_check("--stages=values", ONE_BATCH_NORM, **settings)
    assert status and "the backward pass did not go through cuDNN" in output


def test_it_starts_without_cudnn_and_says_so(gpu_check):
    status, output = gpu_check("--stages=values", ONE_BATCH_NORM, HOST_FAIL="cudnnCreate")
    assert not status and "Left out: all that needs cuDNN" in output


def test_it_goes_on_after_a_fault_has_spoiled_the_context(gpu_check):
    settings = {"HOST_FAIL": "context", "HOST_FAIL_IN": "L2Forward"}
    status, output = gpu_check(
        "--stages", "huge", "self-tests", "--only=2\\^10|Half_ToUnit", **settings
    )
    assert status and "ERROR l2_normalization of" in output
    assert "6 of 7 cases" in output and "Failed: huge." in output


def test_a_stage_that_runs_out_of_time_fails(gpu_check):
    status, output = gpu_check("--stages=self-tests", "--seconds=0.2")
    assert status and "the stage ran out of time" in output
