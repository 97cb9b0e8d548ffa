"""Seeded runs of small models. They use only stock MXNet, and return numpy arrays to compare."""

import json

import mxnet as mx
import numpy as np
from mxnet.contrib import quantization
from mxnet.gluon import nn
from mxnet.gluon.data.vision import transforms


def images(count=6):
    return mx.nd.array(np.random.default_rng(0).integers(0, 256, (count, 9, 9, 3)), dtype="uint8")


def labels(count=6):
    return mx.nd.arange(count) % 4


def make_net(std=(0.2, 0.3, 0.4)):
    mx.random.seed(0)
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(transforms.ToTensor(), transforms.Normalize((0.4, 0.5, 0.6), std))
        for _ in range(2):
            net.add(nn.Conv2D(16, 3, use_bias=False), nn.BatchNorm(), nn.Activation("tanh"))
        net.add(nn.HybridLambda(lambda F, x: F.L2Normalization(x, mode="channel")))
        net.add(nn.HybridLambda(lambda F, x: x.transpose((0, 2, 3, 1))), nn.BatchNorm(axis=-1))
        net.add(nn.LayerNorm(), nn.InstanceNorm(scale=True), nn.GroupNorm(5), nn.LayerNorm(axis=1))
        net.add(nn.Dense(4))
    net.initialize(mx.init.Xavier())
    net(images())
    return net


def train_gluon(flags, after_each_step=lambda: None):
    net = make_net()
    if flags is not None:
        net.hybridize(**flags)
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.05})
    for count in 6, 4, 6:
        with mx.autograd.record():
            loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()(net(images(count)), labels(count))
        loss.backward()
        trainer.step(count)
        after_each_step()
    parameters = [parameter.data().asnumpy() for parameter in net.collect_params().values()]
    return [net(images()).asnumpy(), *parameters]


def train_module():
    symbol = mx.sym.SoftmaxOutput(make_net()(mx.sym.var("data")), name="softmax")
    batches = mx.io.NDArrayIter(images().astype("float32"), labels(), batch_size=3)
    module = mx.mod.Module(symbol)
    # As in stock, an executor does not declare that it writes the statistics, which fit copies.
    wait = {"batch_end_callback": lambda _: mx.nd.waitall()}
    module.fit(batches, num_epoch=2, initializer=mx.init.Xavier(), **wait)
    parameters = {name: array for part in module.get_params() for name, array in part.items()}
    return [
        module.predict(batches).asnumpy(),
        *(parameters[n].asnumpy() for n in sorted(parameters)),
    ]


def save_checkpoint(prefix):
    mx.model.save_checkpoint(prefix, 3, *_trained_symbol(make_net()))
    return predict_checkpoint(prefix)


def predict_checkpoint(prefix):
    module = mx.mod.Module.load(prefix, 3, label_names=None)
    module.bind([("data", images().shape)], for_training=False)
    return [module.predict(images(count).astype("float32")).asnumpy() for count in (6, 2)]


def train_in_numpy_mode():
    with mx.np_shape(), mx.util.np_array():
        net = nn.HybridSequential()
        net.add(transforms.ToTensor(), transforms.Normalize(0.5, 0.25), nn.BatchNorm(axis=2))
        net.add(nn.LayerNorm())
        net.initialize()
        with mx.autograd.record():
            y = net(images().as_np_ndarray()) ** 3
        y.backward()
        return [array.asnumpy() for array in (y, net[2].gamma.grad(), net[2].running_var.data())]


def train_normalizations(dtype):
    """Parameters are initialized at the first call. MXNet has no float16 convolution on a CPU."""
    net = nn.HybridSequential()
    net.add(nn.BatchNorm(), nn.LayerNorm(axis=2), nn.InstanceNorm(scale=True), nn.GroupNorm(3))
    net.add(nn.HybridLambda("L2Normalization"))
    net.initialize()
    net.cast(dtype)
    net.hybridize(static_alloc=True)
    x = (images().astype(dtype) * 200).copy()
    with mx.autograd.record():
        y = net(x)
    y.backward(images().astype(dtype))
    return [y.asnumpy(), net[2].gamma.grad().asnumpy(), net[3].beta.grad().asnumpy()]


def sparse_inputs():
    x = mx.nd.array([[[1, 2]], [[0, 0]], [[3, 4]]]).tostype("row_sparse")
    x.attach_grad(stype="row_sparse")
    with mx.autograd.record():
        y = mx.nd.L2Normalization(x) + mx.nd.image.normalize(x, 1, 2) * 0.5
    y.backward(mx.nd.array([[[1, 0]], [[0, 0]], [[2, 1]]]))
    return [y.asnumpy(), x.grad.asnumpy(), mx.nd.image.to_tensor(x).asnumpy()]


def _trained_symbol(net):
    for name, parameter in net.collect_params(".*running").items():
        parameter.set_data(mx.nd.arange(parameter.shape[0]) / 32 + name.endswith("var"))
    symbol = net(mx.sym.var("data"))
    parameters = {name: parameter.data() for name, parameter in net.collect_params().items()}
    states = {name: parameters.pop(name) for name in symbol.list_auxiliary_states()}
    return symbol, parameters, states


def _predict(symbol, parameters, states, required_operator):
    assert required_operator in [node["op"] for node in json.loads(symbol.tojson())["nodes"]]
    arguments = {"data": images().astype("float32"), **parameters}
    return [symbol.bind(mx.cpu(), arguments, aux_states=states).forward()[0].asnumpy()]


def predict_fused():
    symbol, parameters, states = _trained_symbol(make_net())
    return _predict(symbol.get_backend_symbol("MKLDNN"), parameters, states, "_sg_mkldnn_conv")


def predict_quantized():
    net = nn.HybridSequential()
    net.add(transforms.ToTensor(), transforms.Normalize(0.5, 0.25), nn.BatchNorm(in_channels=3))
    net.add(nn.HybridLambda("L2Normalization"), nn.BatchNorm(in_channels=3))
    net.initialize()
    quantized = quantization.quantize_model(
        *_trained_symbol(net),
        label_names=None,
        calib_mode="naive",
        calib_data=mx.io.NDArrayIter(images().astype("float32"), batch_size=6),
        quantized_dtype="auto",
        quantize_mode="full",
    )
    return _predict(*quantized, "_contrib_quantized_batch_norm")


def predict_json(text):
    net = mx.gluon.SymbolBlock(mx.sym.load_json(text), mx.sym.var("data"))
    net.initialize()
    return [net(images().astype("float32")).asnumpy()]
