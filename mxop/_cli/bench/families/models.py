"""Whole training steps: the forward pass, the loss, the backward pass, clipping and the update."""

from __future__ import annotations

from typing import Any, Callable

from mxop._opinfo._case import Case


def _case(name: str, *shape: int) -> Case:
    return Case(name, shape, against_torch=False, family="models")


CASES = [
    _case("resnet18_v1", 16, 3, 128, 128),
    _case("mobilenetv2_0.5", 16, 3, 128, 128),
    _case("transformer", 8, 128),
    _case("lstm", 35, 20),
    _case("style", 4, 3, 128, 128),
    _case("segmenter", 4, 3, 192, 192),
    _case("face", 16, 3, 56, 56),
]
SWEEP = [
    _case(name, 8, 3, 224, 224)
    for name in ("resnet50_v2", "densenet121", "mobilenet1.0", "squeezenet1.1", "vgg11_bn")
]


def mxnet_step(case: Case) -> Callable[[], object]:
    import mxnet as mx

    from mxop._cli.bench.networks import task_for

    mx.random.seed(0)
    task = task_for(case.operator, case.shape)
    task.net.initialize(mx.init.Xavier())
    for block in task.net, task.loss:
        block.hybridize(static_alloc=True, static_shape=True)
    parameters = task.net.collect_params()
    settings: dict[str, Any] = {"momentum": 0.9} if task.optimizer == "sgd" else {}
    # A rate at which the few examples are not learnt, or the gradients would fade to denormals.
    trainer = mx.gluon.Trainer(parameters, task.optimizer, {"learning_rate": 1e-6, **settings})

    def step() -> None:
        with mx.autograd.record():
            loss = task.loss(task.net(task.data), task.target)
        loss.backward()
        if task.clips:
            gradients = [p.grad() for p in parameters.values() if p.grad_req != "null"]
            mx.gluon.utils.clip_global_norm(gradients, 0.25)
        trainer.step(case.shape[0])

    return step
