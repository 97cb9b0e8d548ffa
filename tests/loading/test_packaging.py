"""Each way to install the project, used from outside the checkout."""

import subprocess
import sys

import pytest

from mxop._library import instruction_set

from project_copies import ROOT, copy_project

EXTRA = "cpu" if sys.version_info < (3, 13) else "any-numpy"
USE = """
import sys, gluon_utils, mxnet as mx, mxop
assert mxop.library_path().startswith(sys.prefix) and gluon_utils.__file__.startswith(sys.prefix)
mx.library.load(mxop.library_path())
x = mx.nd.array([[300, 400]], dtype="float16")
assert abs(mx.nd.L2Normalization(x).asnumpy() - [0.6, 0.8]).max() < 1e-3
assert gluon_utils.clip_global_norm([x], 1) == 500
"""


def run(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository of the working tree's files."""
    folder = tmp_path_factory.mktemp("checkout")
    copy_project(folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in ["init"], ["add", "--force", "."], ["commit", "-m", "Copy"]:
        run(*git, *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / "bin/python"


@pytest.mark.packaging
@pytest.mark.slow
@pytest.mark.parametrize(
    "source", ["checkout", "wheel", pytest.param("sdist", marks=pytest.mark.sdist), "git"]
)
def test_install(checkout, python, tmp_path, monkeypatch, source):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    # These only save time. Every instruction set is compiled from the same files.
    monkeypatch.setenv("CXXFLAGS", "-O0")
    monkeypatch.setenv("MXOP_INSTRUCTION_SETS", instruction_set())
    monkeypatch.setenv("PIP_COMPILE", "0")
    if source in ("wheel", "sdist"):
        # pip will build the sdist in an isolated environment.
        options = ["--sdist", "--no-isolation"] if source == "sdist" else ["--wheel"]
        run(sys.executable, "-m", "build", *options, "--outdir", tmp_path, checkout)
        (built,) = tmp_path.iterdir()
        requirements = [f"{built}[{EXTRA}]"]
    elif source == "git":
        # Old and new pip disagree on how to ask a local URL for an extra.
        requirements = [f"git+file://{checkout}", "numpy", "requests"]
    else:
        requirements = [f"{checkout}[{EXTRA}]"]
    pip = sys.executable, "-m", "pip", "--python", python
    run(*pip, "uninstall", "--yes", "mxop")
    run(*pip, "install", *requirements, cwd=tmp_path)
    if EXTRA != "cpu" or source == "git":
        run(*pip, "install", "--no-deps", "mxnet==1.9.1")
    run(python, "-c", USE, cwd=tmp_path)
    assert "--json" in run(python, "-m", "mxop", "bench", "--help", cwd=tmp_path)
    run(
        python.with_name("mxop"), "run", "-c", "import mxnet; mxnet.nd.mxop_normalize", cwd=tmp_path
    )


def test_an_unsupported_python_is_named_as_the_problem():
    result = subprocess.run([ROOT / "scripts/find-python", "false"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "needs Python 3.8 to 3.14" in result.stderr


def test_a_supported_python_is_found_behind_an_unsupported_one(tmp_path):
    for name, target in ("python3", "/bin/false"), ("python3.9", sys.executable):
        (tmp_path / name).write_text(f'#!/bin/sh\nexec {target} "$@"\n')
        (tmp_path / name).chmod(0o755)
    assert run("env", f"PATH={tmp_path}", ROOT / "scripts/find-python").strip() == sys.executable
