"""Drop-in replacements for functions of ``mxnet.gluon.utils``."""

import mxnet  # noqa: F401  # first: under `mxop run`, importing it imports mxop._clip

from mxop._clip import clip_global_norm

__all__ = ["clip_global_norm"]
