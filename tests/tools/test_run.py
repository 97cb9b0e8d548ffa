"""`mxop run`, compared with plain `python`."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import mxop

from support import QUICK_IMPORT

RUN = ["-m", "mxop", "run"]

DESCRIBE = """
    import sys, __main__
    print(sys.argv, sys.path, sys.flags, __name__, __file__, __package__, sorted(vars(__main__)))
    print(sys.stdin.read(), "mxnet" in sys.modules)
    def fail():
        raise KeyError("as planned")
    sys.exit(3) if "exit" in sys.argv else fail()
"""

IS_OURS = """
    def is_ours(_=None):
        import mxnet as mx
        from mxnet.gluon.utils import clip_global_norm
        x = mx.nd.array([[300, 400]], dtype="float16")
        return bool(mx.nd.L2Normalization(x).asnumpy().all()) and clip_global_norm([x], 1) == 500
"""


def python(folder, *arguments, **environment):
    result = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env={**os.environ, **environment},
        input="from stdin",
        capture_output=True,
        text=True,
        timeout=120,
    )
    return result.returncode, result.stdout, result.stderr


def write(path, code):
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(code))


@pytest.mark.parametrize("options", [[], ["-O", "-W", "ignore", "-B"]], ids=str)
@pytest.mark.parametrize("ending", ["exit", "raise"])
@pytest.mark.parametrize("program", [["app/main.py"], ["-m", "app.main"]], ids=str)
def test_a_program_sees_no_difference(tmp_path, program, ending, options):
    write(tmp_path / "app/main.py", DESCRIBE)
    arguments = [*program, ending, "--help", "--report", "--", "-m", "", "two words"]
    plain = python(tmp_path, *options, *arguments)
    assert plain[0] == {"exit": 3, "raise": 1}[ending] and "from stdin" in plain[1]
    assert python(tmp_path, *options, *RUN, *arguments) == plain


def test_the_operators_functions_are_compiled_late(tmp_path):
    code = "import mxnet as mx; print('_compiled' in mx.nd.sin.__code__.co_names)"
    assert python(tmp_path, *RUN, "-c", code)[1] == "True\n"


def test_other_ways_to_spell_the_command(tmp_path):
    write(tmp_path / "main.py", DESCRIBE)
    assert python(tmp_path, "-Om", "mxop", "run", "main.py") == python(tmp_path, "-O", "main.py")
    script = Path(sys.executable).with_name("mxop")
    assert python(tmp_path, script, "run", "main.py") == python(tmp_path, "main.py")


def test_a_program_may_be_named_python(tmp_path):
    write(tmp_path / "python/__main__.py", "print('a folder')")
    write(tmp_path / "python3", "print('a script')")
    assert python(tmp_path, *RUN, "python")[1] == "a folder\n"
    assert python(tmp_path, *RUN, "python3")[1] == "a script\n"


def test_an_installed_command(tmp_path):
    """It need not be on the PATH, and a folder of its name does not hide it."""
    check = "import mxop\ndef test_it(): assert mxop.status()['loaded']"
    write(tmp_path / "pytest/test_it.py", QUICK_IMPORT + check)
    code, output, errors = python(tmp_path, *RUN, "--report", "pytest", "-q", "pytest", PATH="/bin")
    assert code == 0 and "1 passed" in output and "what it did for this program" in errors


def test_a_command_of_another_python_is_refused(tmp_path):
    write(tmp_path / "bin/serve", "#!/elsewhere/bin/python3\n")
    (tmp_path / "bin/serve").chmod(0o755)
    code, _, errors = python(tmp_path, *RUN, "serve", PATH=str(tmp_path / "bin"))
    assert code == 1 and "belongs to /elsewhere/bin/python3" in errors


def test_the_version(tmp_path):
    assert python(tmp_path, "-m", "mxop", "--version") == (0, f"mxop {mxop.__version__}\n", "")


@pytest.mark.parametrize("options", [[], ["--report"]])
def test_a_signal_ends_it(tmp_path, options):
    write(tmp_path / "main.py", "import os, signal; os.kill(os.getpid(), signal.SIGTERM)")
    assert python(tmp_path, *RUN, *options, "main.py")[0] == -signal.SIGTERM


def test_the_commands_start_without_numpy(tmp_path):
    """Its threads could take a signal that is meant for the program."""
    code = "import sys, mxop.__main__, mxop._cli.run.supervisor; print('numpy' in sys.modules)"
    assert python(tmp_path, "-c", code)[1] == "False\n"


def test_the_program_and_its_workers_get_mxop(tmp_path):
    write(tmp_path / "gluon_utils.py", "raise SystemExit('a module of the program')")
    write(
        tmp_path / "main.py",
        f"""{IS_OURS}
    if __name__ == "__main__":
        import importlib.util, multiprocessing, os
        assert importlib.util.find_spec("mxnet")
        os.environ["OMP_NUM_THREADS"] = "5"  # MXNet reads this as it is imported
        import mxnet as mx
        from mxop._library import thread_count
        assert is_ours() and thread_count() == 5
        dataset = mx.gluon.data.SimpleDataset([0] * 4).transform(is_ours)
        loader = mx.gluon.data.DataLoader(dataset, 2, num_workers=2)
        print([bool(batch.asnumpy().all()) for batch in loader])
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(is_ours))
    """,
    )
    assert python(tmp_path, *RUN, "main.py") == (0, "[True, True]\nTrue\n", "")


def test_importing_gluon_utils_first_and_naming_python_by_a_relative_path(tmp_path):
    code = "import gluon_utils as ours, mxnet.gluon.utils as stock\n"
    write(tmp_path / "main.py", code + "assert ours.clip_global_norm is stock.clip_global_norm")
    roundabout = os.path.relpath(sys.executable, tmp_path)
    subprocess.run([roundabout, *RUN, "main.py"], cwd=tmp_path, check=True)


def test_the_users_sitecustomize_still_runs(tmp_path):
    write(tmp_path / "own/sitecustomize.py", "MARK = 'theirs'")
    code = "import sys; print(sys.modules['sitecustomize'].MARK)"
    assert python(tmp_path, *RUN, "-c", code, PYTHONPATH="own") == (0, "theirs\n", "")


def test_a_failed_load_stops_the_program(tmp_path):
    code, output, errors = python(tmp_path, *RUN, "-c", QUICK_IMPORT + "print(1)", MXOP_CPU="mmx")
    assert (code, output) == (1, "") and "MXOP_CPU is 'mmx'" in errors


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (RUN, "usage: mxop run [option ...] (script.py | -m module | command)"),
        ([*RUN, "--report"], "usage: mxop run"),
        ([*RUN, "--check", "--profile", "main.py"], "Run them apart"),
        ([*RUN, "--trace", "t.json", "main.py"], "--trace needs --profile"),
        ([*RUN, "--json=r.json", "main.py"], "--json needs --check, --profile or --report"),
        ([*RUN, "--check", "--json", "main.py", "data"], "would overwrite main.py"),
        ([*RUN, "--check", "--json", "no/r.json", "main.py"], "cannot write no/r.json"),
        ([*RUN, "--reprot", "main.py"], "unknown option --reprot"),
        ([*RUN, "python", "main.py", "a b"], "Type: mxop run main.py 'a b'\n"),
        ([*RUN, "--report", "python3", "-m", "app"], "Type: mxop run --report -m app\n"),
        ([*RUN, "python3.9", "-uO", "-W", "all", "a.py"], "python3.9 -uO -W all -m mxop run a.py"),
        ([*RUN, sys.executable, "main.py"], f"Type: {sys.executable} -m mxop run main.py\n"),
        ([*RUN, "missing.py"], "missing.py': [Errno 2] No such file"),
        ([*RUN, "-u", "main.py"], "Python's own options go first"),
        (["-E", *RUN, "main.py"], "-E, -I and -S would keep mxop from loading"),
    ],
)
def test_a_bad_command_is_named(tmp_path, arguments, cause):
    code, _, errors = python(tmp_path, *arguments)
    assert code != 0 and cause in errors and "Traceback" not in errors
