"""Trains a network of stock Gluon blocks on handwritten digits, without mxop and then with it.

The network is then exported, and checked in a process that never loads mxop. The images are UCI's
"Optical Recognition of Handwritten Digits" (Alpaydin and Kaynak), as scikit-learn ships them.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Callable

import gluon_utils
import mxop  # these come first, or MXNet would not start under a new numpy

# isort: split
import mxnet as mx
import numpy as np
from mxnet.gluon import nn
from mxnet.gluon.data.vision import transforms
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

EPOCHS = 8
BATCH_SIZE = 64


def make_network() -> Any:
    net = nn.HybridSequential()
    net.add(transforms.ToTensor(), transforms.Normalize(0.3, 0.38))
    net.add(nn.Conv2D(32, 3, padding=1))
    net.add(nn.HybridLambda(lambda _, x: x.transpose((0, 2, 3, 1))))  # channels last from here on
    net.add(nn.BatchNorm(axis=-1), nn.Activation("relu"))
    net.add(nn.Dense(32, flatten=False), nn.BatchNorm(axis=-1), nn.Activation("relu"))
    net.add(nn.Dense(64), nn.HybridLambda("L2Normalization"), nn.Dense(10))
    net.initialize(mx.init.Xavier())
    net.hybridize(static_alloc=True)
    return net


def train(images: Any, labels: Any, clip_global_norm: Callable[..., object]) -> tuple[Any, float]:
    """Returns the network and the median time of a step."""
    mx.random.seed(0)
    shuffler = np.random.default_rng(0)
    net = make_network()
    parameters = net.collect_params()
    trainer = mx.gluon.Trainer(parameters, "sgd", {"learning_rate": 0.2, "momentum": 0.9})
    cross_entropy = mx.gluon.loss.SoftmaxCrossEntropyLoss()
    step_seconds = []
    for epoch in range(1, EPOCHS + 1):
        order = shuffler.permutation(len(images))[: len(images) // BATCH_SIZE * BATCH_SIZE]
        losses = []
        for batch in order.reshape(-1, BATCH_SIZE):
            x, target = mx.nd.array(images[batch], dtype="uint8"), mx.nd.array(labels[batch])
            start = time.perf_counter()
            with mx.autograd.record():
                loss = cross_entropy(net(x), target).mean()
            loss.backward()
            gradients = [p.grad() for p in parameters.values() if p.grad_req != "null"]
            clip_global_norm(gradients, 0.5, check_isfinite=False)
            trainer.step(1)
            mx.nd.waitall()
            step_seconds.append(time.perf_counter() - start)
            losses.append(loss.asscalar())
        print(f"  epoch {epoch}: loss {np.mean(losses):.4f}", flush=True)
    return net, statistics.median(step_seconds)


def predict_without_mxop(net: Any, images: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        prefix = f"{folder}/digits"
        net.export(prefix)
        np.save(f"{prefix}-images.npy", images)
        script = Path(__file__).with_name("predict.py")
        subprocess.run([sys.executable, str(script), prefix], check=True)
        return np.load(f"{prefix}-scores.npy")


def main() -> None:
    digits = load_digits()
    images = (digits.images * 255 / 16).round().astype(np.uint8)[..., None]
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=0.25, random_state=0, stratify=digits.target
    )

    def run(name: str, clip_global_norm: Callable[..., object]) -> tuple[Any, Any, str]:
        print(f"Training on {len(train_images)} digits with {name}")
        net, seconds = train(train_images, train_labels, clip_global_norm)
        scores = net(mx.nd.array(test_images, dtype="uint8")).asnumpy()
        accuracy = (scores.argmax(axis=1) == test_labels).mean()
        return net, scores, f"{name:14}{accuracy:18.1%}{seconds * 1e3:12.1f} ms"

    *_, stock_row = run("stock MXNet", mx.gluon.utils.clip_global_norm)
    mxop.load()
    net, scores, mxop_row = run("mxop", gluon_utils.clip_global_norm)
    print(f"\n{'':14}{'held-out accuracy':>18}{'step time':>15}\n{stock_row}\n{mxop_row}\n")

    stock_scores = predict_without_mxop(net, test_images)
    same = (stock_scores.argmax(axis=1) == scores.argmax(axis=1)).sum()
    print(
        f"Exported, and run without mxop: {same} of {len(scores)} predictions are the same, "
        f"and scores differ by at most {np.abs(stock_scores - scores).max():.1e}."
    )
    if same != len(scores):
        raise SystemExit("The exported model disagrees.")


if __name__ == "__main__":
    main()
