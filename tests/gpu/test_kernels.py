"""The GPU kernels without a GPU: their source, run on the host back end."""

import shutil
import subprocess

import pytest

from gpu import build, library
from gpu.processes import host, on_host, python

pytestmark = pytest.mark.without_mxnet

DEVICE = """
    from gpu import values
    from mxop._opinfo import RECORDS
    device = Device()

    def run(name, check):
        print(name, flush=True)  # a sanitizer ends the process
        check(device)
"""


@pytest.mark.slow
def test_the_quick_cases_are_right_and_launch_every_kernel():
    code = """
        from gpu import self_tests
        for name, check in values.checks(only_quick=True):
            run(name, check)
        tests = filter(values.has_cases, self_tests.listed(device))
        wanted = set().union(*map(self_tests.kernels_of, tests))
        missed = wanted - set(log.kernels(log.take()))
        assert len(wanted) > 400 and not missed, missed
    """
    on_host(DEVICE, code)


@pytest.mark.slow
def test_the_other_cases_are_right():
    code = """
        for name, check in values.affordable_checks():
            run(name, check)
    """
    on_host(DEVICE, code)


# The file, its text, the planted text, and the symptom.
FAULTS = {
    "a lane too many": (
        "plan.h",
        "position < plan_.fuller",
        "position <= plan_.fuller",
        "overflow",
    ),
    "a pack too few": ("plan.h", "end - first_pack_ :", "end - first_pack_ - 1 :", "WRONG"),
    "no barrier after the sums": ("tile.h", "}\n    __syncthreads();\n  }", "}\n  }", "WRONG"),
    "no barrier before the map": ("sweep.h", "__syncthreads();\n    tile.Map", "tile.Map", "WRONG"),
    "a barrier that some skip": (
        "tile.h",
        "    A by_lane[",
        "    if (threadIdx.x < 32) __syncthreads();\n    A by_lane[",
        "same barrier",
    ),
}


@pytest.mark.parametrize("fault", [None, *FAULTS])
def test_a_planted_fault_is_caught(tmp_path, fault):
    shutil.copytree(build.ROOT / "src_cuda", tmp_path / "src_cuda")
    if fault:
        name, text, planted, symptom = FAULTS[fault]
        path = tmp_path / "src_cuda/device" / name
        assert path.read_text().count(text) == 1
        path.write_text(path.read_text().replace(text, planted))
    environment = host()
    passes = "_float_L2ForwardPass_Results_float", "_float_MapOnly_L2BackwardFormula"
    endings = ("TotalNorm", *passes, *(name + "_false_false" for name in passes))
    names = enumerate(library.kernel_names())
    source = library.host_source([i for i, name in names if name.endswith(endings)]).encode()
    kernels, includes = tmp_path / "kernels.so", [tmp_path, build.ROOT / "src", build.ROOT]
    command = ["g++", "-std=c++17", "-shared", "-fPIC", "-fsanitize=address", "-o", kernels]
    command += ["--param=asan-stack=0", *(f"-iquote{folder}" for folder in includes)]
    subprocess.run([*command, "-xc++", "-"], input=source, cwd=tmp_path, check=True)

    only = r"--only=^l2_normalization \((3, 15|2, 16515)\) float32"
    options = "--stages=values", only, f"--results={tmp_path / 'results'}"
    result = python("-m", "gpu", *options, environment=environment, HOST_KERNELS=kernels)
    assert (result.returncode != 0) == bool(fault), result.stdout
    assert (symptom if fault else "2 of 2 cases are right") in result.stdout


CUDNN_CALLS = f"""{DEVICE}
    def calls(*arguments, **named):
        values.check_pass(device, RECORDS["batch_norm"].spec(*arguments, **named))
        return [call.detail for call in log.cudnn(log.take())]
"""


def test_cudnn_sees_every_axis_as_four_dimensions_in_stocks_mode():
    code = """
    assert calls((2, 3, 4, 5), axis=0) == ["NCHW 1 2 1 60 persistent"] * 2
    assert calls((2, 3, 4, 5), axis=1) == ["NCHW 2 3 1 20 persistent"] * 2
    assert calls((2, 3, 4, 5), axis=2) == ["NCHW 6 4 1 5 persistent"] * 2
    assert calls((2, 3, 4, 5), "float16", axis=3) == ["NHWC 1 5 1 24 persistent"] * 2
    assert calls((32, 56, 56, 1), axis=-1) == ["NHWC 2 1 196 256 persistent"] * 2
    assert calls((2, 3, 4, 5), axis=2, train=False) == ["NCHW 6 4 1 5 spatial"]
    assert calls((2, 3, 4, 5), axis=3, train=False) == []
    assert calls((9, 4), requests=dict(x="add", gamma="null")) == ["NHWC 1 4 1 9 persistent"]
    os.environ["HOST_CUDNN_RESERVE"] = "64"  # which nothing could keep until the backward pass
    assert calls((9, 4)) == ["NHWC 1 4 1 9 spatial"] * 2
    """
    on_host(CUDNN_CALLS, code)


@pytest.mark.parametrize("failure", ["cudnn", "cudnn_error"])
def test_what_cudnn_does_not_support_or_fails_on_is_still_right(failure):
    code = """
    device.insists_on_cudnn = False
    for os.environ["HOST_CUDNN"] in "8", "9":
        assert calls((9, 4)) and calls((9, 4, 3), train=False)
    """
    on_host(CUDNN_CALLS, code, HOST_FAIL=failure)


# Only notes what would be launched, so the arrays need no values.
LAUNCHES = """
    import numpy as np
    from gpu.passes import PASSES
    device = Device()

    def launches(operator, shape, train=True, x=None, **arguments):
        os.environ["HOST_FAIL"] = "running" if x is None else ""
        arrays = dict.fromkeys(["x", "dy"], device.empty(shape, "float32"))
        if x is not None:
            arrays["x"].write(x)
            arrays["dy"] = device.array(np.random.default_rng(1).normal(size=shape), "float32")
        arrays.update(dict.fromkeys(["y", "dx"], device.empty(shape, "float32")))
        if operator == "batch_norm":
            arguments["fix_gamma"], ones = True, np.ones(shape[arguments.get("axis", 1)])
            for name in "gamma", "beta", "moving_mean", "moving_var", "dgamma", "dbeta":
                arrays[name] = device.array(ones, "float32")
        step, passes = PASSES[operator](device, arrays, train, {}, arguments), []
        for backward in [False, True][: 1 + train]:
            log.take()
            step.queue(backward)
            passes.append(log.take())
        return passes
"""


def test_beyond_cudnns_limits_our_kernels_run():
    code = """
    def uses_cudnn(shape, train):
        return [bool(log.cudnn(calls)) for calls in launches("batch_norm", shape, train)]

    assert uses_cudnn((65_535, 1, 2), False) == [True] != uses_cudnn((65_536, 1, 2), False)
    assert uses_cudnn((880_801, 1, 2), True) == [True, True]
    assert uses_cudnn((880_802, 1, 2), True) == uses_cudnn((1, 3), True) == [False, False]
    """
    on_host(LAUNCHES, code)


def test_cudnn_takes_one_more_launch_or_two_for_long_channels():
    code = """
    def counts(*arguments):
        return [len(log.kernels(calls)) for calls in launches("batch_norm", *arguments)]

    assert counts((32, 256, 14, 14)) == [1, 1] and counts((32, 4, 56, 56)) == [2, 2]
    assert counts((32, 4, 56, 56), False) == [1]
    """
    on_host(LAUNCHES, code)


def test_only_channels_that_need_it_are_repaired_and_blocks_share_a_long_one():
    code = """
    def blocks_that_summed(channel, **arguments):
        x = np.random.default_rng(0).normal(size=(8, 4, 8192))
        x[:, 1] = x[:, 1] * channel[1] + channel[0]
        log.blocks_that_summed()
        launches("batch_norm", x.shape, x=x, eps=1e-5, **arguments)
        return log.blocks_that_summed()

    assert blocks_that_summed((0, 0)) == blocks_that_summed((0.01, 1e-6)) == 0
    assert blocks_that_summed((1e4, 1)) >= 4 * 32  # in two kernels of each pass
    usual = blocks_that_summed((0, 1), cudnn_off=True)
    assert blocks_that_summed((0, 0), cudnn_off=True) == usual
    assert blocks_that_summed((0, 1e30), cudnn_off=True) >= usual + 2 * 32
    """
    on_host(LAUNCHES, code)


def test_awkward_shapes_fill_the_device():
    """A large device has 132 multiprocessors."""
    code = """
    for operator, shape, arguments in [
        ("l2_normalization", (1, 10_000_019), {}),
        ("l2_normalization", (1_000_000, 3), {}),
        ("l2_normalization", (16, 3, 224, 224), {"mode": "channel"}),
        ("batch_norm", (32, 3, 224, 224), {"cudnn_off": True}),
        ("batch_norm", (32, 224, 224, 3), {"cudnn_off": True, "axis": -1}),
        ("normalize", (16, 3, 224, 224), {}),
    ]:
        calls = sum(launches(operator, shape, **arguments), [])
        assert calls
        for call in calls:
            if call.function == "cuLaunchKernel" and "Solve" not in call.detail:
                assert int(call.detail.split()[1]) >= 4 * 132, (shape, call.detail)
    """
    on_host(LAUNCHES, code)
