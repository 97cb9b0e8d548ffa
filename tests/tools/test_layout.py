"""The listing shows the design: small folders, shared families, and no two that need each other."""

import re
from collections import Counter

from project_copies import ROOT

SOURCES = [
    path
    for folder in ("src", "src_cuda", "mxop", "tests")
    for path in (ROOT / folder).rglob("*")
    if path.suffix in (".h", ".cc", ".py", ".pyx")
]


def test_no_folder_has_over_30_files():
    (folder, count), *_ = Counter(path.parent for path in SOURCES).most_common()
    assert count <= 30, folder


def test_no_two_folders_include_each_other():
    links = {
        (path.parent, (ROOT / ("" if name.startswith("src_cuda") else "src") / name).parent)
        for path in SOURCES
        for name in re.findall(r'^#include "(.+/.+)"', path.read_text(), re.MULTILINE)
    }
    assert len(links) > 50
    assert not [(a, b) for a, b in links if a != b and (b, a) in links]


def test_the_records_know_nothing_of_the_commands():
    records = [path for path in SOURCES if "_opinfo" in path.parts]
    assert records and not [path for path in records if "mxop._cli" in path.read_text()]


def test_kernels_bindings_and_records_have_the_same_families():
    kernels, bindings, records = (
        {path.parent.name for path in SOURCES if path.parent.parent == ROOT / folder}
        for folder in ("src/kernels", "src/mxnet/ops", "mxop/_opinfo")
    )
    assert kernels == bindings == records != set()
