"""How often ResNet-50's top class under MXOP_PRECISION=bfloat16 is that of float32.

    pip install huggingface_hub safetensors
    python scripts/compare_precision.py PHOTOGRAPH...

It classifies random crops, with timm's trained weights resnet50.a1_in1k (Wightman and others).
"""

from __future__ import annotations

import multiprocessing
import os
import sys
from typing import Any

import numpy as np

CROPS, BATCH = 400, 8
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def trained_network() -> Any:
    import mxnet as mx
    from gluoncv import model_zoo
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    net = model_zoo.get_model("resnet50_v1b")
    net.initialize()
    for name, parameter in net._collect_params_with_prefix().items():
        parameter.set_data(
            mx.nd.array(weights[name.replace("gamma", "weight").replace("beta", "bias")])
        )
    net.hybridize()
    return net


def scores_in(precision: str, paths: list[str]) -> Any:
    os.environ["MXOP_PRECISION"] = precision
    import mxop  # first, under a new numpy

    # isort: split
    import mxnet as mx

    mxop.load()
    net, pictures = trained_network(), list(map(mx.image.imread, paths))
    rng = np.random.default_rng(0)

    def crop(picture: Any) -> Any:
        side = int(min(picture.shape[:2]) * rng.uniform(0.4, 1))
        top, left = (int(rng.integers(length - side + 1)) for length in picture.shape[:2])
        part = mx.image.fixed_crop(picture, left, top, side, side, (224, 224))
        return mx.nd.image.normalize(mx.nd.image.to_tensor(part), MEAN, STD)

    crops = [crop(pictures[k % len(pictures)]) for k in range(CROPS)]
    batches = (mx.nd.stack(*crops[k : k + BATCH]) for k in range(0, CROPS, BATCH))
    return np.concatenate([net(batch).asnumpy() for batch in batches])


def main(paths: list[str]) -> None:
    if not paths:
        raise SystemExit(__doc__)
    # The setting is read once, so each gets a process.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        exact, rounded = (pool.apply(scores_in, (each, paths)) for each in ("float32", "bfloat16"))
    change = np.linalg.norm(rounded - exact) / np.linalg.norm(exact)
    classes = exact.argmax(1)
    agrees = classes == rounded.argmax(1)
    print(
        f"The top class agrees on {agrees.sum()} of {CROPS} crops. Scores change by {change:.2%}."
    )
    second, first = np.sort(exact)[~agrees, -2:].T
    gap = (first - second).max(initial=0)
    print(f"On the others, float32's best two are at most {gap:.2f} apart.")
    print("commonest class, crops that differ, photograph")
    for k, path in enumerate(paths):
        own = slice(k, None, len(paths))
        print(f"{np.bincount(classes[own]).argmax():5} {(~agrees[own]).sum():5} {path}")


if __name__ == "__main__":
    main(sys.argv[1:])
