"""Front ends other than Python's, which have nothing but MXLoadLib."""

import subprocess
import sys
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn

import mxop

import reference

MXNET = Path(mx.__file__).parent
TESTS = Path(__file__).parent


def build(source, folder, compiler):
    program = folder / source.stem
    flags = ["-Wall", "-Wextra", "-Werror", f"-isystem{MXNET}/include", f"-L{MXNET}"]
    link = [f"-Wl,-rpath,{MXNET}", "-Wl,--allow-shlib-undefined", "-lmxnet"]
    subprocess.run([compiler, source, *flags, *link, "-o", program], check=True)
    return program


def test_the_c_example_serves_an_exported_model(tmp_path, rng):
    net = nn.HybridSequential()
    net.add(nn.HybridLambda("L2Normalization"), nn.InstanceNorm(), nn.BatchNorm(), nn.Dense(2))
    net.initialize()
    net.hybridize()
    requests = rng.normal(0, 1e20, (2, 1, 3, 4)).astype("float32")  # stock's squares overflow
    net(mx.nd.array(requests[0]))
    net.export(str(tmp_path / "model"))

    serve = build(TESTS.parents[1] / "examples/serve.c", tmp_path, "gcc")
    model = [tmp_path / "model-symbol.json", tmp_path / "model-0000.params"]
    command = [serve, mxop.library_path(), *model, "1", "3", "4"]
    answers = subprocess.run(command, input=requests.tobytes(), stdout=subprocess.PIPE, check=True)

    x, ones = requests[:, 0].astype(float), np.ones(3)
    x = reference.l2_normalization(x, x)["y"].value
    x = reference.instance_norm(x, x, ones, 0 * ones, 1e-5)["y"].value / np.sqrt(1 + 1e-5)
    expected = x.reshape(2, -1) @ net[3].weight.data().asnumpy().T
    np.testing.assert_allclose(
        np.frombuffer(answers.stdout, "float32"), expected.ravel(), atol=1e-6
    )


@pytest.fixture(scope="module")
def front_end(tmp_path_factory):
    return build(TESTS / "front_end.cc", tmp_path_factory.mktemp("front_end"), "g++")


@pytest.mark.parametrize("steps", ["load list", "list load list", "load load", "creators load"])
def test_loading_before_or_after_mxnets_own_registrations(front_end, steps):
    command = [front_end, mxop.library_path(), *steps.split(), "normalize"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    assert list(map(float, printed.split())) == pytest.approx([0.6, 0.8])


def test_an_executors_frozen_layer_keeps_its_statistics(front_end):
    command = [front_end, mxop.library_path(), "load", "freeze", "train"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    assert list(map(float, printed.split())) == pytest.approx([0, 1])


def test_loading_before_python_imports_mxnet():
    code = f"""if True:
        import ctypes
        assert ctypes.CDLL("{MXNET}/libmxnet.so").MXLoadLib(b"{mxop.library_path()}", 0) == 0
        import mxop, mxnet
        mxop.load()
        assert mxnet.gluon.utils.clip_global_norm.__module__.startswith("mxop")
    """
    subprocess.run([sys.executable, "-c", code], cwd=TESTS, check=True)
