"""The GPU kernels without a GPU: through CUDA 11's compiler, and run on the host back end."""

import os
import re
import shutil
import subprocess
import sys
import textwrap

import pytest

from gpu import build

pytestmark = pytest.mark.without_mxnet


def python(*arguments, environment=os.environ, **settings):
    return subprocess.run(
        [sys.executable, *arguments],
        env={**environment, "PYTHONPATH": str(build.ROOT), **settings},
        cwd=build.ROOT / "tests",
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.fixture(scope="module")
def host():
    return build.host_environment(build.make("libkernels_sanitized.so"))


@pytest.fixture
def on_host(host):
    """Runs code that has a `device`, and returns what it prints."""

    def run(code, **settings):
        imports = "from gpu import device, log, values\nfrom specs import spec\n"
        script = f"{imports}device = device.Device()\nlog.take()\n{textwrap.dedent(code)}"
        result = python("-c", script, environment=host, **settings)
        assert result.returncode == 0, result.stdout
        return result.stdout

    return run


@pytest.mark.slow
def test_cuda_11_compiles_every_kind_of_kernel():
    result = python("-m", "gpu.compile", "--in-turn")
    assert result.returncode == 0, result.stdout
    assert re.search(r"NVRTC 11\.\d compiled (\d+) kernels: \1 of \1 builds", result.stdout)


@pytest.mark.slow
def test_every_case_is_right(host):
    result = python("-m", "gpu", "--stages=values", environment=host)
    assert result.returncode == 0, result.stdout


def test_the_quick_cases_launch_every_kernel(on_host):
    on_host("""
        from gpu.device import kernel_names
        for _, quick, check in values.checks():
            if quick:
                check(device)
        missed = set(kernel_names(device.harness)) - set(log.kernels(log.take()))
        assert not missed, missed
    """)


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
def test_a_planted_fault_is_caught(host, tmp_path, fault):
    shutil.copytree(build.ROOT / "src_cuda", tmp_path / "src_cuda")
    if fault:
        name, text, planted, symptom = FAULTS[fault]
        path = tmp_path / "src_cuda/device" / name
        assert path.read_text().count(text) == 1
        path.write_text(path.read_text().replace(text, planted))
    pattern = (
        "TotalNorm|_float_(L2ForwardPass_Results_float|MapOnly_L2BackwardFormula)(_false_false)?$"
    )
    source = subprocess.check_output([build.make("print_kernels"), pattern, "0", "1"])
    kernels, includes = tmp_path / "kernels.so", [tmp_path, build.ROOT / "src", build.ROOT]
    command = ["g++", "-std=c++17", "-shared", "-fPIC", "-fsanitize=address", "-o", kernels]
    command += ["--param=asan-stack=0", *(f"-iquote{folder}" for folder in includes)]
    subprocess.run([*command, "-xc++", "-"], input=source, cwd=tmp_path, check=True)

    only = r"--only=^l2_normalization \((3, 15|2, 45015)\) float32"
    result = python("-m", "gpu", "--stages=values", only, environment=host, HOST_KERNELS=kernels)
    assert (result.returncode != 0) == bool(fault), result.stdout
    assert (symptom if fault else "2 of 2 cases are right") in result.stdout


CUDNN_CALLS = """
    def calls(*arguments, **named):
        values.check_pass(device, spec("batch_norm", *arguments, **named))
        return [call.detail for call in log.cudnn(log.take())]
"""


def test_cudnn_sees_every_axis_as_four_dimensions(on_host):
    on_host(f"""{CUDNN_CALLS}
    assert calls((2, 3, 4, 5), axis=0) == ["NCHW 1 2 1 60 spatial"] * 2
    assert calls((2, 3, 4, 5), axis=1) == ["NCHW 2 3 1 20 spatial"] * 2
    assert calls((2, 3, 4, 5), axis=2) == ["NCHW 6 4 1 5 spatial"] * 2
    assert calls((2, 3, 4, 5), "float16", axis=3) == ["NHWC 1 5 1 24 persistent"] * 2
    assert calls((32, 56, 56, 1), axis=-1, train=False) == ["NHWC 2 1 196 256 spatial"]
    assert calls((9, 4), requests=dict(x="add", gamma="null"))[1] == "NHWC 1 4 1 9 spatial"
    """)


def test_beyond_cudnns_limits_our_kernels_run(on_host):
    on_host(f"""{CUDNN_CALLS}
    assert calls((65_535, 1, 2), train=False) and not calls((65_536, 1, 2), train=False)
    assert calls((880_801, 1, 2)) and not calls((880_802, 1, 2))
    assert not calls((1, 3)) and not calls((4, 3), use_global_stats=True)
    assert len(calls((4, 3), requests=dict(x="null"))) == 1
    """)


@pytest.mark.parametrize("version", ["8", "9"])
def test_what_cudnn_does_not_support_is_still_right(on_host, version):
    code = f"{CUDNN_CALLS}\n    assert calls((9, 4)) and calls((9, 4, 3), train=False)"
    on_host(code, HOST_CUDNN=version, HOST_FAIL="cudnn")


def test_the_persistent_mode_is_dropped_if_it_wants_a_reserve(on_host):
    code = f"{CUDNN_CALLS}\n    assert calls((9, 4)) == ['NHWC 1 4 1 9 spatial'] * 2"
    on_host(code, HOST_CUDNN_RESERVE="64")


def test_awkward_shapes_fill_the_device(on_host):
    """A large card has 132 multiprocessors."""
    on_host("""
        from gpu.launch import PASSES
        for operator, shape, arguments in [
            ("l2_normalization", (1, 10_000_019), {}),
            ("l2_normalization", (1_000_000, 3), {}),
            ("l2_normalization", (16, 3, 224, 224), {"mode": "channel"}),
            ("batch_norm", (32, 3, 224, 224), {"cudnn_off": True}),
            ("batch_norm", (32, 224, 224, 3), {"cudnn_off": True, "axis": -1}),
            ("normalize", (16, 3, 224, 224), {}),
        ]:
            arrays, arguments = values.upload(device, spec(operator, shape, **arguments))
            PASSES[operator](device, arrays, True, {}, arguments).queue(backward=False)
            for call in log.take():
                if call.function == "cuLaunchKernel" and "Solve" not in call.detail:
                    assert int(call.detail.split()[1]) >= 4 * 132, (shape, call.detail)
    """)


def gpu_check(*arguments, **settings):
    only = "--only=^to_tensor.*unaligned"
    command = ["make", "-s", "gpu-check", f"PYTHON={sys.executable}"]
    return subprocess.run(
        [*command, f"ARGS=--host '{only}' {' '.join(arguments)}"],
        env={**os.environ, **settings},
        cwd=build.ROOT,
        capture_output=True,
        text=True,
    )


def test_gpu_check_runs_all_its_stages(host):
    result = gpu_check(PYTHONPROFILEIMPORTTIME="1")
    assert "numpy" in result.stderr and " mxnet" not in result.stderr
    assert result.returncode == 0, result.stdout + result.stderr
    for line in (
        "1 of 1 cases",
        "6 of 6 cases",
        "| clip 3 arrays",
        "cudnn_off |",
        "racecheck: clean",
    ):
        assert line in result.stdout


def test_gpu_check_fails_if_the_sanitizer_does(host):
    result = gpu_check("--stages=sanitizer", HOST_FAIL="racecheck")
    assert result.returncode != 0
    assert "racecheck: FAILED" in result.stdout and "memcheck: clean" in result.stdout
