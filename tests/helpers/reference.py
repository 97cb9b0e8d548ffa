"""Each operator's formula by its record's name: plain numpy, in float64 or wider."""

from mxop._opinfo import RECORDS

globals().update({name: record.formula for name, record in RECORDS.items()})
