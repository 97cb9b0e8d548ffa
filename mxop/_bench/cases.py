"""What is measured."""

from __future__ import annotations

import math
from dataclasses import dataclass

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
ITEM_BYTES = {"uint8": 1, "float16": 2, "float32": 4, "float64": 8}
SAMPLE_NORMS = ("layer_norm", "instance_norm", "group_norm")
TRANSPOSING = ("to_tensor", "to_normalized_tensor", "to_tensor_then_normalize")

# The fewest reads and writes of a full-size array that one training step can take. Inference has 2.
PASSES = dict.fromkeys(["l2", "batch_norm", *SAMPLE_NORMS], 5)
PASSES.update(normalize=4, clip=3, copy=2, model=0)


@dataclass(frozen=True)
class Case:
    operator: str
    shape: tuple[int, ...]  # for clip: the number of arrays and the size of each
    dtype: str = "float32"
    mode: str = "instance"
    axis: int = 1
    groups: int = 32
    model: str = ""
    train: bool = True
    blocked: bool = False  # in MKLDNN's layout, as after a convolution
    against_torch: bool = True
    data: str = ""  # a kind that is slow to get right: see mxnet_steps
    family: str = ""  # the module of `families` that makes its steps; `operator` is then its own
    passes: int = 0  # with a family: the fewest reads and writes of a full-size array

    @property
    def label(self) -> str:
        if self.family:
            dtype = self.dtype * (self.dtype != "float32")
            return " ".join(filter(None, [self.operator, str(self.shape or ""), self.data, dtype]))
        if self.operator == "clip":
            return "clip " + (self.model or "{} arrays of {}".format(*self.shape))
        details = dict.fromkeys(["batch_norm", "layer_norm"], f"axis {self.axis}")
        details.update(l2=self.mode, group_norm=f"{self.groups} groups")
        detail = details.get(self.operator, "")
        dtype = "" if self.dtype == "float32" else self.dtype
        words = [self.model or self.operator, str(self.shape), detail, dtype]
        words += ["blocked"] * self.blocked + [self.data]
        return " ".join(filter(None, [*words, "" if self.train else "inference"]))

    @property
    def sizes(self) -> list[int]:
        """The sizes of the arrays to clip."""
        return resnet50_sizes() if self.model else [self.shape[1]] * self.shape[0]

    @property
    def parameter_length(self) -> int:
        return self.groups if self.operator == "group_norm" else self.shape[self.axis]

    @property
    def least_bytes(self) -> int:
        if self.family:
            return math.prod(self.shape) * ITEM_BYTES[self.dtype] * self.passes
        size = sum(self.sizes) if self.operator == "clip" else math.prod(self.shape)
        if self.operator in TRANSPOSING:
            return size * (ITEM_BYTES[self.dtype] + ITEM_BYTES["float32"])
        passes = PASSES[self.operator]
        return size * ITEM_BYTES[self.dtype] * (passes if self.train else min(passes, 2))

    @property
    def has_output(self) -> bool:
        return not self.family and self.operator not in ("clip", "model")


def resnet50_sizes() -> list[int]:
    """The sizes of its 161 parameters."""

    def convolution(inputs: int, outputs: int, kernel: int) -> list[int]:
        return [inputs * outputs * kernel**2, outputs, outputs]

    sizes, inputs = convolution(3, 64, 7), 64
    for width, blocks in (64, 3), (128, 4), (256, 6), (512, 3):
        sizes += convolution(inputs, 4 * width, 1)
        for _ in range(blocks):
            sizes += convolution(inputs, width, 1) + convolution(width, width, 3)
            sizes += convolution(width, 4 * width, 1)
            inputs = 4 * width
    return [*sizes, inputs * 1000, 1000]


COPY = Case("copy", (50_000_000,), against_torch=False)

TABLE = [
    Case("l2", (512, 100_000), "float16"),
    Case("l2", (512, 100_000)),
    Case("l2", (4096, 512)),
    Case("l2", (32, 512, 38, 38), mode="channel"),
    Case("batch_norm", (32, 64, 56, 56)),
    Case("batch_norm", (32, 56, 56, 64), axis=-1),
    Case("batch_norm", (32, 56, 56, 64), "float16", axis=-1),
    Case("batch_norm", (16, 20, 128, 50), axis=2),
    Case("batch_norm", (4096, 1024)),
    Case("layer_norm", (32, 128, 768), axis=-1),
    Case("layer_norm", (32, 128, 768), "float16", axis=-1),
    Case("instance_norm", (8, 64, 128, 128)),
    Case("group_norm", (16, 256, 28, 28)),
    # MXNet's own overhead is as long as PyTorch's whole step on one image.
    Case("normalize", (3, 224, 224), against_torch=False),
    Case("normalize", (64, 3, 224, 224)),
    Case("clip", (), model="resnet50"),
    Case("clip", (500, 256)),
    Case("model", (8, 3, 112, 112), model="resnet18_v1", against_torch=False),
]

# Other kinds of shape, to show cliffs.
SWEEP = [
    Case("l2", (2, 4), against_torch=False),
    Case("l2", (1, 10_000_019)),
    Case("l2", (1_000_000, 3)),
    Case("l2", (200_000, 17), "float16"),
    Case("l2", (4099, 1001), "float64"),
    Case("l2", (16_384, 512)),
    Case("l2", (163_840, 512)),
    Case("l2", (16, 3, 224, 224), mode="channel"),
    Case("l2", (8, 256, 64, 64), mode="channel"),
    Case("l2", (20_000, 32, 5), mode="channel"),
    Case("l2", (64, 512, 7, 7), mode="spatial"),
    Case("batch_norm", (2, 4), against_torch=False),
    Case("batch_norm", (32, 3, 224, 224)),
    Case("batch_norm", (32, 224, 224, 3), axis=-1),
    Case("batch_norm", (32, 2048, 7, 7)),
    Case("batch_norm", (8, 2048, 7, 7)),
    Case("batch_norm", (64, 256, 14, 14)),
    Case("batch_norm", (32, 128, 28, 28)),
    Case("batch_norm", (32, 50_000)),
    Case("batch_norm", (20_011, 101, 2)),
    *(Case("batch_norm", (32, 64, 56, 56), axis=axis) for axis in range(4)),
    Case("batch_norm", (320, 64, 56, 56)),
    Case("batch_norm", (320, 56, 56, 64), axis=-1),
    Case("batch_norm", (32, 64, 56, 56), "float64"),
    Case("batch_norm", (32, 64, 56, 56), train=False),
    Case("batch_norm", (32, 56, 56, 64), axis=-1, train=False),
    Case("batch_norm", (8, 64, 56, 56), blocked=True, against_torch=False),
    Case("batch_norm", (8, 128, 14, 14), blocked=True, against_torch=False),
    Case("batch_norm", (8, 512, 4, 4), blocked=True, against_torch=False),
    Case("layer_norm", (2, 4), axis=-1, against_torch=False),
    Case("layer_norm", (100_000, 17), axis=-1),
    Case("layer_norm", (2048, 4096), axis=-1),
    Case("layer_norm", (64, 100_000), axis=-1),
    Case("layer_norm", (8, 96, 56, 56)),
    Case("layer_norm", (32, 128, 768), axis=-1, train=False),
    Case("instance_norm", (32, 512, 7, 7)),
    Case("group_norm", (2, 128, 160, 160), groups=1),
    Case("batch_norm", (32, 512, 7, 7), data="denormal gammas", against_torch=False),
    *(
        Case(
            "batch_norm",
            (16, 64, 28, 28),
            train=train,
            blocked=True,
            data=data,
            against_torch=False,
        )
        for data, train in [
            ("dead filters", True),
            ("tiny gradients", True),
            ("huge values", True),
            ("NaN variances", False),
        ]
    ),
    Case("l2", (1024, 768), data="zero rows", against_torch=False),
    Case("l2", (1024, 768), data="tiny gradients", against_torch=False),
    Case("l2", (20_000, 32), data="NaN", against_torch=False),
    Case("l2", (20_000, 32), data="huge values", against_torch=False),
    Case("l2", (20_000, 3, 2), mode="channel"),
    Case("normalize", (3, 2, 2), against_torch=False),
    Case("normalize", (1024, 3, 32, 32), "float16"),
    Case("to_tensor", (224, 224, 3), "uint8", train=False, against_torch=False),
    Case("to_tensor", (64, 224, 224, 3), "uint8", train=False),
    Case("to_tensor_then_normalize", (224, 224, 3), "uint8", train=False, against_torch=False),
    Case("to_normalized_tensor", (224, 224, 3), "uint8", train=False, against_torch=False),
    Case("to_tensor_then_normalize", (64, 224, 224, 3), "uint8", train=False),
    Case("to_normalized_tensor", (64, 224, 224, 3), "uint8", train=False),
    Case("clip", (1, 4), against_torch=False),
    Case("clip", (5000, 256)),
    Case("clip", (1, 30_000_000)),
    Case("model", (8, 3, 112, 112), model="resnet18_v1", train=False, against_torch=False),
    Case("model", (1, 3, 224, 224), model="mobilenetv2_1.0", train=False, against_torch=False),
    Case("model", (8, 3, 112, 112), model="mobilenetv2_1.0", against_torch=False),
    Case("model", (32, 128, 256), model="sequence_mlp", train=False, against_torch=False),
    Case("model", (32, 128, 256), model="sequence_mlp", against_torch=False),
    Case("model", (4096, 256), model="embedding_mlp", against_torch=False),
]
