"""Fine-tunes a new head on a frozen backbone that another task still uses. Knows nothing of mxop.

    MXOP_REPLACE=none mxop run examples/fine_tune.py FOLDER    # also trains a backbone, once
    mxop run examples/fine_tune.py FOLDER

The first task is to read a digit, and the second to tell odd from even in negative images. They are
UCI's "Optical Recognition of Handwritten Digits" (Alpaydin and Kaynak), as scikit-learn ships them.
"""

from __future__ import annotations

import statistics
import sys
import time
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.gluon import nn
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

EPOCHS = 6
BATCH_SIZE = 64


def make_backbone() -> Any:
    net = nn.HybridSequential()
    net.add(nn.Conv2D(32, 3, padding=1))
    net.add(nn.HybridLambda(lambda _, x: x.transpose((0, 2, 3, 1))))  # channels last from here on
    net.add(nn.BatchNorm(axis=-1), nn.Activation("relu"))
    net.add(nn.Dense(32, flatten=False), nn.BatchNorm(axis=-1), nn.Activation("relu"))
    net.initialize(mx.init.Xavier())
    return net


def make_head(classes: int) -> Any:
    head = nn.Dense(classes, in_units=8 * 8 * 32)
    head.initialize(mx.init.Xavier())
    return head


def train(backbone: Any, head: Any, images: Any, labels: Any) -> float:
    """Returns the median time of a step."""
    net = nn.HybridSequential()
    net.add(backbone, head)
    net.hybridize(static_alloc=True)
    trainer = mx.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.002})
    cross_entropy = mx.gluon.loss.SoftmaxCrossEntropyLoss()
    shuffler, step_seconds = np.random.default_rng(0), []
    for _ in range(EPOCHS):
        order = shuffler.permutation(len(images))[: len(images) // BATCH_SIZE * BATCH_SIZE]
        for batch in order.reshape(-1, BATCH_SIZE):
            x, target = mx.nd.array(images[batch]), mx.nd.array(labels[batch])
            start = time.perf_counter()
            with mx.autograd.record():
                loss = cross_entropy(net(x), target)
            loss.backward()
            trainer.step(BATCH_SIZE)
            mx.nd.waitall()
            step_seconds.append(time.perf_counter() - start)
    return statistics.median(step_seconds)


def accuracy(backbone: Any, head: Any, images: Any, labels: Any, train_mode: bool = False) -> float:
    with mx.autograd.pause(train_mode):
        scores = head(backbone(mx.nd.array(images))).asnumpy()
    return float((scores.argmax(axis=1) == labels).mean())


def main(folder: Path) -> None:
    digits = load_digits()
    images, test_images, labels, test_labels = train_test_split(
        digits.images[:, None] / 16, digits.target, random_state=0, stratify=digits.target
    )
    backbone, digit_head = make_backbone(), make_head(10)
    first_task = nn.HybridSequential()
    first_task.add(backbone, digit_head)
    checkpoint = folder / "digits.params"
    if not checkpoint.exists():
        train(backbone, digit_head, images, labels)
        folder.mkdir(parents=True, exist_ok=True)
        first_task.save_parameters(str(checkpoint))
    first_task.load_parameters(str(checkpoint))
    before = accuracy(backbone, digit_head, test_images, test_labels)

    backbone.collect_params().setattr("grad_req", "null")
    mx.random.seed(1)
    parity_head = make_head(2)
    seconds = train(backbone, parity_head, 1 - images, labels % 2)
    after = accuracy(backbone, digit_head, test_images, test_labels)
    # The head has only seen features that were normalized by their own batch.
    parity = accuracy(backbone, parity_head, 1 - test_images, test_labels % 2, train_mode=True)
    print(
        f"first task {before:.1%} before and {after:.1%} after, second task {parity:.1%}, "
        f"{seconds * 1e3:.1f} ms a step"
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    mx.random.seed(0)
    main(Path(sys.argv[1]))
