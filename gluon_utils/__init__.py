"""Drop-in replacements for the clipping functions of Gluon and GluonNLP."""

import mxnet  # noqa: F401  # first: under `mxop run`, importing it imports mxop._clip

from mxop._clip import clip_global_norm, clip_grad_global_norm

__all__ = ["clip_global_norm", "clip_grad_global_norm"]
