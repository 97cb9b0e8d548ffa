"""One record for each operator that mxop replaces or adds. `_record.Record` explains its fields.

The generic tests, the GPU checks, `mxop doctor` and `mxop bench` all run from the records. Each
module of a family lists its own in RECORDS. They import MXNet and PyTorch only inside functions,
since no process is sure to have either.
"""

from __future__ import annotations

import importlib
from pathlib import Path

from mxop._opinfo._case import Case
from mxop._opinfo._record import Record

RECORDS: dict[str, Record] = {
    record.name: record
    for path in sorted(Path(__file__).parent.glob("*/[!_]*.py"), key=lambda path: path.name)
    for record in importlib.import_module(f"{__name__}.{path.parent.name}.{path.stem}").RECORDS
}


def rows_of(family: str) -> tuple[list[Case], list[Case]]:
    """The records' rows in that table of the benchmark, and in its sweep."""
    records = [record for record in RECORDS.values() if record.family == family]
    table = [case for record in records for case in record.table()]
    return table, [case for record in records for case in record.sweep()]
