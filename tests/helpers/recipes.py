"""Other people's training recipes: the transform, a few steps and an evaluation.

It does not load mxop, and saves the weights, the statistics and the predictions. The variant
"nudged" changes the last bit of the first weights.
"""

import random
import sys

import quick_import  # noqa: F401

# isort: split
import mxnet as mx
import numpy as np
from mxnet import autograd, gluon

STEPS, BATCH = 3, 4
NUDGED = "nudged" in sys.argv
NUDGES = np.random.default_rng(0)


def nudged(array):
    values = array.asnumpy()
    towards = values * NUDGES.choice(np.float32([0, 2]), values.shape)
    return mx.nd.array(np.nextafter(values, towards)).tostype(array.stype) if NUDGED else array


class History:
    """Make it before the first step, and call `record` after each."""

    def __init__(self, net):
        self.net, self.weights = net, []
        mx.nd.waitall()  # stock reorders weights after a prediction, which races with reading them
        for parameter in net.collect_params(".*weight").values() if NUDGED else ():
            nudged(parameter.data()).copyto(parameter.data())
        self.record()

    def record(self):
        mx.nd.waitall()
        parameters = self.net.collect_params().values()
        self.weights.append(joined(p.data() for p in parameters if p.grad_req != "null"))

    def results(self, predictions):
        # A step is small beside the weights, so the first is also seen by itself.
        results = {"first step": self.weights[1] - self.weights[0], "weights": self.weights[STEPS]}
        if statistics := self.net.collect_params(".*(running|moving)_").values():
            results["statistics"] = joined(each.data() for each in statistics)
        return {**results, "predictions": joined(predictions)}


def joined(arrays):
    return np.hstack([each.asnumpy().ravel() for each in arrays])


def calm(net):
    """An untrained detector magnifies a last-bit change to several percent of its first step.

    That falls a thousandfold if few values are near the kink of a ReLU.
    """
    for beta in net.collect_params(".*beta").values():
        beta.data()[:] = 2
    return net


def detections(net, images):
    net.set_nms(nms_thresh=0)  # which of two boxes survives is not continuous in their scores
    _, scores, boxes = net(images)
    return scores, boxes.clip(0, images.shape[-1]) / images.shape[-1]


def detection_batches(transform):
    rng = np.random.default_rng(0)
    for _ in range(STEPS):
        samples = []
        for _ in range(BATCH):
            image = mx.nd.array(rng.integers(0, 256, (90, 120, 3)), dtype="uint8")
            corner, kind = rng.uniform(0, 40, 2), rng.integers(20)
            samples.append(transform(image, np.array([[*corner, *(corner + 45), kind]])))
        yield [
            gluon.data.dataloader.default_batchify_fn(part).astype("float32")
            for part in zip(*samples)
        ]


def yolo():
    from gluoncv import model_zoo
    from gluoncv.data.transforms.presets.yolo import YOLO3DefaultTrainTransform

    net = model_zoo.get_model("yolo3_mobilenet1.0_voc", pretrained_base=False)
    net.initialize(mx.init.Xavier())
    batches = list(detection_batches(YOLO3DefaultTrainTransform(96, 96, net)))
    net(batches[0][0])
    history = History(calm(net))
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-6, "momentum": 0.9})
    for images, *targets, boxes in batches:
        with autograd.record():
            loss = sum(net(images, boxes, *targets))
        loss.backward()
        trainer.step(BATCH)
        history.record()
    return history.results(detections(net, images))


def ssd():
    from gluoncv import loss, model_zoo
    from gluoncv.data.transforms.presets.ssd import SSDDefaultTrainTransform

    net = model_zoo.get_model("ssd_512_mobilenet1.0_voc", pretrained_base=False)
    # Its extra layers come from a symbol, and have no initializers of their own.
    for names, fill in ("weight", mx.init.Xavier()), ("gamma|var", "ones"), ("beta|mean", "zeros"):
        net.collect_params(f".*({names})$").initialize(fill)
    net.collect_params(".*(bias|anchor)").initialize()
    with autograd.train_mode():
        *_, anchors = net(mx.nd.zeros((1, 3, 128, 128)))
    batches = list(detection_batches(SSDDefaultTrainTransform(128, 128, anchors)))
    history = History(calm(net))
    net.hybridize(static_alloc=True, static_shape=True)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-5, "momentum": 0.9})
    for images, *targets in batches:
        with autograd.record():
            total, *_ = loss.SSDMultiBoxLoss()(*net(images)[:2], *targets)
        autograd.backward(total)
        trainer.step(1)
        history.record()
    return history.results(detections(net, images))


def roi_align_with_padding(roi_align):
    """Stock's is wrong for regions that are padding, so it gets none, and a mask zeroes them."""

    def masked(data, rois, *arguments, **named):
        is_real = (rois.slice_axis(1, 0, 1) >= 0).reshape((-1, 1, 1, 1))
        return mx.sym.broadcast_mul(roi_align(data, rois.relu(), *arguments, **named), is_real)

    return masked


def faster_rcnn():
    from mxop._cli.bench import networks

    if not hasattr(mx.nd, "mxop_norm"):
        mx.sym.contrib.ROIAlign = roi_align_with_padding(mx.sym.contrib.ROIAlign)
    net, batch, task = networks.faster_rcnn(96, 128)
    history = History(net)
    net.hybridize()
    trainer = gluon.Trainer(net.collect_train_params(), "sgd", {"learning_rate": 1e-4})
    for _ in range(STEPS):
        task.forward_backward(batch)
        trainer.step(1)
        history.record()
    net.set_nms(nms_thresh=0)
    _, scores, boxes = net(batch[0])
    # Regions whose scores are within rounding of each other come in either order.
    return history.results([scores.sort(None), boxes.sort(None) / 128])


def deeplab():
    from gluoncv import loss, model_zoo

    net = model_zoo.DeepLabV3(5, pretrained_base=False, height=48, width=48)
    net.initialize(mx.init.Xavier(), force_reinit=True)
    rng = np.random.default_rng(0)
    images = mx.nd.array(rng.normal(size=(BATCH, 3, 48, 48)))
    labels = mx.nd.array(rng.integers(-1, 5, (BATCH, 48, 48)))  # of which -1 is left out
    net(images)
    history = History(calm(net))
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-5})
    for _ in range(STEPS):
        with autograd.record():
            total = loss.MixSoftmaxCrossEntropyLoss(aux=True)(*net(images), labels)
        total.backward()
        trainer.step(BATCH)
        history.record()
    return history.results(net(images))


def wide_and_deep():
    from mxop._cli.bench import networks

    module, batch = networks.wide_and_deep(64, 1000, words=100)
    weights, _ = module.get_params()
    module.set_params({name: nudged(array) for name, array in weights.items()}, {})
    module.init_optimizer(optimizer="adam", optimizer_params={"learning_rate": 0.01, "wd": 0.01})
    history = [joined(module.get_params()[0].values())]
    for _ in range(STEPS):
        module.forward_backward(batch)
        module.update()
        history.append(joined(module.get_params()[0].values()))
    module.forward(batch, is_train=False)
    steps = {"first step": history[1] - history[0], "weights": history[-1]}
    return {**steps, "predictions": joined(module.get_outputs())}


def bert():
    import gluonnlp

    sizes = {"units": 64, "hidden_size": 128, "num_layers": 2, "num_heads": 4, "max_length": 32}
    encoder = gluonnlp.model.BERTEncoder(**sizes, dropout=0.1)
    backbone = gluonnlp.model.BERTModel(
        encoder, 100, 2, 64, 64, use_decoder=False, use_classifier=False
    )
    net = gluonnlp.model.BERTClassifier(backbone, num_classes=3, dropout=0.1)
    net.initialize(mx.init.Normal(0.1))
    rng = np.random.default_rng(0)
    inputs = [mx.nd.array(rng.integers(0, count, (BATCH, 32))) for count in (100, 2)]
    inputs.append(mx.nd.array([32, 20, 9, 31]))
    net(*inputs)
    history = History(net)
    net.hybridize(static_alloc=True)
    parameters = [p for p in net.collect_params().values() if p.grad_req != "null"]
    trainer = gluon.Trainer(parameters, "bertadam", {"learning_rate": 1e-3, "wd": 0.01})
    for _ in range(STEPS):
        with autograd.record():
            loss = gluon.loss.SoftmaxCELoss()(net(*inputs), mx.nd.array([0, 1, 2, 1])).mean()
        loss.backward()
        trainer.allreduce_grads()
        gluonnlp.utils.clip_grad_global_norm(parameters, 1)
        trainer.update(1)
        history.record()
    return history.results([net(*inputs)])


def deepar():
    from gluonts.dataset.common import ListDataset
    from gluonts.mx import DeepAREstimator, Trainer
    from gluonts.mx.trainer.callback import Callback

    class Watch(Callback):
        def on_network_initializing_end(self, training_network):
            self.history = History(training_network)

        def on_train_batch_end(self, training_network):
            self.history.record()
            return True

    series = 5 + np.sin(np.arange(200) / 4) + np.random.default_rng(0).normal(0, 0.2, (8, 200))
    data = ListDataset([{"start": "2020-01-01", "target": each} for each in series], freq="H")
    callback = Watch()
    trainer = Trainer(epochs=1, num_batches_per_epoch=STEPS, callbacks=[callback])
    predictor = DeepAREstimator("H", 12, trainer=trainer, batch_size=BATCH).train(data)
    forecasts = [mx.nd.array(each.quantile(0.5)) for each in predictor.predict(data)]
    return callback.history.results(forecasts)


if __name__ == "__main__":
    recipe, _, path = sys.argv[1:]
    for seed in mx.random.seed, np.random.seed, random.seed:
        seed(0)
    np.savez(path, **globals()[recipe]())
