"""What mxnet-cu112 and mxop ask of CUDA, as the host back end records it: `make test-cu112`."""

import functools
import os
import subprocess
import threading
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest

import mxop
from gluon_utils import clip_global_norm

from gpu import log
from gpu.passes import PASSES
from operators import FRONT_ENDS, check, check_clip, make_case, run, start_gradients
from support import run_python, to_mx
from table import SAMPLES

ON_GPUS = {name for name, kind in PASSES.items() if kind.is_sweep}

pytestmark = pytest.mark.skipif("HOST_KERNELS" not in os.environ, reason="needs make test-cu112")


@pytest.fixture(autouse=True)
def on_the_first_gpu():
    with mx.gpu(0):
        yield


def calls_of(work):
    mx.nd.waitall()
    log.take()
    work()
    mx.nd.waitall()
    return log.take()


def mxnets_streams(context, threads):
    """Where MXNet launches a kernel of its own, by worker thread. Any of them may take a call."""
    arrays, streams = [mx.nd.array([1], context) for _ in range(200)], {}
    for _ in range(1000):
        calls = calls_of(lambda: [-array for array in arrays])
        streams.update({c.thread: c.stream for c in calls if c.function == "cudaLaunchKernel"})
        if threads <= streams.keys():
            break
    return streams


@pytest.mark.parametrize("device", [0, 1])
@pytest.mark.parametrize("front_end", FRONT_ENDS)
@pytest.mark.parametrize(
    ("operator", "shape", "arguments"), [s for s in SAMPLES if s[0] in ON_GPUS], ids=str
)
def test_operators_run_ours_on_mxnets_stream(operator, shape, arguments, front_end, device):
    with mx.gpu(device):
        case = make_case(operator, shape, **arguments)
        check(case, front_end)
        gradients = start_gradients(case)
        calls = calls_of(lambda: run(case, front_end, gradients=gradients))
    ours = [call for call in calls if call.function.startswith(("cuLaunch", "cudnn"))]
    assert len(log.kernels(ours)) >= 2
    assert "cudaLaunchKernel" not in [call.function for call in calls]
    assert not [call for call in calls if "host" in call.detail or "cuMemAlloc" in call.function]
    streams = mxnets_streams(mx.gpu(device), {call.thread for call in ours})
    assert all(call.stream == streams[call.thread] for call in ours)


def test_an_operator_adds_no_wait_to_mxnets_one():
    x = to_mx(np.ones((1, 100_000)), "float32")
    y = mx.nd.L2Normalization(x)
    calls = calls_of(lambda: mx.nd.L2Normalization(x, out=y))
    assert [call.function for call in calls] == ["cuLaunchKernel"] * 3 + ["cudaStreamSynchronize"]


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("axis", range(-5, 5))
def test_cudnn_takes_every_axis(axis, dtype, train):
    """The stand-in stops the process at an illegal descriptor."""
    case = make_case("batch_norm", (2, 3, 4, 5, 6), dtype, train=train, axis=axis)
    check(case)  # and any self-test
    calls = log.cudnn(calls_of(lambda: run(case)))
    passes = ["ForwardTrainingEx", "BackwardEx"] if train else ["ForwardInference"]
    if not train and axis % 5 == 4:  # which mxop's own kernel does faster
        passes = []
    assert [call.function for call in calls] == [f"cudnnBatchNormalization{p}" for p in passes]


@pytest.mark.parametrize("flag", ["cudnn_off", "use_global_stats"])
def test_flags_keep_cudnn_out(flag):
    calls = calls_of(lambda: check(make_case("batch_norm", (4, 3, 5), **{flag: True})))
    assert log.kernels(calls) and not log.cudnn(calls)


def row_sparse(rng, context):
    values = rng.normal(size=(30, 5)) * (rng.random((30, 1)) < 0.3)
    return mx.nd.array(values, mx.cpu()).tostype("row_sparse").as_in_context(context)


def values_of(array):
    """Reads a sparse array with none of MXNet's GPU kernels."""
    return array.as_in_context(mx.cpu()).asnumpy().astype(float)


@pytest.mark.parametrize(("devices", "most_launches"), [([0], 5), ([1], 5), ([1, 0], 14)])
def test_clipping_only_queues_a_few_launches(rng, devices, most_launches):
    contexts = [mx.gpu(device) for device in devices]
    arrays = [mx.nd.array(rng.normal(size=256), contexts[i % len(devices)]) for i in range(498)]
    arrays += [row_sparse(rng, context) for context in contexts]
    arrays.append(mx.nd.sparse.zeros("row_sparse", (4, 2), contexts[0]))
    clip_global_norm(arrays, 1e9)  # so that the kernels are loaded
    before, norms = list(map(values_of, arrays)), []
    calls = calls_of(lambda: norms.append(clip_global_norm(arrays, 1, check_isfinite=False)))

    assert len(log.kernels(calls)) <= most_launches
    assert threading.get_native_id() not in {call.thread for call in calls}
    assert not [call for call in calls if "host" in call.detail or "Device" in call.function]
    if len(devices) == 1:
        # The engine's worker ends the job as it ends any operator.
        functions = [call.function for call in calls if call.function != "cudaMalloc"]
        assert functions == ["cuLaunchKernel"] * most_launches + ["cudaStreamSynchronize"]

    expected = np.sqrt(sum((values**2).sum() for values in before))
    assert (norms[0].context, norms[0].dtype) == (contexts[0], np.float32)
    assert norms[0].asscalar() == pytest.approx(expected, rel=2**-22)
    for array, values in zip(arrays, before):
        np.testing.assert_allclose(values_of(array), values / expected, rtol=2**-21)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("size", [1, 1e200])
def test_clipping_across_gpus_and_the_cpu(rng, size, order):
    contexts = [mx.gpu(1), mx.cpu_pinned(), mx.gpu(0), mx.cpu()][::order]
    arrays = [mx.nd.array(rng.normal(0, size, 50), ctx, dtype="float64") for ctx in contexts]
    check_clip(arrays, 1)
    assert clip_global_norm(arrays, 1, check_isfinite=False).context == contexts[0]


def test_clipping_within_a_bulk_of_operators():
    array = mx.nd.array([[3, 4]])
    with mx.engine.bulk(10):
        unit = mx.nd.L2Normalization(array)
        norm = clip_global_norm([unit], 0.5, check_isfinite=False)
    assert [norm.asscalar(), *unit.asnumpy()[0]] == pytest.approx([1, 0.3, 0.4])


def test_bfloat16_is_refused():
    with mx.cpu():
        array = to_mx([[3, 4]], "bfloat16")
    array = array.as_in_context(mx.gpu(0))
    with pytest.raises(ValueError, match=r"clip_global_norm: arrays\[0\] is on a GPU.*bfloat16"):
        clip_global_norm([array], 1)
    with pytest.raises(mx.MXNetError, match=r"L2Normalization: on a GPU.*bfloat16"):
        mx.nd.L2Normalization(array).wait_to_read()


def test_a_failed_launch_is_an_error_of_the_operator(monkeypatch):
    x = mx.nd.array([[3, 4]])
    mx.nd.L2Normalization(x).wait_to_read()
    monkeypatch.setenv("HOST_FAIL", "cuLaunchKernel")
    with pytest.raises(mx.MXNetError, match="L2Normalization: the CUDA driver could not launch"):
        mx.nd.L2Normalization(x).wait_to_read()
    with pytest.raises(mx.MXNetError, match="clip_global_norm: the CUDA driver could not launch"):
        clip_global_norm([mx.nd.array([3, 4])], 1)


LOADED = """
    import mxop
    from gluon_utils import clip_global_norm
    from gpu import log
    from operators import check, check_clip, make_case, run
    from table import SAMPLES
    mxop.load()
"""
CHECK_SAMPLES = f"""{LOADED}
    for device in 0, 1:
        with mx.gpu(device):
            for operator, shape, arguments in SAMPLES:
                if operator in {ON_GPUS}:
                    check(make_case(operator, shape, **arguments))
    check_clip([mx.nd.array([3, 4], mx.gpu(device)) for device in (0, 1)], 1)
    calls = log.take()
    compiled = sum(call.function == "nvrtcCompileProgram" for call in calls)
    assert compiled <= len(set(log.kernels(calls)))
    print(*{{call.detail for call in calls if call.function == "cuModuleLoadData"}})
"""


def test_loading_and_cpu_work_leave_cuda_alone():
    run_python(f"""{LOADED}
    log.take()
    check(make_case("batch_norm", (4, 3)))
    check_clip([mx.nd.array([3, 4])], 1)
    assert not log.take()
    """)


@pytest.mark.parametrize(
    ("cudnn_off", "after_forward", "after_backward"),
    [(False, [1, 1.7], [1, 1.7]), (True, [0, 1], [1, 1.3])],
)
def test_stocks_timing_of_the_moving_statistics(cudnn_off, after_forward, after_backward):
    """cuDNN updates them as it goes, with the unbiased variance. Stock's own kernels wait."""
    code = f"""{LOADED}
    with mx.gpu(0):
        x, *parameters = map(mx.nd.array, [[[8], [12]], [1], [0], [0], [1]])
        x.attach_grad(), x.grad.wait_to_read()
    states = lambda: [array.asscalar() for array in parameters[2:]]
    with mx.autograd.record():
        y = mx.nd.BatchNorm(x, *parameters, cudnn_off={cudnn_off})
    np.testing.assert_allclose(states(), {after_forward}, 1e-6)
    y.backward(x)
    np.testing.assert_allclose(states(), {after_backward}, 1e-6)
    """
    run_python(code)


@pytest.fixture
def run_afresh(tmp_path):
    """With an empty cache."""
    return functools.partial(run_python, XDG_CACHE_HOME=str(tmp_path))


def test_the_naive_engine(run_afresh):
    run_afresh(CHECK_SAMPLES, MXNET_ENGINE_TYPE="NaiveEngine")


@pytest.mark.parametrize(("architecture", "image"), [("60", "cubin"), ("120", "ptx")])
def test_with_the_real_nvrtc(run_afresh, architecture, image):
    import nvidia.cuda_nvrtc

    folders = f"{Path(nvidia.cuda_nvrtc.__file__).with_name('lib')}:{os.environ['LD_LIBRARY_PATH']}"
    code = (
        CHECK_SAMPLES.replace(str(ON_GPUS), "['normalize']")
        + "    assert compiled == 0, 'the stand-in compiled'"
    )
    result = run_afresh(code, LD_LIBRARY_PATH=folders, HOST_ARCHITECTURE=architecture)
    assert result.stdout.split() == [image]


ONLY_STOCK = f"""{LOADED}
    def stock_serves(work):
        work()  # and holds any self-tests
        mx.nd.waitall(), log.take()
        work()
        mx.nd.waitall()
        calls = log.take()
        stocks = ("cudaLaunchKernel", "cudnnBatchNormalizationForwardTraining")
        return any(call.function in stocks for call in calls) and not log.kernels(calls)

    def served_by_stock(device):
        names = set()
        with mx.gpu(device):
            for operator, shape, arguments in SAMPLES:
                if operator == "to_normalized_tensor" or "per_channel" in arguments:
                    continue  # stock has no such kernel
                if operator not in {ON_GPUS}:
                    continue
                case = make_case(operator, shape, **arguments)
                requests = {{"x": "null" if operator == "to_tensor" else "write"}}
                if stock_serves(lambda: run(case, requests=requests)):
                    names.add(operator)
            if stock_serves(lambda: clip_global_norm([mx.nd.array([3, 4])], 1, False)):
                names.add("clip")
        return names

    every = {ON_GPUS} - {{"to_normalized_tensor"}} | {{"clip"}}
"""


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"HOST_FAIL": "nvrtcCompileProgram"}, "NVRTC could not compile"),
        (
            {"HOST_FAIL": "cuModuleLoadData"},
            "could not load a kernel: CUDA_ERROR_NO_BINARY_FOR_GPU",
        ),
        ({"HOST_ARCHITECTURE": "30"}, "NVRTC cannot compile for sm_30"),
    ],
)
def test_a_gpu_that_cannot_start_keeps_stock_and_says_why_once(run_afresh, setting, cause):
    code = f"{ONLY_STOCK}\n    assert served_by_stock(0) == served_by_stock(1) == every"
    warnings = run_afresh(code, **setting).stderr
    assert warnings.count("mxop: its GPU kernels cannot start") == 1
    assert cause in warnings


@pytest.mark.parametrize(
    ("failure", "part", "operators"),
    [
        ("nvrtcCompileProgram", "L2Backward", {"l2_normalization"}),
        ("cuLaunchKernel", "SampleNormGradient", {"layer_norm", "instance_norm", "group_norm"}),
        ("context", "BatchNormGradient", {"batch_norm"}),
        ("results", "ScaleSegments", {"clip"}),
    ],
)
def test_a_failed_self_test_hands_both_passes_to_stock(run_afresh, failure, part, operators):
    code = f"""{ONLY_STOCK}
    names = served_by_stock(0)
    assert names == {operators}, names
    reasons = [why for each in mxop.status()["stock"].values() for why in each]
    assert "mxop's kernels did not pass their self-test on this GPU" in reasons
    """
    warnings = run_afresh(code, HOST_FAIL=failure, HOST_FAIL_IN=part).stderr
    assert warnings.count("mxop: on gpu(0), stock MXNet's kernels stay in use") == 1


def test_mxop_gpu_off_keeps_stock_on_gpus_alone(run_afresh, tmp_path):
    code = f"""{ONLY_STOCK}
    assert served_by_stock(0) == every
    check(make_case("l2_normalization", [[300, 400]], "float16"))  # which stock gets wrong
    """
    assert "mxop" not in run_afresh(code, MXOP_GPU=" Off").stderr
    assert not list(tmp_path.iterdir())


def test_by_default_stock_keeps_the_calls_on_which_users_would_not_gain():
    code = f"""{LOADED}
    from operators import served

    def is_ours(name, dtype="float32", shape=(3, 5, 2), **arguments):
        with mx.gpu(0), served() as counts:
            inputs = [mx.nd.array(np.ones(shape), dtype=dtype)]
            if "batch" in name.lower():
                inputs += [mx.nd.array(np.ones(shape[arguments.get("axis", 1)])) for _ in range(4)]
            getattr(mx.nd, name)(*inputs, **arguments)
        return bool(counts[name])

    assert not is_ours("BatchNorm") and not is_ours("BatchNorm", "float16", axis=-2)
    assert list(mxop.status()["stock"]["BatchNorm"].values()) == [2]
    assert is_ours("BatchNorm", axis=-1) and is_ours("BatchNorm", axis=0)
    assert is_ours("BatchNorm", shape=(1, 4)) and is_ours("BatchNorm", shape=(65_536, 1))
    assert is_ours("mxop_batch_norm") and is_ours("L2Normalization")
    for name, arguments in ("softmax", {{}}), ("norm", {{}}), ("moments", {{"axes": 1}}):
        assert is_ours(name, "float16", **arguments) and not is_ours(name, **arguments)
    assert is_ours("log_softmax", "float64") and is_ours("norm", out_dtype="float16")
    """
    run_python(code, MXOP_GPU="")


@pytest.mark.parametrize("failure", ["context", "crash"])
def test_a_faulty_backward_kernel_does_not_harm_a_program_that_predicts(run_afresh, failure):
    code = f"""{LOADED}
    with mx.gpu(0):
        x, gamma, beta = map(mx.nd.array, [[[3, 4]], [1, 1], [0, 0]])
    mx.nd.LayerNorm(x, gamma, beta).wait_to_read()
    np.testing.assert_allclose(mx.nd.L2Normalization(x).asnumpy(), [[0.6, 0.8]], 1e-6)
    assert mxop.status()["ran"] == {{"L2Normalization": 1}}
    """
    for _ in "fresh", "cached":
        result = run_afresh(code, HOST_FAIL=failure, HOST_FAIL_IN="SampleNormGradient")
        assert result.stderr.count("mxop: ") == 1


def test_sync_batch_norm_is_wholly_ours_or_wholly_stocks(run_afresh):
    code = f"""{LOADED}
    with mx.gpu(0):
        x, *parameters = map(mx.nd.array, [[[8], [12]], [1], [0], [0], [1]])
    x.attach_grad()
    with mx.autograd.record():
        y = mx.nd.contrib.SyncBatchNorm(x, *parameters, key="layer")
    y.backward(x)
    names = *mxop.status()["ran"], *mxop.status()["stock"]
    print(*(name for name in names if name != "zeros_like"), sep=", ")
    print(len(mxop.status()["ran"]), bool(log.kernels(log.take())), parameters[2].asscalar())
    """
    names = "_contrib_SyncBatchNorm, _contrib_SyncBatchNorm backward"
    assert run_python(code).stdout.splitlines() == [names, "2 True 1.0"]
    failed = run_afresh(code, HOST_FAIL="results", HOST_FAIL_IN="BatchNormGradient")
    assert failed.stdout.startswith(f"{names}\n0 False")


def test_a_workspace_that_could_not_grow_is_not_used_again():
    run_python(
        f"""{LOADED}
    import os, pytest
    small, large = (mx.nd.array(np.ones((1, size)), mx.gpu(0)) for size in (90_000, 9_000_000))
    y = mx.nd.L2Normalization(small)
    y.wait_to_read()
    os.environ["HOST_FAIL"] = "cudaMalloc"
    with pytest.raises(mx.MXNetError):
        mx.nd.L2Normalization(large, out=large).wait_to_read()
    del os.environ["HOST_FAIL"]
    log.take()
    np.testing.assert_allclose(mx.nd.L2Normalization(small, out=y).asnumpy(), 1 / 300, 1e-6)
    assert "cudaMalloc" in [call.function for call in log.take()]
    """,
        MXNET_GPU_MEM_POOL_TYPE="Unpooled",
    )


def test_cuda_graphs_with_training_and_prediction_in_turn():
    code = f"""{LOADED}
    from support import assert_close

    def bind(case):
        symbol = case.symbol()
        given = lambda names: {{name: case.inputs[name] for name in names}}
        gradients = {{"x": case.dy.copy()}}
        arguments, states = given(symbol.list_arguments()), given(symbol.list_auxiliary_states())
        return symbol.bind(mx.gpu(0), arguments, gradients, {{"x": "write"}}, states)

    with mx.gpu(0):
        for operator in "batch_norm", "layer_norm":
            case = make_case(operator, (4, 5, 6), axis=-1)
            executor, expected = bind(case), case.expected()["dx"]
            for is_train in [True, True, False] * 4:
                executor.forward(is_train=is_train)
                if is_train:
                    executor.backward(case.dy)
                    assert_close(executor.grad_dict["x"], expected, "dx", case.epsilons())
            # By now, only what stays out of the graphs is launched.
            mx.nd.waitall(), log.take()
            executor.forward(is_train=True), mx.nd.waitall()
            assert bool(log.kernels(log.take())) == (operator == "batch_norm"), operator
    """
    run_python(code, MXNET_ENABLE_CUDA_GRAPHS="1", MXNET_GPU_WORKER_NTHREADS="1")


def test_what_stock_keeps_out_of_cuda_graphs_stays_out():
    code = f"""{LOADED}
    x = mx.sym.var("x")
    for symbol, is_captured in (x.swapaxes(0, 1), False), (x.split(2)[0], False), (-x, True):
        executor = symbol.bind(mx.gpu(0), [mx.nd.array(np.ones((2, 2)), mx.gpu(0))])
        for _ in range(4):
            mx.nd.waitall(), log.take()
            executor.forward(), mx.nd.waitall()
        calls = [call.function for call in log.take()]
        assert ("cudaGraphLaunch" in calls) == is_captured, (symbol, calls)
    """
    run_python(code, MXNET_ENABLE_CUDA_GRAPHS="1", MXNET_GPU_WORKER_NTHREADS="1")


def test_l2_normalization_does_not_use_an_input_that_was_overwritten():
    for is_overwritten in False, True:
        x, dy = to_mx([[3, -4]], "float32"), to_mx([[1, 0]], "float32")
        x.attach_grad()
        with mx.autograd.record():
            y = mx.nd.L2Normalization(x)
        if is_overwritten:
            dy.copyto(x)
        calls = calls_of(functools.partial(y.backward, dy))
        assert bool(log.kernels(calls)) != is_overwritten
    assert (
        "its input may have been overwritten" in mxop.status()["stock"]["L2Normalization backward"]
    )


def test_a_program_without_python_holds_its_self_tests(tmp_path):
    mxnet, source = Path(mx.__file__).parent, Path(__file__).with_name("without_python.c")
    options = [
        f"-I{mxnet}/include",
        f"-L{mxnet}",
        "-lmxnet",
        f"-Wl,-rpath,{mxnet},--allow-shlib-undefined",
    ]
    subprocess.run(["gcc", source, *options, "-o", tmp_path / "program"], check=True)
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path), "PATH": ""}
    command = [tmp_path / "program", mxop.library_path()]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.stdout.split() == ["0.6", "0.8"] and "mxop" not in result.stderr
