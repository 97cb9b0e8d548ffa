"""Drop-in replacements for the clipping functions of Gluon and GluonNLP."""

import mxop  # noqa: F401  # first: MXNet does not start without it under a new numpy

# isort: split
import mxnet  # noqa: F401  # next: under `mxop run`, importing it imports mxop._clip

from mxop._clip import clip_global_norm, clip_grad_global_norm

__all__ = ["clip_global_norm", "clip_grad_global_norm"]
