"""Drop-in replacements for functions of ``mxnet.gluon.utils``."""

from gluon_utils._clip import clip_global_norm

__all__ = ["clip_global_norm"]
