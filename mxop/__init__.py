"""Faster, more accurate normalization operators for unchanged Apache MXNet 1.9 models."""

from mxop._library import library_path, load

__all__ = ["library_path", "load"]
