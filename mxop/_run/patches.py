"""What `mxop run` does to a program once it has imported MXNet."""

from __future__ import annotations

import mxnet as mx

from mxop._library import is_replaced, load


def install() -> None:
    load()
    from mxop._clip import clip_global_norm

    if is_replaced("clip_global_norm"):
        mx.gluon.utils.clip_global_norm = clip_global_norm
