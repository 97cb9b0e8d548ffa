"""Runs MXNet's own unit tests of what mxop replaces, under `mxop run --report`.

Usage: make test-mxnet MXNET=CHECKOUT, with Apache MXNet at the tag 1.9.1. ARGS reaches pytest.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CHOSEN = (
    "(norm or softmax or softmin or moments or clip or relu or selu or gelu or activation"
    " or to_tensor or sgd or nag or adam or lamb or rms or trainer or conv or pool or rnn or lstm"
    " or gru or dropout or batch_dot or fully or dense or attention or broadcast or reduce or sum"
    " or mean or slice or split or stack or concat or repeat or tile or transpose or swapax"
    " or reshape or where or elemwise or binary or unary or scalar or pow or sigmoid or tanh"
    " or resize or upsampling or embedding or pick or prod or add_n or module or executor)"
    # These hold one of those words, but are about something else.
    " and not (linalg or lognormal or multivariate or sample_normal or rnnrelu or lambda"
    " or transforms or einsum or cumsum or convert or percentile or roi)"
    # These fail without mxop too, since they index arrays in a way that numpy no longer takes.
    " and not (test_slice_axis or test_slice_like or test_pick)"
)
FILES = [
    "mkl/test_mkldnn.py",
    "unittest/test_contrib_optimizer.py",
    "unittest/test_executor.py",
    "unittest/test_gluon.py",
    "unittest/test_gluon_data_vision.py",
    "unittest/test_gluon_rnn.py",
    "unittest/test_gluon_trainer.py",
    "unittest/test_higher_order_grad.py",
    "unittest/test_module.py",
    "unittest/test_ndarray.py",
    "unittest/test_numpy_op.py",
    "unittest/test_operator.py",
    "unittest/test_optimizer.py",
    "unittest/test_sparse_ndarray.py",
    "unittest/test_sparse_operator.py",
]


def main(checkout: str, *arguments: str) -> int:
    tests = Path(checkout).expanduser() / "tests/python"
    if missing := [name for name in FILES if not (tests / name).exists()]:
        raise SystemExit(f"There is no {tests / missing[0]}.\n{__doc__}")
    os.environ.setdefault("MXNET_MODULE_SEED", "0")
    # In the checkout they would leave files, and their child processes would import its mxnet.
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(tests, Path(folder, "tests/python"))
        pytest = ["-m", "pytest", "-q", "--disable-warnings", "-k", CHOSEN, *arguments, *FILES]
        return subprocess.call([sys.executable, "-m", "mxop", "run", "--report", *pytest], cwd=copy)


if __name__ == "__main__":
    if len(sys.argv) < 2 or not sys.argv[1]:
        raise SystemExit(__doc__)
    sys.exit(main(*sys.argv[1:]))
