"""Keeps MXNet's Python working as it did under numpy 1.23 and Python 3.11.

Importing mxop installs this, whatever MXOP_REPLACE says. It imports neither numpy nor MXNet.
"""

from __future__ import annotations

import functools
import re
import struct
import sys
from types import ModuleType
from typing import Any

from mxop._after_import import after_import
from mxop._patches import numpy_names

_SCALAR = re.compile(r"np\.(?:u?int|float)\d+\(([^()]*)\)|np\.(True|False)_")


def install() -> None:
    after_import("numpy", numpy_names.restore)
    after_import("mxnet", _adapt)


def plain_numbers(text: str) -> str:
    """MXNet passes arguments as text, and numpy 2 prints a shape as (np.int64(2), np.int64(3))."""
    if "np." not in text or text[0] not in "([":
        return text
    return _SCALAR.sub(lambda found: found[1] or found[2], text)


def _adapt(mx: ModuleType) -> None:
    import numpy as np

    if not getattr(mx, "__version__", "").startswith("1.9."):
        return
    version = np.lib.NumpyVersion(np.__version__)
    if version >= "1.25.0rc1":
        _take_named_tuples(mx.numpy.multiarray)
    if version >= "2.0.0rc1":
        _pass_plain_numbers(mx.base)
        sys.modules["mxnet.ndarray.ndarray"].__dict__["np"] = mx.numpy.multiarray._np = (
            _wrapping_numpy(np)
        )
        for name in "sum_metric", "global_sum_metric":
            setattr(mx.metric.EvalMetric, name, _Float64Sum(name, np.float64))
    if not hasattr(np.ndarray, "tostring"):
        _pack_with_tobytes(mx.recordio)
    if sys.version_info >= (3, 14):
        _fork_by_default()


def _pass_plain_numbers(base: Any) -> None:
    """All of MXNet's text goes through these two, which its modules have imported by name."""
    one, several = base.c_str, base.c_str_array
    replacements = {
        "c_str": (one, lambda text: one(plain_numbers(text))),
        "c_str_array": (several, lambda texts: several(list(map(plain_numbers, texts)))),
    }
    for path, module in list(sys.modules.items()):
        for name, (stock, ours) in replacements.items():
            if path.startswith("mxnet.") and getattr(module, name, None) is stock:
                setattr(module, name, ours)


def _wrapping_numpy(np: Any) -> ModuleType:
    """A numpy for MXNet alone, in which a Python integer beyond its dtype's range still wraps."""

    def wrapping(convert: Any) -> Any:
        def array(source: Any, dtype: Any = None, **options: Any) -> Any:
            try:
                return convert(source, dtype, **options)
            except OverflowError:
                return convert(np.array(source, np.int64).astype(dtype), **options)

        return array

    own = ModuleType("numpy")
    vars(own).update(vars(np), array=wrapping(np.array), asarray=wrapping(np.asarray))
    return own


def _take_named_tuples(multiarray: Any) -> None:
    """mx.np falls back on numpy for functions such as linalg.qr, which now return those."""
    stock = multiarray._as_mx_np_array

    def _as_mx_np_array(result: Any, ctx: Any = None) -> Any:
        return stock(tuple(result) if isinstance(result, tuple) else result, ctx)

    multiarray._as_mx_np_array = _as_mx_np_array


class _Float64Sum:
    """A metric's sum starts as a Python number. In numpy 2, that takes the dtype of the first value
    that is added to it, and a float16 sum is infinite after 65,504."""

    def __init__(self, name: str, float64: type) -> None:
        self._name, self._float64 = name, float64

    def __set__(self, metric: object, value: object) -> None:
        vars(metric)[self._name] = self._float64(value) if type(value) in (int, float) else value


def _pack_with_tobytes(recordio: Any) -> None:
    import numpy as np

    stock_pack = recordio.pack

    @functools.wraps(stock_pack)
    def pack(header: Any, s: bytes) -> Any:
        _, label, *ids = header
        if isinstance(label, recordio.numbers.Number):
            return stock_pack(header, s)
        labels = np.asarray(label, np.float32)
        return struct.pack(recordio._IR_FORMAT, labels.size, 0, *ids) + labels.tobytes() + s

    @functools.wraps(recordio.pack_img)
    def pack_img(header: Any, img: Any, quality: int = 95, img_fmt: str = ".jpg") -> Any:
        import cv2

        jpeg, png = cv2.IMWRITE_JPEG_QUALITY, cv2.IMWRITE_PNG_COMPRESSION
        option = {".jpg": jpeg, ".jpeg": jpeg, ".png": png}.get(img_fmt.lower())
        is_encoded, data = cv2.imencode(img_fmt, img, [] if option is None else [option, quality])
        assert is_encoded, "failed to encode image"
        return pack(header, data.tobytes())

    recordio.pack, recordio.pack_img = pack, pack_img


def _fork_by_default() -> None:
    """The workers of DataLoaders inherit their data and transforms, which may not pickle."""
    import multiprocessing

    # Not set_start_method, after which the program could not choose another.
    default: Any = multiprocessing.context._default_context
    default._default_context = multiprocessing.get_context("fork")
