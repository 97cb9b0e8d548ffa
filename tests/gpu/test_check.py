"""`make gpu-check` on the host back end: it must not pass by accident, or stop at a failure."""

import importlib.util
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


def test_its_two_commands_need_neither_mxnet_nor_make(tmp_path):
    host()
    (tmp_path / "make").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "make").chmod(0o755)
    settings = {"PYTHONPROFILEIMPORTTIME": "1", "PATH": f"{tmp_path}:{os.environ['PATH']}"}

    def results_of(name, *arguments):
        only = (
            r"--only=^to_tensor.*unaligned|to_tensor in uint8|child|2\^10|^clip 3 ar|far from|copy"
        )
        command = [sys.executable, build.ROOT / "tests/gpu", "--host", only, *arguments]
        result = subprocess.run(
            [*command, f"--results={name}"],
            env={**os.environ, **settings},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0 and "Every stage passed" in result.stdout, result.stdout
        assert "numpy" in result.stderr and " mxnet" not in result.stderr
        return (tmp_path / name).read_text()

    written = results_of("first")
    for text in "7 of 7 cases", "ok clip 3 arrays", "ok a device copy", "ok a self-test in a child":
        assert text in written
    assert "times ours); stock's cuDNN call" in written
    assert "racecheck: clean" in results_of("second", "--sanitizer")
    under_memcheck = (tmp_path / "second.memcheck").read_text()
    assert "ok to_tensor" in under_memcheck and "ok self-test of to_tensor" in under_memcheck


def test_it_takes_the_nvrtc_of_a_folder(gpu_check):
    [package] = importlib.util.find_spec("nvidia.cuda_nvrtc").submodule_search_locations
    only = "--only=^to_tensor.*unaligned"
    status, output = gpu_check("--stages=values", only, f"--nvrtc={package}/lib")
    assert not status and "NVRTC 11.8" in output


def test_it_fails_if_the_sanitizer_does(gpu_check):
    only = "--only=^to_tensor.*unaligned|to_tensor in uint8"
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
        "--stages", "huge", "self-tests", "--only=2\\^10|to_tensor in uint8", **settings
    )
    assert status and "ERROR l2_normalization of" in output
    assert "6 of 7 cases" in output and "Failed: huge." in output


def test_a_stage_that_runs_out_of_time_fails(gpu_check):
    status, output = gpu_check("--stages=self-tests", "--seconds=0.2")
    assert status and "the stage ran out of time" in output
