"""softmax, log_softmax, norm and moments."""

from mxop._opinfo import rows_of

CASES, SWEEP = rows_of(family="reductions")
