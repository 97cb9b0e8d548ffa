"""Exported models, served through a SymbolBlock from numpy to numpy."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import re
import tempfile
import warnings
from typing import Any, Callable, Iterator

from mxop._opinfo._case import Case

Step = Callable[[], Any]
IMAGE = (3, 224, 224)


def _case(name: str, *shape: int) -> Case:
    return Case(name, shape, against_torch=False, family="serving")


CASES = [
    _case("resnet18_v1", 1, *IMAGE),
    _case("resnet50_v1", 1, *IMAGE),
    _case("resnet50_v1", 8, *IMAGE),
    _case("mobilenetv2_1.0", 1, *IMAGE),
    _case("squeezenet1.1", 1, *IMAGE),
    _case("face", 1, 3, 112, 112),
    _case("encoder", 1, 128, 384),
]
SWEEP = [
    *(_case(name, 1, *IMAGE) for name in ("vgg11", "densenet121", "resnet34_v2", "mobilenet1.0")),
    _case("inceptionv3", 1, 3, 299, 299),
]


@contextlib.contextmanager
def _exported(case: Case) -> Iterator[tuple[str, str, Any]]:
    """The symbol's file, the parameters' file, and a request."""
    import mxnet as mx

    from mxop._cli.bench.networks import served_network

    mx.random.seed(0)
    net, x = served_network(case.operator), mx.nd.random.normal(shape=case.shape)
    kinds = {
        ".*weight": mx.init.MSRAPrelu("in"),
        ".*(gamma|var)": mx.init.One(),
        "": mx.init.Zero(),
    }
    for name, parameter in net.collect_params().items():
        parameter.initialize(next(kinds[kind] for kind in kinds if re.match(kind, name)))
    net.hybridize()
    net(x)
    with tempfile.TemporaryDirectory() as folder:
        net.export(f"{folder}/net")
        yield f"{folder}/net-symbol.json", f"{folder}/net-0000.params", x.asnumpy()


def imported(case: Case, optimizes: bool = False) -> tuple[Any, Any]:
    """The model, and a request."""
    import mxnet as mx

    with _exported(case) as (symbol, parameters, request), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # MXNet warns that it cannot tell the dtype of the data
        net = mx.gluon.SymbolBlock.imports(symbol, ["data"], parameters)
    flags = {"static_alloc": True, "static_shape": True}
    if optimizes:
        net.optimize_for(mx.nd.array(request), backend="MKLDNN", **flags)
    else:
        net.hybridize(**flags)
    gc.collect()  # the network that was exported
    mx.nd.waitall()
    return net, request


def serve(case: Case, optimizes: bool) -> Step:
    import mxnet as mx

    net, request = imported(case, optimizes)
    return lambda: net(mx.nd.array(request)).asnumpy()


def _onnx_runtime(path: str, threads: int) -> Callable[[Any], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return functools.partial(onnxruntime.InferenceSession(path, options).run, None)


def openvino_model(path: str, threads: int, precision: str = "f32") -> Any:
    import openvino

    # By default it rounds to bfloat16 where the processor has that.
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}
    settings["INFERENCE_NUM_THREADS"] = str(threads)
    return openvino.Core().compile_model(path, "CPU", settings).create_infer_request().infer


def onnx_step(load: Callable[[str, int], Callable[[Any], Any]], case: Case) -> Step | None:
    """None if the peer is not installed, or the model cannot be exported or then does not run."""
    import mxnet as mx

    with _exported(case) as (symbol, parameters, request):
        try:
            path = mx.onnx.export_model(
                symbol, parameters, [case.shape], "float32", f"{symbol}.onnx"
            )
            predict = load(path, int(os.environ["OMP_NUM_THREADS"]))
            predict({"data": request})
        except Exception:
            return None
    return lambda: predict({"data": request})


def mxnet_step(case: Case) -> Step:
    return serve(case, optimizes=False)


PEERS = {
    "optimize_for": lambda case: serve(case, optimizes=True),
    "ONNX Runtime": functools.partial(onnx_step, _onnx_runtime),
    "OpenVINO": functools.partial(onnx_step, openvino_model),
}
