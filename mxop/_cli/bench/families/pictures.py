"""A DataLoader without workers, on JPEG records with GluonCV's ImageNet transforms."""

from __future__ import annotations

import tempfile
from typing import Any, Callable

import numpy as np

from mxop._opinfo._case import Case

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _cases(count: int, height: int, width: int, size: int) -> list[Case]:
    shape = (count, height, width, 3)
    return [
        Case(
            name,
            shape,
            detail=f"to {size}",
            against_torch=False,
            family="pictures",
            arguments={"size": size},
        )
        for name in ("training transforms", "validation transforms")
    ]


CASES = _cases(64, 375, 500, 224)
SWEEP = [*_cases(64, 375, 500, 128), *_cases(256, 40, 40, 32), *_cases(16, 1201, 1603, 299)]


def records(count: int, height: int, width: int) -> Any:
    """A dataset of smooth pictures with some grain, which compress about as photographs do."""
    import mxnet as mx

    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        file = mx.recordio.MXIndexedRecordIO(f"{folder}/data.idx", f"{folder}/data.rec", "w")
        for key in range(count):
            coarse = mx.nd.array(rng.uniform(0, 255, (height // 16 + 2, width // 16 + 2, 3)))
            picture = mx.image.imresize(coarse, width, height, 2).asnumpy()
            picture = (picture + rng.normal(0, 6, (height, width, 1))).clip(0, 255).astype(np.uint8)
            header = mx.recordio.IRHeader(0, key % 10, key, 0)
            file.write_idx(key, mx.recordio.pack_img(header, picture, quality=90))
        file.close()
        return mx.gluon.data.vision.ImageRecordDataset(f"{folder}/data.rec")


def transform(is_training: bool, size: int) -> Any:
    from mxnet.gluon.data.vision import transforms

    if is_training:
        first = [
            transforms.RandomResizedCrop(size),
            transforms.RandomFlipLeftRight(),
            transforms.RandomColorJitter(brightness=0.4, contrast=0.4, saturation=0.4),
            transforms.RandomLighting(0.1),
        ]
    else:
        first = [transforms.Resize(size * 8 // 7, keep_ratio=True), transforms.CenterCrop(size)]
    return transforms.Compose([*first, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])


def mxnet_step(case: Case) -> Callable[[], object]:
    import mxnet as mx

    change = transform(case.operator.startswith("training"), case.arguments["size"])
    loader = mx.gluon.data.DataLoader(records(*case.shape[:3]).transform_first(change), 16)

    def epoch() -> None:
        for pictures, _ in loader:
            pictures.wait_to_read()

    return epoch
