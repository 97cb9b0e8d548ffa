"""Kernels must pass self-tests on a device before they serve it. A cache keeps the outcomes."""

import os
import stat

import pytest

from gpu.processes import on_host

pytestmark = pytest.mark.without_mxnet

# A pass is "served" or "refused". One that is refused must leave every array as it was.
STEPS = """
    import numpy as np
    from gpu.passes import PASSES

    def step(device, operator, requests={}, **arguments):
        names = "x dy y dx gamma beta moving_mean moving_var dgamma dbeta".split()
        shapes = [(2, 4, 8)] * 4 + [(4,)] * 6
        rng = np.random.default_rng(0)
        arrays = {n: device.array(rng.random(s), "float32") for n, s in zip(names, shapes)}
        one, ways = PASSES[operator](device, arrays, True, requests, arguments), []
        for backward in False, True:
            can_read = os.environ.get("HOST_FAIL") != "context"
            before = [array.read().tobytes() for array in arrays.values() if can_read]
            one.queue(backward)
            ways.append(device.last_way)
            if device.last_way == "refused":
                assert before == [array.read().tobytes() for array in arrays.values() if can_read]
        return ways

    def l2(device):
        return step(device, "l2_normalization")

    def batch_norm(device, **named):
        return step(device, "batch_norm", fix_gamma=False, **named)

    def work_done():
        functions = [call.function for call in log.take()]
        return functions.count("nvrtcCompileProgram"), functions.count("cuMemcpyDtoHAsync_v2")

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
        reached = {launch for case in self_tests.listed() for launch in case.launches}
        missed = set(library.kernel_names()) - reached
        assert not missed, f"no self-test in src/ops/*_gpu.cc launches {missed}"
        for name, check in self_tests.checks():
            print(name)
            check(device)
        assert set(log.kernels(log.take())) == set(library.kernel_names())
    """)


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        ("nvrtcCompileProgram", "NVRTC could not compile"),
        ("cuModuleGetFunction", "the CUDA driver could not find a kernel"),
        ("cuLaunchKernel", "the CUDA driver could not launch a kernel"),
        ("results", "where the CPU gives"),
    ],
)
def test_a_faulty_backward_kernel_takes_its_operator_off_that_device_alone(run, failure, cause):
    code = """
        device = Device(tested=True)
        assert l2(device) == l2(device) == REFUSED
        assert batch_norm(device) == SERVED
        del os.environ["HOST_FAIL"]
        assert l2(device) == REFUSED
        os.environ["XDG_CACHE_HOME"] += "/other"
        assert l2(Device(1, tested=True)) == SERVED
    """
    output = run(code, HOST_FAIL=failure, HOST_FAIL_IN="L2Backward")
    assert output.count("mxop: ") == 1
    assert output.startswith(f"{MESSAGE}L2Normalization, since") and cause in output


@pytest.mark.parametrize(
    ("failure", "cause"), [("results", "where the CPU gives"), ("context", "CUDA error 700")]
)
def test_the_next_process_does_not_launch_what_has_failed(run, tmp_path, failure, cause):
    code = "assert l2(Device(tested=True)) == REFUSED"
    first = run(code, HOST_FAIL=failure)
    second = run(code, "assert not log.kernels(log.take())")
    assert cause in first and cause in second and f"delete {tmp_path}/mxop" in second


def test_cudnn_has_self_tests_of_its_own(run):
    code = """
        def fresh(failure, part):
            os.environ.update(HOST_FAIL=failure, HOST_FAIL_IN=part)
            os.environ["XDG_CACHE_HOME"] += "/next"
            return Device(tested=True)

        device = fresh("results", "cudnnBatchNormalizationForwardTraining")
        assert batch_norm(device, cudnn_off=True) == SERVED
        assert batch_norm(device) == batch_norm(device, cudnn_off=True) == REFUSED

        device = fresh("cudnn", "Backward")  # which is no failure
        assert batch_norm(device) == SERVED
        log.take()
        assert batch_norm(device) == SERVED and not log.cudnn(log.take())

        device = fresh("nothing", "")
        assert batch_norm(device) == batch_norm(device, requests={"x": "add"}) == SERVED
        log.take()
        assert batch_norm(device) == SERVED
        calls = log.take()
        assert len(log.cudnn(calls)) == len(log.kernels(calls)) == 2 and len(calls) == 4
    """
    output = run(code)
    assert output.count("mxop: ") == 1 and f"{MESSAGE}BatchNorm" in output
    assert "cuDNN's training pass in float32, NCHW, persistent" in output


def test_clipping_has_self_tests(run):
    code = """
        for failure, way in ("cuMemAlloc_v2", "refused"), ("", "served"), ("results", "refused"):
            os.environ["XDG_CACHE_HOME"] += "/next"
            device = Device()
            os.environ.update(HOST_FAIL=failure, HOST_FAIL_IN="Scale" * (failure == "results"))
            assert library.call("clipping_passes") == library.call("clipping_passes") == way
    """
    assert run(code).count(f"{MESSAGE}clip_global_norm") == 2


FROM_SCRATCH = """
    assert l2(Device(tested=True)) == SERVED
    compiled, compared = work_done()
    assert compiled == 3 and compared > 0, (compiled, compared)
"""
FROM_CACHE = "assert l2(Device(tested=True)) == SERVED and work_done() == (0, 0)"


def test_a_second_process_starts_at_once_unless_something_has_changed(run, tmp_path):
    run(FROM_SCRATCH)
    entries = list((tmp_path / "mxop").iterdir())
    assert {stat.S_IMODE(path.stat().st_mode) for path in entries} == {0o600}
    assert stat.S_IMODE((tmp_path / "mxop").stat().st_mode) == 0o700
    changes = """
        for name, value, compiled in [
            ("HOST_DRIVER", "12000", 3),
            ("HOST_NVRTC_MINOR", "8", 3),
            ("HOST_ARCHITECTURE", "80", 3),
            ("HOST_CUDNN", "9", 0),
        ]:
            os.environ[name] = value
            assert l2(Device(tested=True)) == SERVED
            work = work_done()
            assert work[0] == compiled and work[1] > 0, (name, work)
    """
    run(FROM_CACHE, changes)


def test_damaged_entries_are_made_again(run, tmp_path):
    run(FROM_SCRATCH)
    first, second, third, fourth = (tmp_path / "mxop").iterdir()
    first.write_bytes(first.read_bytes()[:-1] + b"?")
    second.write_bytes(second.read_bytes()[:20])
    third.unlink(), os.mkfifo(third)
    fourth.chmod(0o666)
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
    assert run(FROM_SCRATCH, full, XDG_CACHE_HOME=str(tmp_path / "file")) == ""
    assert not list((tmp_path / "mxop").iterdir())


def test_processes_share_a_cache(run, tmp_path):
    code = """
        children = []
        for _ in range(6):
            children.append(os.fork())
            if not children[-1]:
                os._exit(l2(Device(tested=True)) != SERVED)
        assert not any(os.waitpid(child, 0)[1] for child in children)
    """
    assert run(code, FROM_CACHE) == ""
    assert len(list((tmp_path / "mxop").iterdir())) == 4
