"""The operators that lie between a model's matrix products."""

from mxop._opinfo import rows_of

CASES, SWEEP = rows_of(family="elementwise")
