"""Checks of the GPU kernels that need no MXNet, on a real GPU or on the host back end."""
