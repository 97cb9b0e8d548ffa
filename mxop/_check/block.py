"""mxop.check(). MXNet is imported only when it is called."""

from __future__ import annotations

import contextlib
import tempfile
from pathlib import Path
from typing import Any, Iterator

from mxop._load import load
from mxop._status import status


@contextlib.contextmanager
def check() -> Iterator[list[Any]]:
    """Do for a ``with`` block what ``mxop run --check`` does for a program. Loads mxop.

    Prints the summary as the block ends, also after an error or Ctrl-C.

    Yields
    ------
    list
        Empty until then. Each item has the ``call``, its ``verdict`` and the ``reason``,
        ``mxop_seconds`` and ``stock_seconds``, and for a fault ``avoided_by`` and ``case``.
    """
    load()
    from mxop._check import review, summary
    from mxop._check.capture import Capture

    findings: list[Any] = []
    before = status()["ran"]
    with tempfile.TemporaryDirectory(prefix="mxop-") as folder:
        capture = Capture(Path(folder))
        try:
            yield findings
        finally:
            capture.end()
            findings += review.review(review.saved_calls(Path(folder)))
            ran = {name: count - before.get(name, 0) for name, count in status()["ran"].items()}
            findings += summary.not_replayed(ran)
            print(summary.describe(findings), end="")
