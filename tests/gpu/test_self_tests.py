"""Kernels must pass self-tests on a device before they serve it. A cache keeps the outcomes."""

import os
import re
import shutil
import stat
import subprocess

import pytest

from gpu import build
from gpu.processes import on_host

pytestmark = pytest.mark.without_mxnet

# A pass is "served" or "refused". One that is refused must leave every array as it was.
STEPS = """
    from unittest import mock
    import numpy as np
    from gpu.passes import PASSES

    def step(device, operator, requests={}, **arguments):
        names = "x dy y dx gamma beta moving_mean moving_var dgamma dbeta".split()
        shapes = [(2, 4, 8)] * 4 + [(4,)] * 6
        rng = np.random.default_rng(0)
        arrays = {n: device.array(rng.random(s), "float32") for n, s in zip(names, shapes)}
        one, ways = PASSES[operator](device, arrays, True, requests, arguments), []
        for backward in False, True:
            before = [array.read().tobytes() for array in arrays.values()]
            one.queue(backward)
            ways.append(device.last_way)
            if device.last_way == "refused":
                assert before == [array.read().tobytes() for array in arrays.values()]
        return ways

    def l2(device):
        return step(device, "l2_normalization")

    def batch_norm(device, **named):
        return step(device, "batch_norm", fix_gamma=False, **named)

    def is_known():
        # Whether the cache has L2Normalization's outcome. No child starts in so short a time.
        with mock.patch.dict(os.environ, MXOP_SELF_TEST_TIMEOUT="1e-9"):
            return l2(Device(tested=True)) == SERVED

    SERVED, REFUSED = ["served"] * 2, ["refused"] * 2
"""
MESSAGE = "mxop: on gpu(0), stock MXNet's kernels stay in use for "


@pytest.fixture
def run(tmp_path):
    def run_steps(*pieces, **settings):
        return on_host(STEPS, *pieces, **{"XDG_CACHE_HOME": str(tmp_path), **settings})

    return run_steps


@pytest.mark.slow
def test_every_kernel_has_a_self_test_and_passes_it():
    on_host("""
        from gpu import self_tests
        device = Device()
        reached = set().union(*map(self_tests.kernels_of, self_tests.listed(device)))
        missed = set(library.kernel_names()) - reached
        assert not missed, f"no self-test in src_cuda/operators launches {missed}"
        for name, check in self_tests.checks(device, in_one_process=True):
            print(name)
            check(device)
        assert set(log.kernels(log.take())) == set(library.kernel_names())
    """)


@pytest.mark.parametrize(
    ("failure", "cause", "is_kept"),
    [
        ("nvrtcCompileProgram", "NVRTC could not compile", False),
        ("cuModuleGetFunction", "the CUDA driver could not find a kernel", False),
        ("cuLaunchKernel", "the CUDA driver could not launch a kernel", False),
        ("crash", "crashed", False),
        ("hang", "hung", False),
        ("context", "CUDA error 700", True),
        ("results", "where the CPU gives", True),
    ],
)
def test_a_faulty_backward_kernel_takes_only_its_operator(run, tmp_path, failure, cause, is_kept):
    code = """
        device = Device(tested=True)
        assert l2(device) == REFUSED
        assert not log.kernels(log.take())
        del os.environ["MXOP_SELF_TEST_TIMEOUT"]
        assert step(device, "normalize") == SERVED
        del os.environ["HOST_FAIL"]
        assert l2(device) == REFUSED
        print("again", *l2(Device(1, tested=True)))
    """
    settings = {"MXOP_SELF_TEST_TIMEOUT": "3" if failure == "hang" else "60"}
    output = run(code, HOST_FAIL=failure, HOST_FAIL_IN="L2Backward", **settings)
    assert output.count("mxop: ") == 1 and cause in output
    assert output.startswith(f"{MESSAGE}L2Normalization in float32, since a self-test")
    assert ("again refused refused" if is_kept else "again served served") in output
    if is_kept:
        later = run("assert l2(Device(tested=True)) == REFUSED")
        assert cause in later and f"delete {tmp_path}/mxop" in later


def test_the_child_gets_the_very_libraries_that_its_parent_has(run, tmp_path):
    """As under conda, the parent has another OpenMP than the folder of its C library holds."""
    system = subprocess.check_output(["gcc", "-print-file-name=libgomp.so.1"], text=True).strip()
    own = shutil.copy(system, tmp_path)
    run(
        f"""
        import ctypes
        ctypes.CDLL("{own}")
        device = Device(tested=True)
        os.environ.update(LD_DEBUG="files", LD_DEBUG_OUTPUT="{tmp_path}/loaded")
        assert l2(device) == SERVED
        """
    )
    assert any(f"init: {own}" in log.read_text() for log in tmp_path.glob("loaded.*"))


def test_the_child_looks_for_the_parts_of_cudnn_beside_it_first(run, tmp_path):
    """The system's folder, which is earlier among the parent's, may hold another version."""
    run(f"""
        device = Device(tested=True)
        os.environ["LD_PRELOAD"] += ":libm.so.6"  # which the child must then search for
        os.environ.update(LD_DEBUG="libs", LD_DEBUG_OUTPUT="{tmp_path}/loaded")
        assert l2(device) == SERVED
    """)
    logs = "".join(log.read_text() for log in tmp_path.glob("loaded.*"))
    first = re.search(r"search path=([^:\s]+).*LD_LIBRARY_PATH", logs)[1]
    assert first.startswith(str(build.OUT))


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("HOST_FAIL", "cuModuleLoadData", "could not load a kernel"),
        ("HOST_DRIVER", "12000", "it found other libraries"),
        ("LD_PRELOAD", "", "it ended"),  # without which the sanitized kernels do not load
    ],
)
def test_a_child_that_cannot_start_is_one_message_and_is_not_kept(run, variable, value, cause):
    code = f"""
        device = Device(tested=True)
        with mock.patch.dict(os.environ, {variable}={value!r}):
            assert l2(device) == batch_norm(device) == REFUSED
        assert l2(Device(tested=True)) == SERVED
    """
    output = run(code)
    assert "no process could start one" in output and cause in output
    assert output.count("mxop: ") == 1


def test_a_program_that_ignores_or_reaps_its_children(run):
    code = """
        import signal
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        assert l2(Device(tested=True)) == SERVED
    """
    assert run(code) == ""


@pytest.mark.parametrize("failure", ["results", "cudnn", "cudnn_error"])
def test_our_own_kernels_serve_if_cudnn_fails_its_self_test(run, failure):
    code = """
        device = Device(tested=True)
        assert batch_norm(device) == batch_norm(device) == SERVED and not log.cudnn(log.take())
    """
    output = run(code, HOST_FAIL=failure, HOST_FAIL_IN="cudnnBatchNormalizationForwardTraining")
    assert output.count("mxop: ") == 1
    assert "mxop's own kernels stay in use for cuDNN's BatchNorm in float32" in output


def test_a_served_pass_through_cudnn_allocates_and_copies_nothing(run):
    code = """
        device = Device(tested=True)
        device.reuses_workspace = True
        assert batch_norm(device) == SERVED
        log.take()
        assert batch_norm(device) == SERVED
        calls = [call for call in log.take() if call.function != "cuMemcpyDtoH_v2"]
        calls = calls[[call.function for call in calls].index("cuMemsetD2D32Async") :]
        assert len(log.cudnn(calls)) == len(log.kernels(calls)) == 2 and len(calls) == 5, calls
    """
    assert run(code) == ""


def test_clipping_has_self_tests(run):
    code = """
        for failure, way in ("cuMemAlloc_v2", "refused"), ("", "served"), ("results", "refused"):
            os.environ["XDG_CACHE_HOME"] += "/next" * (failure == "results")
            device = Device()
            os.environ.update(HOST_FAIL=failure, HOST_FAIL_IN="Scale" * (failure == "results"))
            assert library.call("clipping_passes") == library.call("clipping_passes") == way
    """
    assert run(code).count(f"{MESSAGE}clip_global_norm") == 2


FROM_SCRATCH = "assert not is_known() and l2(Device(tested=True)) == SERVED"
FROM_CACHE = """
    os.environ["HOST_FAIL"] = "nvrtcCompileProgram"
    assert is_known()
    del os.environ["HOST_FAIL"]
"""


def test_a_second_process_starts_at_once_unless_something_has_changed(run, tmp_path):
    run(FROM_SCRATCH)
    entries = list((tmp_path / "mxop").iterdir())
    assert {stat.S_IMODE(path.stat().st_mode) for path in entries} == {0o600}
    assert stat.S_IMODE((tmp_path / "mxop").stat().st_mode) == 0o700
    changes = """
        changes = dict(DRIVER="12000", NVRTC_MINOR="8", ARCHITECTURE="80", CUDNN="9")
        for name, value in changes.items():
            with mock.patch.dict(os.environ, {f"HOST_{name}": value}):
                assert not is_known(), name
    """
    run(FROM_CACHE, changes)


def test_damaged_entries_are_made_again(run, tmp_path):
    run(FROM_SCRATCH)
    damages = [
        lambda path: path.write_bytes(path.read_bytes()[:-1] + b"?"),
        lambda path: path.write_bytes(path.read_bytes()[:20]),
        lambda path: (path.unlink(), os.mkfifo(path)),
        lambda path: path.chmod(0o666),
    ]
    for index, path in enumerate(list((tmp_path / "mxop").iterdir())):
        damages[index % len(damages)](path)
    run(FROM_SCRATCH)
    run(FROM_CACHE)


def test_a_folder_that_others_can_write_to_is_not_used(run, tmp_path):
    run(FROM_SCRATCH)
    (tmp_path / "mxop").chmod(0o770)
    run(FROM_SCRATCH)


def test_a_cache_that_cannot_be_written_fails_nothing(run, tmp_path):
    (tmp_path / "file").touch()
    full = """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
        os.environ["XDG_CACHE_HOME"] = os.path.dirname(os.environ["XDG_CACHE_HOME"])
        assert l2(Device(tested=True)) == SERVED
    """
    served = "assert l2(Device(tested=True)) == SERVED"
    assert run(served, full, XDG_CACHE_HOME=str(tmp_path / "file")) == ""
    assert not list((tmp_path / "mxop").iterdir())


def test_processes_share_a_cache(run, tmp_path):
    code = """
        children = []
        for _ in range(3):
            children.append(os.fork())
            if not children[-1]:
                os._exit(l2(Device(tested=True)) != SERVED)
        assert not any(os.waitpid(child, 0)[1] for child in children)
    """
    assert run(code, FROM_CACHE) == ""
    assert not list((tmp_path / "mxop").glob("*.*")), "a draft was left behind"
