"""Seeded runs of models that others wrote. It knows nothing of mxop, and saves what it computes."""

import sys
from unittest import mock

import quick_import  # noqa: F401

# isort: split
import mxnet as mx
import numpy as np
from mxnet import autograd, gluon


def random(*shape):
    return mx.nd.array(np.random.default_rng(0).normal(size=shape))


def gradients(net):
    return [p.grad() for p in net.collect_params().values() if p.grad_req != "null"]


def _resnet_step():
    net = gluon.model_zoo.vision.resnet18_v1(classes=10, thumbnail=True)
    net.initialize(mx.init.Xavier())
    net.hybridize(static_alloc=True)
    images, labels = random(4, 3, 32, 32), mx.nd.arange(4)
    with autograd.record():
        loss = gluon.loss.SoftmaxCrossEntropyLoss()(net(images), labels)
    loss.backward()
    moving = [p.data() for p in net.collect_params(".*running").values()]
    return [loss, net(images), *moving], gradients(net)


def resnet():
    results, all_gradients = _resnet_step()
    return [*results, *all_gradients[-2:]]


def _smoothed():
    """Rounding can move a value across ReLU's kink, and so change every earlier gradient."""
    activation = mx.sym.Activation
    return mock.patch.object(mx.sym, "Activation", lambda x, **_: activation(x, "softrelu"))


def smooth_resnet():
    with _smoothed():
        return _resnet_step()[1]


def language_model():
    words, length, batch = 50, 12, 8
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Embedding(words, 16), gluon.rnn.LSTM(32, num_layers=2))
    net.add(gluon.nn.Dense(words, flatten=False))
    net.initialize(mx.init.Xavier())
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 2})
    text = mx.nd.arange((length + 1) * batch).reshape(batch, -1).T ** 2 % words
    history = []
    for _ in range(20):
        with autograd.record():
            loss = gluon.loss.SoftmaxCrossEntropyLoss()(net(text[:-1]), text[1:]).mean()
        loss.backward()
        norm = gluon.utils.clip_global_norm(gradients(net), 0.05)
        assert norm > 0.05, "every step should clip"
        trainer.step(1)
        history.append([loss.asscalar(), norm])
    assert history[-1][0] < history[0][0]
    return [mx.nd.array(history), *(p.data() for p in net.collect_params().values())]


def _ssd():
    from gluoncv import model_zoo

    net = model_zoo.get_model("ssd_300_vgg16_atrous_voc", pretrained_base=False)
    net.initialize()
    return net


def _ssd_step():
    net = _ssd()
    net.hybridize()
    with autograd.record():
        classes, boxes, _ = net(random(1, 3, 300, 300))
        loss = (classes**2).mean() + (boxes**2).mean()
    loss.backward()
    return [classes, boxes, net.features.norm4.scale.grad(), net.features.stages[3][4].bias.grad()]


def ssd():
    return _ssd_step()[:-1]


def smooth_ssd():
    with _smoothed():
        return _ssd_step()


def ssd_normalization():
    """MXNet has no float16 convolution on a CPU, so only this layer of the SSD is cast."""
    features = _ssd().features
    x = mx.nd.relu(random(1, 512, 38, 38)) * 50
    in_float32 = features.norm4(x)
    features.norm4.cast("float16")
    return [in_float32, features.norm4(x.astype("float16"))]


if __name__ == "__main__":
    mx.random.seed(0)
    np.random.seed(0)
    np.savez(sys.argv[2], *(array.asnumpy() for array in globals()[sys.argv[1]]()))
