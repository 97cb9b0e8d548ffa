"""One record for each operator that mxop replaces or adds. `_record.Record` explains its fields.

The generic tests, the GPU checks, `mxop doctor` and `mxop bench` all run from the records. Each
module here lists its own in RECORDS. They import MXNet and PyTorch only inside functions, since no
process is sure to have either.
"""

from __future__ import annotations

import importlib
import pkgutil

from mxop._cli.bench.cases import Case
from mxop._opinfo._record import Record

RECORDS: dict[str, Record] = {
    record.name: record
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("_")
    for record in importlib.import_module(f"{__name__}.{module.name}").RECORDS
}


def rows_of(family: str) -> tuple[list[Case], list[Case]]:
    """The records' rows in that table of the benchmark, and in its sweep."""
    records = [record for record in RECORDS.values() if record.family == family]
    table = [case for record in records for case in record.table()]
    return table, [case for record in records for case in record.sweep()]
