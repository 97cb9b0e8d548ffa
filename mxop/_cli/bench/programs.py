"""Programs as their authors' recipes write them, with random weights and data."""

from __future__ import annotations

import functools
from typing import Any, Callable, NamedTuple

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon

from mxop._cli.bench.families.pictures import records, transform
from mxop._cli.bench.networks import dcgan, face_resnet, faster_rcnn, wide_and_deep
from mxop._cli.bench.server import picture_server

Step = Callable[[], object]

# A rate at which the few examples are not learnt, or the gradients would fade to denormals.
RATE = 1e-6


class Program(NamedTuple):
    train: Step
    predict: Step


def program_for(name: str, shape: tuple[int, ...]) -> Program:
    mx.random.seed(0)
    np.random.seed(0)
    if name in ("deepar", "mq_cnn", "ts_transformer"):
        return _forecaster(name, *shape)
    own = {"yolo3": _yolo, "fast_scnn": _fast_scnn, "arcface": _arcface, "bert": _bert}
    own.update(jpeg_epoch=_jpeg_epoch, http_server=_http_server, translator=_translator)
    own.update(standard_rnn=_standard_rnn, gru=_gru, wide_and_deep=_wide_and_deep)
    own.update(
        faster_rcnn=_faster_rcnn, deeplab=_deeplab, pose=_pose, r2plus1d=_r2plus1d, dcgan=_dcgan
    )
    return own.get(name, functools.partial(_classifier, name))(shape)


def _labels(classes: int, *shape: int) -> Any:
    return mx.nd.array(np.random.randint(0, classes, shape))


def _training(net: Any, loss: Step, optimizer: str = "sgd", clip: Any = None) -> Step:
    settings = {"momentum": 0.9, "wd": 1e-4} if optimizer == "sgd" else {}
    trainer = gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": RATE, **settings})
    parameters = [p for p in net.collect_params().values() if p.grad_req != "null"]

    def step() -> None:
        with autograd.record():
            losses = loss()
        autograd.backward(losses)
        if clip:
            clip(parameters)
        trainer.step(1)

    return step


def _hybridized(net: Any) -> Any:
    net.initialize(mx.init.Xavier(), force_reinit=True)  # Fast-SCNN has initialized itself
    net.hybridize()
    return net


# ---- Vision


def _classifier(name: str, shape: tuple[int, ...]) -> Program:
    from gluoncv import model_zoo

    net, loss = _hybridized(model_zoo.get_model(name)), gluon.loss.SoftmaxCELoss()
    images, labels = mx.nd.random.normal(shape=shape), _labels(1000, shape[0])
    return Program(_training(net, lambda: loss(net(images), labels)), lambda: net(images))


def _jpeg_epoch(shape: tuple[int, ...], side: int = 128) -> Program:
    """An epoch over JPEG records, with a DataLoader that has no workers."""
    net = _hybridized(gluon.model_zoo.vision.get_model("mobilenet0.25"))
    dataset, loss = records(*shape[:3]), gluon.loss.SoftmaxCELoss()
    batch: list[Any] = []
    training, validation = (
        gluon.data.DataLoader(dataset.transform_first(transform(is_training, side)), 8)
        for is_training in (True, False)
    )
    step = _training(net, lambda: loss(net(batch[0]), batch[1]))

    def train() -> None:
        for batch[:] in training:
            step()

    return Program(train, lambda: [net(images).asnumpy() for images, _ in validation])


def _http_server(shape: tuple[int, ...]) -> Program:
    """It does not train: its two steps are requests from four clients at once, and from one."""
    ask = picture_server(*shape[1:3])
    return Program(lambda: ask(shape[0], clients=4), lambda: ask(shape[0], clients=1))


def _yolo(shape: tuple[int, ...]) -> Program:
    from gluoncv import model_zoo
    from gluoncv.data.transforms.presets.yolo import YOLO3DefaultTrainTransform

    net = model_zoo.get_model("yolo3_mobilenet1.0_voc", pretrained_base=False)
    net.initialize(mx.init.Xavier())
    transform = YOLO3DefaultTrainTransform(*shape[2:], net)
    image, box = _labels(256, 300, 400, 3).astype("uint8"), np.array([[50.0, 60, 250, 280, 3]])
    samples = [transform(image, box) for _ in range(shape[0])]
    images, *targets, boxes = map(gluon.data.dataloader.default_batchify_fn, zip(*samples))
    boxes = boxes.astype("float32")
    net.hybridize()
    return Program(_training(net, lambda: sum(net(images, boxes, *targets))), lambda: net(images))


def _fast_scnn(shape: tuple[int, ...]) -> Program:
    from gluoncv.loss import MixSoftmaxCrossEntropyLoss
    from gluoncv.model_zoo.fastscnn import FastSCNN

    net = _hybridized(FastSCNN(19, aux=True, height=shape[2], width=shape[3]))
    loss = MixSoftmaxCrossEntropyLoss(aux=True)
    images, labels = mx.nd.random.normal(shape=shape), _labels(19, shape[0], *shape[2:])
    return Program(_training(net, lambda: loss(*net(images), labels)), lambda: net(images))


def _deeplab(shape: tuple[int, ...]) -> Program:
    from gluoncv.loss import MixSoftmaxCrossEntropyLoss
    from gluoncv.model_zoo import DeepLabV3

    net = _hybridized(DeepLabV3(21, pretrained_base=False, height=shape[2], width=shape[3]))
    loss = MixSoftmaxCrossEntropyLoss(aux=True)
    images, labels = mx.nd.random.normal(shape=shape), _labels(21, shape[0], *shape[2:])
    return Program(_training(net, lambda: loss(*net(images), labels)), lambda: net(images))


def _faster_rcnn(shape: tuple[int, ...]) -> Program:
    net, batch, task = faster_rcnn(*shape[2:])
    net.hybridize()
    trainer = gluon.Trainer(
        net.collect_train_params(), "sgd", {"learning_rate": RATE, "momentum": 0.9}
    )
    return Program(lambda: (task.forward_backward(batch), trainer.step(1)), lambda: net(batch[0]))


def _pose(shape: tuple[int, ...]) -> Program:
    from gluoncv import model_zoo

    net = _hybridized(model_zoo.get_model("simple_pose_resnet18_v1b", pretrained_base=False))
    images, loss = mx.nd.random.normal(shape=shape), gluon.loss.L2Loss()
    heat_maps = mx.nd.random.uniform(shape=(shape[0], 17, shape[2] // 4, shape[3] // 4))
    return Program(
        _training(net, lambda: loss(net(images), heat_maps), "adam"), lambda: net(images)
    )


def _r2plus1d(shape: tuple[int, ...]) -> Program:
    """Stock cannot run its backward pass, so training is only the recorded forward pass."""
    from gluoncv import model_zoo

    net = _hybridized(model_zoo.get_model("r2plus1d_resnet18_kinetics400"))
    clips = mx.nd.random.normal(shape=shape)

    def train() -> None:
        with autograd.record():
            net(clips)

    return Program(train, lambda: net(clips))


def _dcgan(shape: tuple[int, ...]) -> Program:
    """It is imperative, and predicts with the generator."""
    generator, critic = dcgan(32)
    real, noise = (mx.nd.random.normal(shape=each) for each in (shape, (shape[0], 100, 1, 1)))
    loss, ones, fakes = gluon.loss.SigmoidBCELoss(), mx.nd.ones(shape[:1]), []

    def of_critic() -> Any:
        fakes.append(generator(noise))
        return loss(critic(real), ones) + loss(critic(fakes[0].detach()), 1 - ones)

    steps = [_training(critic, of_critic, "adam")]
    steps.append(_training(generator, lambda: loss(critic(fakes.pop()), ones), "adam"))
    return Program(lambda: [step() for step in steps], lambda: generator(noise))


def _arcface(shape: tuple[int, ...], classes: int = 20_000) -> Program:
    """A Module. It predicts the embedding of one image."""
    embedding, label = face_resnet(), mx.sym.var("softmax_label")
    centres = mx.sym.L2Normalization(mx.sym.var("centres_weight", shape=(classes, 512)))
    cosines = mx.sym.FullyConnected(
        mx.sym.L2Normalization(embedding), centres, num_hidden=classes, no_bias=True
    )
    own = mx.sym.pick(cosines, label, keepdims=True)
    margin = mx.sym.broadcast_mul(label.one_hot(classes), (own.arccos() + 0.5).cos() - own)
    module = mx.mod.Module(mx.sym.SoftmaxOutput(64 * (cosines + margin), label))
    module.bind([("data", shape)], [("softmax_label", shape[:1])])
    module.init_params(mx.init.Xavier())
    module.init_optimizer(optimizer_params={"learning_rate": RATE, "momentum": 0.9, "wd": 5e-4})
    batch = mx.io.DataBatch([mx.nd.random.normal(shape=shape)], [_labels(classes, shape[0])])

    server = mx.mod.Module(embedding, label_names=None)
    server.bind([("data", (1, *shape[1:]))], for_training=False)
    server.set_params(*module.get_params(), allow_extra=True)
    return Program(
        lambda: (module.forward_backward(batch), module.update()),
        lambda: server.forward(mx.io.DataBatch([batch.data[0][:1]])),
    )


# ---- Language


def _bert(shape: tuple[int, ...], words: int = 30_522) -> Program:
    import gluonnlp as nlp

    sizes = {"units": 256, "hidden_size": 1024, "num_layers": 4, "num_heads": 4}
    encoder = nlp.model.BERTEncoder(**sizes, max_length=512, dropout=0.1)
    bert = nlp.model.BERTModel(encoder, words, 2, 256, 256, use_decoder=False, use_classifier=False)
    net = _hybridized(nlp.model.BERTClassifier(bert, dropout=0.1))
    inputs = _labels(words, *shape), _labels(2, *shape), mx.nd.full(shape[0], shape[1])
    loss, labels = gluon.loss.SoftmaxCELoss(), _labels(2, shape[0])
    clip = functools.partial(nlp.utils.clip_grad_global_norm, max_norm=1)
    train = _training(net, lambda: loss(net(*inputs), labels), "bertadam", clip)
    return Program(train, lambda: net(*inputs))


def _translator(shape: tuple[int, ...], words: int = 8000) -> Program:
    """It predicts four sentences by beam search."""
    import gluonnlp as nlp
    from gluonnlp.model.transformer import get_transformer_encoder_decoder

    sizes = {"num_layers": 2, "units": 256, "hidden_size": 1024, "num_heads": 4}
    encoder, decoder, one_step = get_transformer_encoder_decoder(**sizes, dropout=0.1)
    vocabulary = nlp.Vocab(nlp.data.count_tokens(map(str, range(words - 4))))
    net = _hybridized(
        nlp.model.translation.NMTModel(
            vocabulary, vocabulary, encoder, decoder, one_step, embed_size=256
        )
    )
    source, target, labels = (_labels(words, *shape) for _ in range(3))
    lengths, loss = mx.nd.full(shape[0], shape[1]), nlp.loss.MaskedSoftmaxCELoss()

    def decode(tokens: Any, states: Any) -> Any:
        scores, states, _ = net.decode_step(tokens, states)
        return scores.log_softmax(), states

    sampler = nlp.model.BeamSearchSampler(4, decode, eos_id=3, max_length=shape[1])

    def translate() -> Any:
        memory, _ = net.encode(source[:4], valid_length=lengths[:4])
        return sampler(mx.nd.full(4, 2), decoder.init_state_from_encoder(memory, lengths[:4]))

    def of_batch() -> Any:
        return loss(net(source, target, lengths, lengths)[0], labels, lengths)

    return Program(_training(net, of_batch, "adam"), translate)


def _standard_rnn(shape: tuple[int, ...], words: int = 10_000) -> Program:
    import gluonnlp as nlp

    net = _hybridized(nlp.model.train.StandardRNN("lstm", words, 200, 200, 2, dropout=0.2))
    tokens, labels = _labels(words, *shape), _labels(words, *shape)
    state, loss = net.begin_state(shape[1], func=mx.nd.zeros), gluon.loss.SoftmaxCELoss()

    def clip(parameters: list[Any]) -> None:
        gluon.utils.clip_global_norm([each.grad() for each in parameters], 0.25)

    train = _training(net, lambda: loss(net(tokens, state)[0], labels), clip=clip)
    return Program(train, lambda: net(tokens, state))


def _gru(shape: tuple[int, ...], letters: int = 28) -> Program:
    """The character model of the textbook Dive into Deep Learning: imperative, in numpy mode."""
    mx.npx.set_np()
    net = gluon.nn.Sequential()
    net.add(gluon.rnn.GRU(256), gluon.nn.Dense(letters, flatten=False))
    net.initialize()
    tokens, labels = (_labels(letters, *shape).as_np_ndarray() for _ in range(2))
    loss = gluon.loss.SoftmaxCELoss()

    def predict() -> Any:
        return net(mx.npx.one_hot(tokens.T, letters))

    def clip(parameters: list[Any]) -> None:
        norm = float(sum((each.grad() ** 2).sum() for each in parameters)) ** 0.5
        for each in parameters if norm > 1 else ():
            each.grad()[:] *= 1 / norm

    return Program(_training(net, lambda: loss(predict(), labels.T).mean(), clip=clip), predict)


# ---- Recommendation


def _wide_and_deep(shape: tuple[int, ...]) -> Program:
    module, batch = wide_and_deep(shape[0], shape[1], words=50_000)
    module.init_optimizer(optimizer="adam", optimizer_params={"learning_rate": RATE})
    return Program(
        lambda: (module.forward_backward(batch), module.update()),
        lambda: module.forward(batch, is_train=False),
    )


# ---- Time series


def _forecaster(name: str, batch_size: int, steps: int) -> Program:
    import gluonts.mx as ts
    from gluonts.dataset.common import ListDataset

    estimator_class, count = {
        "deepar": (ts.DeepAREstimator, 8),
        "mq_cnn": (ts.MQCNNEstimator, 32),
        "ts_transformer": (ts.TransformerEstimator, 2),
    }[name]
    series = np.random.normal(5 + np.sin(np.arange(1000) / 4), 0.2, (count, 1000))
    data = ListDataset([{"start": "2020-01-01", "target": each} for each in series], freq="H")
    estimator = estimator_class(freq="H", prediction_length=steps, batch_size=batch_size)
    transformation = estimator.create_transformation()
    loader = estimator.create_training_data_loader(transformation.apply(data))
    inputs = next(iter(loader)).values()
    net = _hybridized(estimator.create_training_network())

    def loss() -> Any:
        output = net(*inputs)
        return output[0] if isinstance(output, (list, tuple)) else output

    loss()  # which gives the parameters their shapes
    predictor = estimator.create_predictor(transformation, net)

    def predict() -> Any:
        net.hybridize(False)  # as GluonTS's trainer leaves the blocks that the two share
        return list(predictor.predict(data))

    return Program(_training(net, loss, "adam"), predict)
