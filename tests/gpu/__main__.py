"""`python3 tests/gpu` runs check.py, from any folder and with nothing installed but numpy."""

import importlib
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path[0:1] = map(str, [TESTS.parent, TESTS, TESTS / "helpers"])
importlib.import_module("gpu.check").main()
