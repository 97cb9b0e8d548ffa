"""Trainer, Module and GluonNLP under `mxop run`, compared with plain `python`."""

import contextlib
import itertools
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from mxop._opinfo.training._rules import step

import distributed
from support import QUICK_IMPORT, SETTINGS, run_python
from trainings import OPTIMIZERS, TRAININGS

RUN = ["-m", "mxop", "run"]


def run_program(launcher, code, *arguments):
    """In a session of its own, so that a failure leaves none of its children behind."""
    command = [sys.executable, *launcher, "-c", QUICK_IMPORT + code, *map(str, arguments)]
    inherited = {name: value for name, value in os.environ.items() if name not in SETTINGS}
    folder = Path(__file__).parent
    with subprocess.Popen(command, env=inherited, cwd=folder, start_new_session=True) as process:
        try:
            assert process.wait(120) == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def assert_same(ours, stock, name):
    assert [(each.shape, each.dtype) for each in ours] == [(e.shape, e.dtype) for e in stock], name
    for given, expected in zip(ours, stock):
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(given, expected, name)
            continue
        # A float16 weight may round the other way. Stock's settings are always float32.
        epsilons = np.finfo("float16").eps if expected.dtype == np.float16 else 4e-6
        atol = epsilons * np.abs(expected).max()
        np.testing.assert_allclose(given, expected, rtol=0, atol=atol, err_msg=name)


def test_trainings_agree_with_stock(tmp_path):
    """One test, or each process of the test run might start programs of its own."""
    outcomes, code = [], "import trainings; trainings.save_outcomes(sys.argv[1])"
    for launcher, path in ([], tmp_path / "stock"), (RUN, tmp_path / "mxop"):
        run_program(launcher, code, path)
        outcomes.append(pickle.loads(path.read_bytes()))
    stock, ours = outcomes
    for name, (results, lines) in ours.items():
        assert_same(results, stock[name][0], name)
        reason = TRAININGS.get(name, (None, None))[1]
        assert reason in lines if reason else lines == {"ran"}, (name, lines)
    for name in OPTIMIZERS:
        assert b"mxop" not in (tmp_path / f"mxop.{name}").read_bytes()


@pytest.mark.parametrize(
    ("setting", "ran", "reasons"),
    [
        ("-optimizers", {}, {}),
        (
            "-mp_sgd_update",
            {"multi_sgd_update": 1},
            {"MXOP_REPLACE leaves out one of its operators": 1},
        ),
    ],
)
def test_it_can_be_left_out(setting, ran, reasons):
    code = f"""
        import mxop
        mxop.load()
        weight = mx.gluon.Parameter("weight", shape=1)
        weight.initialize(init="ones")
        with mx.autograd.record():
            loss = 4 * weight.data()
        loss.backward()
        mx.gluon.Trainer([weight], "sgd", dict(learning_rate=0.5)).step(1)
        assert weight.data().asscalar() == -1
        status = mxop.status()
        assert {{name: n for name, n in status["ran"].items() if "update" in name}} == {ran}, status
        assert status["stock"].get("Trainer.step", {{}}) == {reasons}, status
    """
    run_python(code, MXOP_REPLACE=setting)


@pytest.mark.parametrize("launcher", [[], RUN], ids=["stock", "mxop"])
def test_two_workers_on_the_loopback(tmp_path, launcher):
    code = "import distributed\nfor mode in True, False: distributed.run_job(mode, sys.argv[1])"
    run_program(launcher, code, tmp_path)
    w, m = np.ones(50), 0
    for _ in range(3):
        gradient = 2 * w * np.linspace(0, 1 + 2, 50)
        w, _, m = (each.value for each in step("sgd_mom", w, gradient, m, **distributed.SETTINGS))
    for on_kvstore, rank in itertools.product([True, False], range(2)):
        saved = np.load(tmp_path / f"{on_kvstore} {rank}.npz")
        np.testing.assert_allclose(saved["weight"], w, atol=1e-6)
        assert bool(saved["steps"]) == bool(launcher and not on_kvstore)
