import os
import re
import subprocess
import sys

import mxnet as mx
import numpy as np
import pytest

import mxop
from mxop._library import instruction_set
from mxop._operators import REPLACEABLE_NAMES

from support import QUICK_IMPORT

# A planted operator is not counted as mxop's, which the doctor would report first.
UNCOUNTED = "from mxop._cli.doctor import checks; checks.both_passes = lambda _: (None, None)"


def doctor(*before, **environment):
    code = "\n".join([*before, "from mxop.__main__ import main", "main()"])
    result = subprocess.run(
        [sys.executable, "-c", code, "doctor"],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert "Traceback" not in result.stderr
    return result.returncode, result.stdout


def test_a_healthy_installation():
    code, report = doctor(MXOP_REPLACE="LayerNorm,BatchNorm,sgd_update", OMP_NUM_THREADS="2")
    assert code == 0, report
    assert bool(re.search(r"Restored: +numpy's .*", report)) == (
        np.lib.NumpyVersion(np.__version__) >= "1.24.0"
    )
    for line in [
        r"MXNet: +1\.9\.\d with MKLDNN",
        r"GPUs: +\S",
        r"cuDNN: +\S",
        f"Instruction set: {instruction_set()}",
        f"Threads: +{1 if mx.context.num_gpus() else 2}$",  # MXNet keeps one back for its GPUs
        "Taken over: +BatchNorm, LayerNorm, sgd_update$",
        "Turned off: +.*GroupNorm.*fusion",
        r"L2Normalization +float16.* cpu\(0\) +ok .* WRONG",
        r"InstanceNorm +float16.* cpu\(0\) +ok .* refused",
        f"mxop: +{mxop.__version__}$",
    ]:
        assert re.search(f"^{line}", report, re.MULTILINE), line
    counts = re.search(r"(?s)passes all (\d+) checks.* for (\d+) of them, and passes (\d+)", report)
    checks, of_stock, passed = map(int, counts.groups())
    assert checks > of_stock and of_stock - passed == len(re.findall(r"pu\(\d+\) +ok", report))


@pytest.mark.parametrize(
    "fault",
    ["stock(x, **named) * 1.01", "mx.nd.BlockGrad(stock(x, **named)) + 0 * x"],
    ids=["output", "gradient"],
)
def test_a_wrong_operator_fails_it(fault):
    planted = f"mx.nd.mxop_normalize = lambda x, stock=mx.nd.image.normalize, **named: {fault}"
    code, report = doctor(QUICK_IMPORT, planted, UNCOUNTED)
    assert code == 1 and re.search(r"^_image_normalize .* cpu\(0\) +WRONG", report, re.MULTILINE)
    assert "mxop fails" in report


def test_a_wrong_gradient_of_a_weight_fails_it():
    planted = """mx.nd.mxop_layer_norm = lambda x, gamma, beta, **named: mx.nd.LayerNorm(
        x, mx.nd.BlockGrad(gamma) + 0 * gamma, beta, **named)"""
    code, report = doctor(QUICK_IMPORT, planted, UNCOUNTED)
    assert code == 1 and re.search(r"^LayerNorm .* cpu\(0\) +WRONG", report, re.MULTILINE)


def test_a_right_result_that_is_not_mxops_fails_it():
    code, report = doctor(QUICK_IMPORT, "mx.nd.mxop_softmax = mx.nd.softmax")
    assert code == 1 and "mxop did not serve mxop_softmax" in report


def test_it_checks_all_that_is_replaced():
    code, report = doctor(QUICK_IMPORT)
    assert code == 0, report
    assert f" {len(REPLACEABLE_NAMES)} operators" in report
    forgetting = (
        "import mxop._opinfo; del mxop._opinfo.RECORDS['stack'], mxop._opinfo.RECORDS['tile']"
    )
    code, report = doctor(QUICK_IMPORT, forgetting)
    assert code == 1 and "No check reached mxop's _backward_tile, stack, tile." in report


def test_another_version_is_reported():
    code, report = doctor(
        QUICK_IMPORT, "mx.__version__ = '2.0.0'", "mx.runtime.feature_list = list"
    )
    assert code == 1 and re.search(r"found MXNet 2\.0\.0.*1\.9\.0 and 1\.9\.1", report)


def test_a_failed_load_is_reported():
    code, report = doctor(QUICK_IMPORT, MXOP_REPLACE="linalg_gelqf")
    assert code == 1 and "mxop does not load" in report and "'linalg_gelqf'" in report


@pytest.mark.parametrize(
    ("failure", "fix"),
    [
        ("raise ModuleNotFoundError(name='mxnet')", "MXNet is not installed. Run: pip"),
        ("raise ModuleNotFoundError(name='distutils')", "Run: pip install setuptools"),
        ("ctypes.CDLL('libcudnn.so.0')", "libcudnn.so.0 is missing. Install cuDNN 8"),
        ("ctypes.CDLL('libcudart.so.1.0')", "Install CUDA 11.2"),
        ("ctypes.CDLL('libquadmath.so.9')", "apt install libquadmath0"),
        ("1 / 0", "Remove MXNet, and run: pip"),
    ],
)
def test_without_a_working_mxnet_it_names_the_fix(tmp_path, failure, fix):
    (tmp_path / "mxnet.py").write_text(f"import ctypes\n{failure}")
    code, report = doctor(PYTHONPATH=str(tmp_path))
    assert code == 1 and "import mxnet fails" in report and fix in report
