"""OpenMP's threads spin for long only while the process has its cores to itself."""

import os

import pytest

from support import run_python

# Prints libgomp's spin count after some kernels have run on a team that has too few cores.
PROGRAM = """
    import ctypes, os, time, mxop
    lines = [line.split() for line in open("/proc/self/maps") if "libgomp.so" in line]
    start, end = (int(each, 16) for each in lines[-1][0].split("-"))
    words = np.ctypeslib.as_array((ctypes.c_uint64 * ((end - start) // 8)).from_address(start))
    places = np.flatnonzero(words == 300_000)
    mxop.load()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    end = time.process_time() + 1
    while time.process_time() < end:
        mx.nd.exp(mx.nd.ones(3)).wait_to_read()
    print(*words[places])
"""


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, "300"),
        ({"OMP_NUM_THREADS": "1"}, "300000"),
        ({"GOMP_SPINCOUNT": "300000"}, "300000"),
        ({"MXOP_REPLACE": "-spin_count"}, "300000"),
    ],
    ids=str,
)
def test_it_falls_unless_the_user_has_chosen(monkeypatch, environment, expected):
    for name in {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():
        monkeypatch.delenv(name)
    assert run_python(PROGRAM, **{"OMP_NUM_THREADS": "2", **environment}).stdout.split() == [
        expected
    ]
