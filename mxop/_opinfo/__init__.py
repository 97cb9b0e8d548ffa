"""One module for each explicit operator, named after it, whose RECORD is a `_record.Record`.

They import MXNet, PyTorch and numpy only inside functions, as no process is sure to have them all.
"""

from __future__ import annotations

import importlib
import pkgutil

from mxop._cli.bench.cases import Case
from mxop._opinfo._record import Record

RECORDS: dict[str, Record] = {
    module.name: importlib.import_module(f"{__name__}.{module.name}").RECORD
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("_")
}


def rows_of(family: str) -> tuple[list[Case], list[Case]]:
    """The records' rows in that table of the benchmark, and in its sweep."""
    records = [record for record in RECORDS.values() if record.family == family]
    table = [case for record in records for case in record.table()]
    return table, [case for record in records for case in record.sweep()]
