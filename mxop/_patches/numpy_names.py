"""Gives numpy back the names that MXNet and programs of its time use, as numpy 1.23 had them.

`mxop run` reads this file by its path, so it imports nothing of mxop.
"""

from __future__ import annotations

import functools
import math
import warnings
from types import ModuleType, SimpleNamespace
from typing import Any, Callable, NoReturn

RECORD = "_restored_by_mxop"  # in numpy, since this file may be read twice


def restore(np: ModuleType) -> None:
    """Adds only what numpy lacks."""
    if np.lib.NumpyVersion(np.__version__) < "1.24.0rc1" or RECORD in vars(np):
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # numpy warns when it is asked for some of them
        missing = {name: value for name, value in _table(np).items() if not hasattr(np, name)}
    vars(np).update(missing, **{RECORD: sorted(missing)})


def restored(np: ModuleType | None) -> list[str]:
    return list(getattr(np, RECORD, []))


def _table(np: Any) -> dict[str, object]:
    def renamed(name: str) -> Callable[..., Any]:
        # Not the function itself, which MXNet would take for a second entry of its dispatch table.
        return lambda *args, **kwargs: getattr(np, name)(*args, **kwargs)

    def in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False) -> Any:
        return np.isin(ar1, ar2, assume_unique, invert).reshape(-1)

    def asfarray(a: Any, dtype: Any = float) -> Any:
        return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else float)

    errors = "AxisError", "ComplexWarning", "RankWarning", "VisibleDeprecationWarning"
    return {
        # Gone in 1.24. numpy 2 has another `bool` and `long`, which stay.
        **{kind.__name__: kind for kind in (bool, int, float, complex, object, str)},
        "long": int,
        "unicode": str,
        # Gone in 2.0 or later.
        "bool8": np.bool_,
        "int0": np.intp,
        "float_": np.float64,
        "complex_": np.complex128,
        "string_": np.bytes_,
        "unicode_": np.str_,
        **dict.fromkeys(["Inf", "Infinity", "infty", "PINF"], math.inf),
        **dict.fromkeys(["NaN", "NAN"], math.nan),
        "NINF": -math.inf,
        "PZERO": 0.0,
        "NZERO": -0.0,
        "alltrue": renamed("all"),
        "sometrue": renamed("any"),
        "product": renamed("prod"),
        "cumproduct": renamed("cumprod"),
        "round_": renamed("round"),
        "row_stack": renamed("vstack"),
        "trapz": renamed("trapezoid"),
        "mat": renamed("asmatrix"),
        "msort": lambda a: np.sort(a, axis=0),
        "in1d": in1d,
        "asfarray": asfarray,
        "math": math,
        "compat": SimpleNamespace(basestring=str, long=int),
        **{name: getattr(getattr(np, "exceptions", np), name, None) for name in errors},
        # MXNet only needs these to exist. They raised an error in 1.23 too.
        **{
            name: functools.partial(_moved, name)
            for name in ("mirr", "npv", "pmt", "ppmt", "pv", "rate")
        },
    }


def _moved(name: str, *_: object, **__: object) -> NoReturn:
    raise RuntimeError(f"numpy no longer has {name}. It is in the package numpy-financial")
