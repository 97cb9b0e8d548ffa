"""The benchmark behind `python -m mxop bench`."""
