"""mxop.status() and `mxop run --report`."""

import json
import subprocess
import sys
import textwrap
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import pytest
from mxnet.gluon.data.vision import transforms

import mxop
from gluon_utils import clip_global_norm
from mxop._library import open_library

from support import QUICK_IMPORT


def counts():
    status = mxop.status()
    declined = {
        (name, reason): count
        for name, reasons in status["stock"].items()
        for reason, count in reasons.items()
    }
    return Counter({**status["ran"], **status["fused"], **declined})


@pytest.fixture
def added():
    """What has been counted since the test began."""
    before = counts()
    return lambda: dict(counts() - before)


@pytest.mark.parametrize("flags", [None, {}, {"static_alloc": True, "static_shape": True}], ids=str)
def test_each_pass_counts_once(added, flags):
    net = mx.gluon.nn.LayerNorm()
    net.initialize()
    net.hybridize(flags is not None, **(flags or {}))
    x = mx.nd.ones((2, 3))
    for _ in range(3):
        with mx.autograd.record():
            y = net(x)
        y.backward()
    net(x)
    mx.nd.mxop_l2_normalization(x)
    clip_global_norm([x], 1, check_isfinite=False)
    expected = {"LayerNorm": 4, "LayerNorm backward": 3}
    assert added() == {**expected, "mxop_l2_normalization": 1, "clip_global_norm": 1}


def test_no_call_is_lost_among_threads(added):
    count = open_library().mxop_count_stock
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: [count(b"Test", b"of a race") for _ in range(5000)], range(4)))
    assert added() == {("Test", "of a race"): 20_000}


def test_forked_workers_count_with_their_parent(added):
    images = mx.gluon.data.ArrayDataset(mx.nd.ones((6, 2, 2, 3), dtype="uint8"))
    list(mx.gluon.data.DataLoader(images.transform(transforms.ToTensor()), 2, num_workers=2))
    assert added() == {"_image_to_tensor": 6, "stack": 3}


def test_the_status_is_plain_data():
    status = mxop.status()
    assert json.loads(json.dumps(status)) == status
    assert status["loaded"] and status["version"] == mxop.__version__


def report_of(code, *arguments):
    command = [sys.executable, "-m", "mxop", "run", "--report", "-c", code, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return result.returncode, result.stdout, result.stderr


def test_the_report_of_a_program_that_forks_starts_a_child_and_fails(monkeypatch):
    monkeypatch.setenv("MXOP_REPLACE", "-GroupNorm")
    child = QUICK_IMPORT + "mx.nd.image.to_tensor(mx.nd.ones((1, 1, 1)))"
    program = """
        import os, subprocess, warnings
        warnings.simplefilter("ignore")  # Python's, of forking beside MXNet's threads
        from mxop._library import open_library
        subprocess.run([sys.executable, "-c", sys.argv[1]], check=True)
        subprocess.run([sys.executable, "-c", "pass"], check=True)
        if not os.fork():
            mx.nd.L2Normalization(mx.nd.ones((1, 1))).wait_to_read()
            sys.exit()
        os.wait()
        open_library().mxop_count_fused(b"this + that")
        open_library().mxop_count_stock(b"Test", b"it is a test")
        for _ in range(1000):
            mx.nd.L2Normalization(mx.nd.ones((1, 1)))
        print("its own output")
        sys.stderr = None
        sys.exit(3)
    """
    code, output, errors = report_of(QUICK_IMPORT + textwrap.dedent(program), child)
    assert (code, output) == (3, "its own output\n")
    expected = f"""
        mxop {mxop.__version__}: what it did for this program
        Calls that ran on mxop:
               1,001  L2Normalization
                   1  _image_to_tensor
        Places that were fused in graphs:
                   1  this + that
        Calls that mxop handed back to stock MXNet:
                   1  Test, because it is a test
        Calls of operators that mxop does not replace:
               1,002  _ones
        Turned off by MXOP_REPLACE: GroupNorm
    """
    assert errors == textwrap.dedent(expected)


def test_the_report_of_a_program_without_mxnet():
    code, output, errors = report_of("import sys; print('mxnet' in sys.modules)")
    assert (code, output) == (0, "False\n") and "did not import MXNet" in errors
