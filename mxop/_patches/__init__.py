"""Every change that mxop makes to other people's Python. The library calls install as it loads."""

from __future__ import annotations

import os

from mxop._library import is_replaced, use_library


def install(loaded_path: bytes) -> None:
    use_library(os.fsdecode(loaded_path))
    # Not at the top, since these call the library as they are imported.
    from mxop._patches import (
        amp,
        calls,
        clipping,
        functions,
        gluon_blocks,
        graphs,
        indexing,
        layouts,
        non_affine_norms,
        onnx,
        recurrent,
        repairs,
        trainers,
    )

    batch_norms = "BatchNorm", "_contrib_SyncBatchNorm", "_contrib_BatchNormWithReLU"
    # Each patch, and the names in MXOP_REPLACE that call for it. Explicit operators need no name.
    for patch, names in [
        (functions, ()),
        (amp, ()),
        (onnx, ()),
        (calls, ("calls",)),
        (indexing, ("gather_nd",)),
        (repairs, ("repairs",)),
        (gluon_blocks, ("gluon_blocks",)),
        (graphs, ("fusion", *batch_norms)),
        (layouts, ("serving", "repairs")),
        (non_affine_norms, batch_norms),
        (clipping, ("clip_global_norm",)),
        (trainers, ("optimizers",)),
    ]:
        if not names or any(map(is_replaced, names)):
            patch.install()
    if is_replaced("RNN") and is_replaced("serving"):
        recurrent.install()
