"""A graph that only predicts runs as fused layers, and always on the current weights."""

import ctypes
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest

import mxop
from mxop._library import instruction_set
from mxop._opinfo.convolution.convolution import convolve as passes

from operators import served
from support import blocked, run_python

EPS = 1e-3
# Each is written once, for mx.sym and for numpy. `s` is the input, as a shortcut.
ENDINGS = {
    "nothing": (lambda y, s: y, lambda y, s, _: y),
    "relu": (lambda y, s: mx.sym.Activation(y, "relu"), lambda y, s, _: np.maximum(y, 0)),
    "relu6": (lambda y, s: y.clip(0, 6), lambda y, s, _: y.clip(0, 6)),
    "leaky": (
        lambda y, s: mx.sym.LeakyReLU(y, slope=0.1),
        lambda y, s, _: np.where(y > 0, y, 0.1 * y),
    ),
    "prelu": (
        lambda y, s: mx.sym.LeakyReLU(y, mx.sym.var("slopes"), act_type="prelu"),
        lambda y, s, slopes: np.where(y > 0, y, slopes * y),
    ),
    "residual and one slope": (
        lambda y, s: mx.sym.LeakyReLU(y + s, mx.sym.var("slopes", shape=(1,)), act_type="prelu"),
        lambda y, s, slopes: np.where(y + s > 0, y + s, slopes * (y + s)),
    ),
    "hard-swish": (
        lambda y, s: y * (y + 3).clip(0, 6) / 6,
        lambda y, s, _: y * (y + 3).clip(0, 6) / 6,
    ),
    "a sum that is read again after relu": (
        lambda y, s: mx.sym.relu(y) - y,
        lambda y, s, _: np.maximum(y, 0) - y,
    ),
    "dropout and sigmoid": (
        lambda y, s: mx.sym.sigmoid(mx.sym.identity(mx.sym.Dropout(y))),
        lambda y, s, _: 1 / (1 + np.exp(-y)),
    ),
    "residual": (
        lambda y, s: mx.sym.Activation(y + s, "relu"),
        lambda y, s, _: np.maximum(y + s, 0),
    ),
    "late residual": (lambda y, s: s + mx.sym.tanh(y), lambda y, s, _: s + np.tanh(y)),
}
DOUBLING = {"kernel": (4, 4), "stride": (2, 2), "pad": (1, 1), "adj": ()}
# The input's shape, and the arguments of a convolution.
LAYERS = {
    "winograd": ((2, 32, 23, 27), {"kernel": (3, 3), "pad": (1, 1), "num_filter": 32}),
    "pointwise": ((2, 24, 7, 9), {"kernel": (1, 1), "num_filter": 24}),
    "depthwise": (
        (1, 16, 9, 11),
        {"kernel": (3, 3), "pad": (1, 1), "num_filter": 16, "num_group": 16},
    ),
    "grouped": ((2, 12, 6, 5), {"kernel": (3, 3), "pad": (1, 1), "num_filter": 12, "num_group": 2}),
    "odd": ((3, 5, 8, 7), {"kernel": (5, 3), "pad": (2, 2), "dilate": (1, 2), "num_filter": 5}),
    "first": (
        (1, 3, 21, 20),
        {"kernel": (7, 7), "pad": (3, 3), "stride": (2, 2), "num_filter": 16},
    ),
    "one axis": ((2, 8, 19), {"kernel": (3,), "pad": (1,), "num_filter": 8}),
    "dense": ((5, 20), None),
    "one row": ((1, 70), None),
    "few units": ((2000, 3), None),
    "many points": ((1500, 40), None),
    "three rows": ((3, 530), None),
    "one pixel": ((2, 48, 1, 1), {"kernel": (1, 1), "num_filter": 48}),
    # These are cut into several tasks, with their sums in several parts.
    "deep": ((1, 592, 9, 13), {"kernel": (1, 1), "num_filter": 592}),
    "many rows": ((3, 144, 30, 31), {"kernel": (1, 1), "num_filter": 144}),
    "few rows": ((2, 130, 11), {"kernel": (5,), "pad": (2,), "num_filter": 130, "num_group": 2}),
    "some rows": ((11, 300), None),
    "long filters": ((3, 16001, 1, 1), {"kernel": (1, 1), "num_filter": 21}),
    # In these the lanes are pixels, whose last vector is not full.
    "few channels": ((2, 3, 50, 61), {"kernel": (1, 1), "num_filter": 3}),
    "deep planes": ((2, 21, 23, 19), {"kernel": (3, 5), "pad": (1, 2), "num_filter": 21}),
    "narrow planes": (
        (1, 6, 70, 5),
        {"kernel": (5, 3), "pad": (4, 1), "dilate": (2, 1), "num_filter": 6, "num_group": 2},
    ),
    "long": ((1, 102, 150), {"kernel": (3,), "pad": (1,), "num_filter": 102}),
    "strided planes": ((2, 1, 45, 58), {"kernel": (1, 2), "stride": (2, 3), "num_filter": 3}),
    "small and plain": ((9, 45, 3, 5), {"kernel": (5, 5), "pad": (2, 2), "num_filter": 45}),
    "atrous": (
        (1, 64, 13, 13),
        {"kernel": (3, 3), "pad": (6, 6), "dilate": (6, 6), "num_filter": 64},
    ),
    "volume": ((1, 64, 4, 16, 15), {"kernel": (3, 3, 3), "pad": (1, 1, 1), "num_filter": 64}),
    "thin volume": ((1, 3, 4, 20, 23), {"kernel": (3, 5, 5), "pad": (1, 2, 2), "num_filter": 3}),
    "words": ((4, 1, 30, 50), {"kernel": (3, 50), "num_filter": 40}),
    # With `adj`, it is a deconvolution.
    "transposed": ((2, 20, 9, 8), {"kernel": (3, 3), "pad": (1, 1), "num_filter": 20, "adj": ()}),
    "doubling": ((2, 64, 20, 24), {**DOUBLING, "num_filter": 64}),
    "doubling to RGB": ((2, 32, 20, 21), {**DOUBLING, "num_filter": 3}),
    "doubling each channel": ((2, 16, 9, 8), {**DOUBLING, "num_filter": 16, "num_group": 16}),
    "deep winograd": ((1, 168, 19, 23), {"kernel": (3, 3), "pad": (1, 1), "num_filter": 168}),
}
# Stock's kernel runs these, and the fused layer their other steps.
STOCKS_LAYERS = {
    "mostly padding": ((1, 256, 1, 1), {"kernel": (7, 7), "pad": (3, 3), "num_filter": 256}),
    "groups": (
        (3, 128, 1, 2),
        {"kernel": (5, 5), "pad": (2, 2), "num_filter": 128, "num_group": 2},
    ),
    "one voxel": (
        (1, 256, 1, 1, 1),
        {"kernel": (3, 3, 3), "pad": (7, 7, 7), "dilate": (7, 7, 7), "num_filter": 256},
    ),
    "two units": ((20000, 2), None),
}
WITH_WEIGHTS = ["winograd", "pointwise", "depthwise", "dense", "few rows", "long"]
WITH_WEIGHTS += ["mostly padding", "one voxel", "groups", "volume", "transposed"]


class Model:
    """A layer, BatchNorm and an ending, with random parameters."""

    def __init__(self, layer="winograd", ending="residual"):
        self.shape, self.arguments = {**LAYERS, **STOCKS_LAYERS}[layer]
        self.layout = blocked if layer in ("deep", "many rows") else lambda x: x
        self.rng = np.random.default_rng(0)
        build, self.ending = ENDINGS[ending]
        x = mx.sym.var("data")
        if self.arguments and "adj" in self.arguments:
            y = mx.sym.Deconvolution(x, name="layer", no_bias=False, **self.arguments)
        elif self.arguments:
            y = mx.sym.Convolution(x, name="layer", **self.arguments)
        else:
            y = mx.sym.FullyConnected(x, name="layer", num_hidden=self.shape[1])
        self.symbol = build(mx.sym.BatchNorm(y, name="bn", fix_gamma=False, eps=EPS), x)
        self.draw()

    def draw(self):
        weights, _, states = self.symbol.infer_shape(data=self.shape)
        names = self.symbol.list_arguments() + self.symbol.list_auxiliary_states()
        self.values = {
            name: mx.nd.array(self.rng.uniform(0.5 if "var" in name else -1, 1, shape))
            for name, shape in zip(names, weights + states)
            if name != "data"
        }
        self.values["layer_weight"] /= np.sqrt(self.values["layer_weight"][0].size)

    def split(self):
        states = {name: self.values[name] for name in self.symbol.list_auxiliary_states()}
        return {name: a for name, a in self.values.items() if name not in states}, states

    def request(self, shape=None):
        return self.rng.normal(0, 2, shape or self.shape).astype("float32")

    def expected(self, x):
        values = {name: array.asnumpy().astype(float) for name, array in self.values.items()}
        x, weight, bias = x.astype(float), values["layer_weight"], values["layer_bias"]
        y = convolve(x, weight, **self.arguments) if self.arguments else x @ weight.T
        names = "bn_moving_mean", "bn_moving_var", "bn_gamma", "bn_beta", "slopes"
        mean, var, gamma, beta, slopes, bias = (
            np.reshape(each, (-1,) + (1,) * (x.ndim - 2))
            for each in [*(values.get(name, 0) for name in names), bias]
        )
        return self.ending((y + bias - mean) / np.sqrt(var + EPS) * gamma + beta, x, slopes)

    def check(self, predict, shape=None):
        x = self.request(shape)
        with served() as counts:
            y = predict(x)
        assert counts["fused layer"] == 1, counts
        np.testing.assert_allclose(y, self.expected(x), 2e-5, 2e-5)


def convolve(x, weight, num_filter, adj=None, **own):
    ones = (1,) * (x.ndim - 2)
    pads, strides, dilations = (
        own.get("pad", [0] * 3),
        own.get("stride", ones),
        own.get("dilate", ones),
    )
    sides = [
        (n, (k - 1) * d + 1 - 2 * p, s)
        for n, k, d, p, s in zip(x.shape[2:], own["kernel"], dilations, pads, strides)
    ]
    image = [(n - reach) // s + 1 if adj is None else (n - 1) * s + reach for n, reach, s in sides]
    y = np.zeros((len(x), num_filter, *image))
    return passes(x, weight, y, **own)[0] if adj is None else passes(y, weight, x, **own)[1]


# ---- Each way of serving returns a function that predicts, and one that takes new parameters.


def as_block(model):
    block = mx.gluon.SymbolBlock(model.symbol, mx.sym.var("data"))
    for name, parameter in block.collect_params().items():
        parameter.shape = model.values[name].shape
        parameter.initialize(mx.init.Zero())
        parameter.set_data(model.values[name])
    return block


def through_block(prepare):
    def serve(model):
        block = as_block(model)
        prepare(block, mx.nd.zeros(model.shape))

        def load():
            for name, parameter in block.collect_params().items():
                parameter.set_data(model.values[name])

        return lambda x: block(model.layout(mx.nd.array(x))).asnumpy(), load

    return serve


def as_module(model, **arguments):
    module = mx.mod.Module(model.symbol, label_names=None)
    module.bind([("data", model.shape)], **arguments)
    module.set_params(*model.split())
    return module


def predicting(module):
    def predict(x):
        module.forward(mx.io.DataBatch([mx.nd.array(x)]), is_train=False)
        return module.get_outputs()[0].asnumpy()

    return predict


def through_module(model):
    module = as_module(model, for_training=False)
    return predicting(module), lambda: module.set_params(*model.split())


def through_validation_module(model):
    training = as_module(model)
    training.init_optimizer()
    module = as_module(model, for_training=False, shared_module=training)
    return predicting(module), lambda: training.set_params(*model.split())


def through_executor(prepare):
    def serve(model):
        executor = prepare(model.symbol).simple_bind(mx.cpu(), "null", data=model.shape)

        def load():
            for name, array in {**executor.arg_dict, **executor.aux_dict}.items():
                if name != "data":
                    array[:] = model.values[name]

        load()
        return lambda x: executor.forward(data=x)[0].asnumpy(), load

    return serve


WAYS = {
    "hybridize": through_block(lambda block, _: block.hybridize()),
    "static": through_block(lambda block, _: block.hybridize(static_alloc=True, static_shape=True)),
    "optimize_for": through_block(lambda block, x: block.optimize_for(x, backend="MKLDNN")),
    "module": through_module,
    "validation module": through_validation_module,
    "executor": through_executor(lambda symbol: symbol),
    "backend symbol": through_executor(lambda symbol: symbol.get_backend_symbol("MKLDNN")),
}
pytestmark = pytest.mark.skipif(instruction_set() == "baseline", reason="fused layers need AVX2")


@pytest.mark.kernels
@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("layer", [*LAYERS, *STOCKS_LAYERS])
def test_each_layer_and_ending(layer, ending):
    reshaping = "first", "strided planes", "doubling", "words", "long filters"
    if layer.startswith(reshaping) and "residual" in ending:
        pytest.skip("its output has another shape")
    model = Model(layer, ending)
    model.check(WAYS["hybridize"](model)[0])
    x, block = model.layout(mx.nd.array(model.request())), as_block(model)
    block.hybridize()
    before = mxop.status()["stock"]
    with served() as counts:
        block(x)
    assert set(counts) == {"fused layer"}
    assert (mxop.status()["stock"] != before) == (layer in STOCKS_LAYERS)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("layer", WITH_WEIGHTS)
def test_new_parameters_are_used_at_once(layer, way):
    model = Model(layer)
    predict, load = WAYS[way](model)
    for _ in range(3):
        model.check(predict)
        model.draw()
        load()


@pytest.mark.parametrize("layer", WITH_WEIGHTS)
def test_a_weight_changed_behind_mxnets_back_is_used_at_once(layer):
    model = Model(layer)
    weight = model.values["layer_weight"].asnumpy()
    model.values["layer_weight"] = mx.nd.from_numpy(weight, zero_copy=True)
    weight.flags.writeable = True
    weights, states = model.split()
    weights["data"] = mx.nd.zeros(model.shape)
    executor = model.symbol.bind(mx.cpu(), weights, grad_req="null", aux_states=states)
    for index in 0, 7, -1:
        weight.flat[index] += 1
        model.check(lambda x: executor.forward(data=x)[0].asnumpy())


@pytest.mark.parametrize("predictions_before", [0, 2])
def test_a_weight_that_is_exported_stays_plain_and_current(predictions_before):
    model = Model("mostly padding")
    weights, states = model.split()
    executor = model.symbol.bind(
        mx.cpu(), {**weights, "data": mx.nd.zeros(model.shape)}, grad_req="null", aux_states=states
    )
    for _ in range(predictions_before):
        executor.forward()
    shared = mx.nd.from_dlpack(weights["layer_weight"].to_dlpack_for_write())
    for index in range(3):
        shared[index, 5, 1, 1] = 3  # which does not go through the weight's own variable
        model.values["layer_weight"] = shared.copy()
        shared.wait_to_read()
        model.check(lambda x: executor.forward(data=x)[0].asnumpy())


def pull(weight, values):
    store = mx.kv.create("local")
    store.init(0, mx.nd.array(values))
    store.pull([0], [[weight]])


WRITES = {
    "copyto": lambda weight, values: mx.nd.array(values).copyto(weight),
    "from numpy": lambda weight, values: weight.__setitem__(slice(None), values),
    "pull": pull,
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("sides", [1, 2, 3])
def test_a_weight_that_stock_has_reordered_can_be_written(sides, write):
    shape, window = (512, 64, *[3] * sides), {"kernel": (3,) * sides, "pad": (1,) * sides}
    weight, x = mx.nd.zeros(shape), mx.nd.ones((1, 64, *[1] * sides))
    mx.nd.Convolution(x, weight, no_bias=True, num_filter=512, **window).wait_to_read()
    mx.nd.waitall()
    with pytest.raises(mx.MXNetError, match="IsMKLDNNData"):
        weight.to_dlpack_for_read()
    values = np.random.default_rng(0).random(shape, "float32")
    WRITES[write](weight, values)
    np.testing.assert_array_equal(weight.asnumpy(), values)


def test_the_thread_count_changes_no_bit():
    code = """
        import hashlib
        import mxop; mxop.load()
        from graph.test_serving import LAYERS, WAYS, Model
        for layer in LAYERS:
            model = Model(layer, "relu")
            print(hashlib.sha1(WAYS["hybridize"](model)[0](model.request())).hexdigest())
        assert mxop.status()["ran"]["fused layer"] == len(LAYERS)
    """
    assert len({run_python(code, OMP_NUM_THREADS=count).stdout for count in "138"}) == 1


@pytest.mark.parametrize("way", ["hybridize", "static", "optimize_for", "module"])
def test_other_shapes(way):
    model = Model()
    predict, _ = WAYS[way](model)
    for shape in (1, 32, 4, 4), (3, 32, 20, 9), (1, 32, 1, 1), model.shape:
        model.check(predict, shape)


def test_a_new_thread_draws_stocks_numbers_and_seeds_nothing_else(tmp_path):
    code = """
        import json, threading, mxop
        from graph.test_serving import WAYS, Model
        mxop.load()
        model = Model()
        predict = WAYS["hybridize"](model)[0]
        predict(model.request())
        dropout = mx.sym.Dropout(mx.sym.var("x"), mode="always")
        jobs = [
            lambda: print(mx.nd.random.uniform(shape=3).asnumpy()),
            lambda: print(dropout.eval(x=mx.nd.ones(9))[0].asnumpy()),
            lambda: (mx.random.seed(5), print(mx.nd.random.normal(shape=3).asnumpy())),
            *[lambda: (mx.nd.ones(3).sum().wait_to_read(), predict(model.request()))] * 20,
        ]
        mx.profiler.set_config(profile_all=True, filename=sys.argv[1])
        mx.profiler.set_state("run")
        for job in jobs:
            thread = threading.Thread(target=job)
            thread.start(), thread.join()
        mx.nd.waitall(), mx.profiler.dump()
        events = json.load(open(sys.argv[1]))["traceEvents"]
        seedings = [each for each in events if each["name"] == "ResourceParallelRandomSetSeed"]
        print(len({each["ts"] for each in seedings if each["ph"] == "B"}))
    """
    (*of_stock, seedings_in_stock), (*ours, seedings) = (
        run_python(code, tmp_path / each, MXOP_REPLACE=each).stdout.splitlines()
        for each in ("none", "all")
    )
    assert ours == of_stock and len(ours) == 3
    assert int(seedings) == 3 and int(seedings_in_stock) >= 23


def test_the_c_predict_api(tmp_path):
    model = Model()
    mx.model.save_checkpoint(str(tmp_path / "model"), 0, model.symbol, *model.split())
    stored, call, library = (
        (tmp_path / "model-0000.params").read_bytes(),
        mx.base.check_call,
        mx.base._LIB,
    )
    predictor, numbers = ctypes.c_void_p(), lambda *values: (ctypes.c_uint * len(values))(*values)
    symbol, inputs = model.symbol.tojson().encode(), mx.base.c_str_array(["data"])
    described = 1, inputs, numbers(0, 4), numbers(*model.shape), ctypes.byref(predictor)
    call(library.MXPredCreate(symbol, stored, len(stored), 1, 0, *described))

    def predict(x):
        y = np.empty_like(x)
        call(library.MXPredSetInput(predictor, b"data", x.ctypes, x.size))
        call(library.MXPredForward(predictor))
        call(library.MXPredGetOutput(predictor, 0, y.ctypes, y.size))
        return y

    model.check(predict)
    call(library.MXPredFree(predictor))


def test_a_served_block_still_trains():
    model = Model()
    fused, plain = as_block(model), as_block(model)
    fused.hybridize(static_alloc=True)
    x = mx.nd.array(model.request())
    for train_mode in False, True:
        model.check(lambda x: fused(mx.nd.array(x)).asnumpy())
        for block in fused, plain:
            with mx.autograd.record(train_mode):
                y = block(x)
            y.backward(train_mode=train_mode)
            mx.gluon.Trainer(block.collect_params(), "sgd").step(y.size)
        for name, parameter in plain.collect_params().items():
            trained = fused.collect_params()[name].data()
            np.testing.assert_allclose(trained.asnumpy(), parameter.data().asnumpy(), atol=1e-6)
            assert train_mode <= ((trained != model.values[name]).sum() > 0 or name == "layer_bias")
            model.values[name] = trained.copy()
    model.check(lambda x: fused(mx.nd.array(x)).asnumpy())


def test_an_executor_without_gradients_can_run_in_train_mode():
    model = Model("dense", "nothing")
    weights, states = model.split()
    executor = model.symbol.bind(
        mx.cpu(), {**weights, "data": mx.nd.zeros(model.shape)}, aux_states=states
    )
    model.check(lambda x: executor.forward(data=x)[0].asnumpy())
    (y,) = executor.forward(is_train=True)  # with the batch's statistics
    np.testing.assert_allclose(y.asnumpy().mean(0), weights["bn_beta"].asnumpy(), atol=1e-6)


def test_nan_and_infinity_stay_in_their_windows():
    model = Model(ending="leaky")
    x = model.request()
    x[0, 3, 5, 5], x[1, 0, 0, 0], x[1, 7, 9, 9] = np.nan, np.inf, 1e20
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(WAYS["hybridize"](model)[0](x), model.expected(x), 2e-4, 2e-5)


def test_threads_and_forks_give_the_same_answers():
    model = Model()
    servers, x = [WAYS["module"](model)[0] for _ in range(4)], model.request()
    expected = servers[0](x)
    model.check(servers[0])
    with ThreadPoolExecutor(4) as pool:
        for answers in pool.map(lambda predict: [predict(x) for _ in range(20)], servers):
            assert all((answer == expected).all() for answer in answers)
    worker = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(servers[0](x), expected)
    )
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0


def test_memory_is_flat_over_requests_of_changing_sizes():
    """Counts the bytes that malloc has handed out, as test_long_jobs.py does."""
    code = """
        import mxop; mxop.load()
        from graph.test_serving import WAYS, Model
        from support import allocated_bytes
        predict, _ = WAYS["static"](Model())

        def bytes_after(sizes):
            for size in sizes:
                predict(np.ones((1 + size % 2, 32, 8 + size // 2 % 40, 8 + size // 80), "float32"))
            mx.nd.waitall()
            mx.cpu().empty_cache()  # which blocks are idle depends on the order of the sizes
            return allocated_bytes()

        before = bytes_after([*range(400), *range(3199, 3100, -1)])
        growth = bytes_after([*range(400, 3200), *range(3199, 3100, -1)]) - before
        assert growth < 64_000, growth
        assert "Convolution" not in mxop.status()["stock"]  # whose cache grows with each shape
    """
    run_python(code, GLIBC_TUNABLES="glibc.malloc.tcache_count=0", _MXOP_ALGORITHM="9")


def test_dot_products_on_every_kind_of_window():
    """Whether this kernel would be chosen depends on the processor, so it is asked for."""
    code = """
        import mxop; mxop.load()
        from graph.test_serving import LAYERS, Model, through_module
        for shape, window in [
            ((2, 32, 3, 4), {"kernel": (3, 3), "pad": (1, 1)}),
            ((1, 45, 6, 9), {"kernel": (3, 2), "pad": (0, 1), "stride": (1, 2)}),
            ((1, 64, 5, 4), {"kernel": (3, 3), "pad": (2, 1), "dilate": (2, 1), "num_group": 2}),
            ((2, 70, 11), {"kernel": (5,), "pad": (2,)}),
        ]:
            LAYERS["small map"] = shape, {**window, "num_filter": 42}
            model = Model("small map", "relu")
            model.check(through_module(model)[0])
    """
    run_python(code, _MXOP_ALGORITHM="2")


QUANTIZE = """
    from mxnet.contrib import quantization
    from graph.test_serving import Model, predicting
    model = Model(ending="relu")
    data = mx.io.NDArrayIter(model.request(), batch_size=2)
    symbol, *parameters = quantization.quantize_model_mkldnn(
        model.symbol, *model.split(), label_names=None, calib_mode="naive", calib_data=data,
        quantized_dtype="int8",
    )
    assert '"quantized": "true"' in symbol.tojson()
    mx.model.save_checkpoint(sys.argv[1], 0, symbol, *parameters)
"""
RUN_QUANTIZED = """
    module = mx.mod.Module.load(sys.argv[1], 0, label_names=None)
    module.bind([("data", (2, 32, 13, 18))], for_training=False)
    module.forward(mx.io.DataBatch([mx.nd.arange(2 * 32 * 13 * 18).sin().reshape(2, 32, 13, 18)]))
    print(module.get_outputs()[0].asnumpy().tolist())
"""


def test_a_quantized_model_keeps_stocks_results(tmp_path):
    prefix, load = tmp_path / "model", "    import mxop; mxop.load()"
    run_python(load + QUANTIZE, prefix)
    handed_back = "    assert mxop.status()['stock']['fused layer'] == {'it is quantized': 1}"
    ours = run_python(load + RUN_QUANTIZED + handed_back, prefix)
    assert ours.stdout == run_python(RUN_QUANTIZED, prefix).stdout


def test_can_be_left_out():
    code = """
        import mxop; mxop.load()
        from graph.test_serving import WAYS, Model
        model = Model()
        for way in "hybridize", "module":
            WAYS[way](model)[0](model.request())
        assert "fused layer" not in mxop.status()["ran"]
    """
    run_python(code, MXOP_REPLACE="-serving")
