"""Prints a C++ file that holds the headers which NVRTC needs to compile the GPU kernels."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = [ROOT, ROOT / "src", ROOT / "src_cuda/device/std"]
INCLUDE = re.compile(r'^#include ["<](.+)[">]', re.MULTILINE)


def collect(name: str, texts: dict[str, str]) -> None:
    if name in texts:
        return
    paths = [folder / name for folder in FOLDERS if (folder / name).is_file()]
    if not paths:
        raise SystemExit(f"Device code includes {name}, which src_cuda/device/std lacks")
    texts[name] = paths[0].read_text(encoding="utf-8")
    for included in INCLUDE.findall(texts[name]):
        collect(included, texts)


def digest(texts: dict[str, str]) -> str:
    """Changes whenever a compiled kernel, or the outcome of its self-test, might."""
    patterns = "src_cuda/*/*.[ch]*", "src/dispatch/gpu*"
    launchers = sorted(path for pattern in patterns for path in ROOT.glob(pattern))
    sources = [*texts.values(), *(path.read_text(encoding="utf-8") for path in launchers)]
    return hashlib.sha256("\0".join(sources).encode()).hexdigest()


def main() -> None:
    texts: dict[str, str] = {}
    collect("src_cuda/device/all.h", texts)
    print('#include "src_cuda/runtime/compiler.h"\nnamespace mxop::cuda {')
    print(f"const int kDeviceHeaders = {len(texts)};")
    print(f'const char kSourceDigest[] = "{digest(texts)}";')
    for array, values in ("Names", texts.keys()), ("Texts", texts.values()):
        literals = ",\n".join(f'R"embedded({value})embedded"' for value in values)
        print(f"const char* const kDeviceHeader{array}[] = {{\n{literals}}};")
    print("}")


if __name__ == "__main__":
    main()
