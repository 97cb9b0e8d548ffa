"""SyncBatchNorm on several CPU contexts. Run each function in a process of its own."""

import os

import mxnet as mx
import numpy as np
from mxnet.gluon import nn

import mxop

mxop.load()
X = np.random.default_rng(0).normal(3, 2, (6, 4, 5, 5)).astype("float32")
DY = np.random.default_rng(1).normal(size=(6, 3)).astype("float32")


class Network(nn.HybridBlock):
    """Its branches can run in either order. It needs scratch memory and random numbers."""

    def __init__(self, norm):
        super().__init__(prefix="")
        self.branches = mx.gluon.contrib.nn.HybridConcurrent(axis=1)
        for name in "ab":
            branch = nn.HybridSequential()
            branch.add(nn.Conv2D(16, 3, prefix=name + "_conv_"), norm(name + "_norm_"))
            self.branches.add(branch)
        self.head = nn.HybridSequential()
        self.head.add(
            nn.Activation("relu"), nn.Dropout(1e-9), norm("norm_"), nn.Dense(3, prefix="dense_")
        )

    def hybrid_forward(self, F, x):
        return self.head(self.branches(x))


def build(contexts):
    count = len(contexts)
    sync = mx.gluon.contrib.nn.SyncBatchNorm
    net = Network(
        lambda name: (
            sync(num_devices=count, prefix=name) if count > 1 else nn.BatchNorm(prefix=name)
        )
    )
    net.initialize(ctx=contexts)
    net.infer_shape(mx.nd.array(X))
    rng = np.random.default_rng(2)
    for parameter in net.collect_params().values():
        parameter._finish_deferred_init()
        parameter.set_data(
            mx.nd.array(rng.uniform(0.1, 1, parameter.shape) - 0.5 * (len(parameter.shape) > 1))
        )
    return net


def train_gluon(contexts, cuts, how):
    net = build(contexts)
    net.hybridize(how != "imperative", static_alloc=how == "static", static_shape=how == "static")
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.01})
    for _ in range(3):
        xs, ys = [], []
        for context, part in zip(contexts, np.split(X, cuts)):
            xs.append(mx.nd.array(part).as_in_context(context))  # a copy that cpu(0) has to make
            xs[-1].attach_grad("add")
            with mx.autograd.record():
                ys.append(net(xs[-1]))
        for y, dy in zip(ys, np.split(DY, cuts)):
            y.backward(mx.nd.array(dy, y.context))
        mx.nd.waitall()  # the first step copies the moving statistics without waiting
        trainer.step(len(X))
    results = {name: p.data(contexts[-1]).asnumpy() for name, p in net.collect_params().items()}
    results["y"] = np.concatenate([y.asnumpy() for y in ys])
    results["dx"] = np.concatenate([x.grad.asnumpy() for x in xs])
    results["alone"] = net(mx.nd.array(X, contexts[0])).asnumpy()
    return results


def train_module(contexts):
    net = build(contexts)
    symbol = net(mx.sym.var("data"))
    module = mx.mod.Module(symbol, label_names=None, context=contexts)
    module.bind([("data", X.shape)])
    values = {name: p.data(contexts[0]) for name, p in net.collect_params().items()}
    states = {name: values.pop(name) for name in symbol.list_auxiliary_states()}
    module.set_params(values, states)
    module.init_optimizer(optimizer_params={"learning_rate": 0.01})
    for _ in range(3):
        module.forward(mx.io.DataBatch([mx.nd.array(X)]), is_train=True)
        module.backward([mx.nd.array(DY)])
        module.update()
    mx.nd.waitall()
    return {name: a.asnumpy() for arrays in module.get_params() for name, a in arrays.items()}


def compare_with_one():
    def check(results, expected):
        for name, wanted in expected.items():
            np.testing.assert_allclose(
                results[name], wanted, 0, 2e-5 * max(1, abs(wanted).max()), err_msg=name
            )

    expected = train_gluon([mx.cpu()], [], "imperative")
    for how in "static", "hybrid", "imperative":
        check(train_gluon([mx.cpu(1), mx.cpu(0)], [2], how), expected)
        check(train_gluon([mx.cpu(i) for i in range(3)], [1, 3], how), expected)
    check(train_module([mx.cpu(0), mx.cpu(1)]), train_module([mx.cpu()]))


def print_forward(*parts):
    xs, ys = [mx.nd.array(part, mx.cpu(index)) for index, part in enumerate(parts)], []
    for x in xs:
        rest = [mx.nd.full(x.shape[1], value, x.context) for value in (1, 0, 0, 1)]
        with mx.autograd.record():
            ys.append(mx.nd.contrib.SyncBatchNorm(x, *rest, key="k", ndev=2, eps=1e-12))
    try:
        print([row for y in ys for row in y.asnumpy().tolist()])
    except mx.MXNetError as error:
        print(str(error).strip().splitlines()[-1])


def print_errors():
    for _ in range(20):  # both contexts fail at once, which can corrupt the engine's heap
        print_forward([[1]], [[1, 2]])
    os.environ["MXNET_ENGINE_TYPE"] = "NaiveEngine"
    print_forward([[1]])
    del os.environ["MXNET_ENGINE_TYPE"]
    print_forward([[1]])
    print_forward([[9999]], [[10001]])
