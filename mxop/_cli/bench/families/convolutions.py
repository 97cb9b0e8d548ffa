"""Convolutions of every kind as single calls on plain data, forward and backward."""

from __future__ import annotations

from typing import Any

from mxop._cli.bench.census import IMAGES, Census, Row


def _row(
    name: str,
    x: Any,
    outputs: int,
    *window: int,
    stride: int = 1,
    dilation: int = 1,
    pad: Any = None,
) -> Row:
    is_turned, rank = "Deconvolution" in name, len(window)
    weight = (*((x[1], outputs) if is_turned else (outputs, x[1])), *window)
    pads = tuple((size - 1) // 2 * dilation if pad is None else pad for size in window)

    def in_mxnet(mx: Any, x: Any, weight: Any) -> Any:
        function = mx.nd.Deconvolution if is_turned else mx.nd.Convolution
        steps = {"stride": (stride,) * rank, "dilate": (dilation,) * rank, "pad": pads}
        return function(x, weight, kernel=window, num_filter=outputs, no_bias=True, **steps)

    def in_torch(torch: Any, x: Any, weight: Any) -> Any:
        function = getattr(torch, f"conv{'_transpose' * is_turned}{rank}d")
        return function(x, weight, stride=stride, padding=pads, dilation=dilation)

    return Row(f"{name}, to {outputs}+", [x, weight], in_mxnet, in_torch)


VOLUMES = (2, 64, 8, 28, 28)
_census = Census(
    "convolutions",
    [
        _row("9x9", (4, 32, 64, 64), 3, 9, 9),
        _row("5x5", (256, 6, 14, 14), 16, 5, 5, pad=0),
        _row("7x7/2", (8, 3, 224, 224), 64, 7, 7, stride=2),
        _row("3x3/2", IMAGES, 128, 3, 3, stride=2),
        _row("1x1", IMAGES, 256, 1, 1),
        _row("3x3 with dilation 24", (2, 2048, 16, 16), 256, 3, 3, dilation=24),
        _row("4x300", (50, 1, 56, 300), 100, 4, 300, pad=0),
        _row("3 with dilation 8", (8, 64, 4000), 64, 3, dilation=8),
        _row("3x3x3", VOLUMES, 64, 3, 3, 3),
        _row("Deconvolution 4x4/2", (16, 128, 16, 16), 64, 4, 4, stride=2),
        _row("Deconvolution 4x4/2", (16, 64, 32, 32), 3, 4, 4, stride=2),
        Row(
            "max pooling 2x2x2+",
            [VOLUMES],
            lambda mx, x: mx.nd.Pooling(x, (2, 2, 2), stride=(2, 2, 2)),
            lambda torch, x: torch.max_pool3d(x, 2),
        ),
    ],
    [
        _row("4x4/2", (4, 128, 64, 64), 256, 4, 4, stride=2),
        _row("4x4/2", (16, 128, 8, 8), 256, 4, 4, stride=2),
        _row("3x3/2", (8, 256, 28, 28), 256, 3, 3, stride=2),
        _row("1x1/2", (8, 256, 28, 28), 512, 1, 1, stride=2),
        _row("1x1", (8, 512, 7, 7), 2048, 1, 1),
        _row("1x1", (4, 24, 75, 75), 144, 1, 1),
        _row("5x5", (8, 48, 35, 35), 64, 5, 5),
        _row("1x7", (8, 128, 17, 17), 192, 1, 7),
        _row("3x3", (4, 3, 128, 128), 32, 3, 3),
        _row("3x3", (2, 64, 100, 100), 1, 3, 3),
        _row("1x3x3", VOLUMES, 144, 1, 3, 3),
        _row("3x1x1", (2, 144, 8, 28, 28), 64, 3, 1, 1),
        _row("3x7x7/2", (1, 3, 16, 112, 112), 64, 3, 7, 7, stride=2),
        _row("9", (4, 256, 1000), 256, 9),
        _row("Deconvolution 4x4/2", (2, 256, 32, 24), 256, 4, 4, stride=2),
        _row("Deconvolution 2x2/2", (2, 128, 50, 50), 64, 2, 2, stride=2),
        _row("Deconvolution 3x3x3/2", (1, 64, 8, 16, 16), 32, 3, 3, 3, stride=2),
    ],
)
CASES, SWEEP = _census.table, _census.sweep
mxnet_step, torch_step = _census.mxnet_step, _census.torch_step
