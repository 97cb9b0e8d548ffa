"""Threads spin for long only while the process has its cores to itself."""

import pytest

from support import run_python


@pytest.fixture(autouse=True)
def no_policy(monkeypatch):
    for name in "OMP_WAIT_POLICY", "GOMP_SPINCOUNT":
        monkeypatch.delenv(name, raising=False)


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
def test_it_falls_unless_the_user_has_chosen(environment, expected):
    assert run_python(PROGRAM, **{"OMP_NUM_THREADS": "2", **environment}).stdout.split() == [
        expected
    ]


# Prints whether the engine's waits are ours, after many short ones of each kind.
SHORT_WAITS = """
    import concurrent.futures, ctypes, multiprocessing, mxop, pytest
    mxop.load()

    def count(start):
        x = mx.nd.array([start])
        executor = (mx.sym.var("x") + 1).bind(mx.cpu(), [x])
        for step in range(start + 1, start + 300):
            executor.forward()[0].copyto(x)
            assert x.asscalar() == step

    for wait in [mx.nd.NDArray.wait_to_read, lambda _: mx.nd.waitall()] * 10:
        count(0)
        with pytest.raises(mx.MXNetError, match="index 5"):
            wait(mx.nd.ones(2).take(mx.nd.array([5]), mode="raise") + 1)
    list(concurrent.futures.ThreadPoolExecutor(3).map(count, range(9)))
    child = multiprocessing.get_context("fork").Process(target=count, args=[0])
    child.start(), child.join()
    assert child.exitcode == 0

    library = mx.base._LIB
    get_engine = ctypes.CFUNCTYPE(ctypes.c_void_p)(("_ZN5mxnet6Engine3GetEv", library))
    functions = ctypes.POINTER(ctypes.c_void_p).from_address(get_engine())
    stock = ctypes.cast(library._ZN5mxnet6engine14ThreadedEngine10WaitForAllEv, ctypes.c_void_p)
    print(stock.value not in functions[:16])
"""


@pytest.mark.parametrize(
    "environment",
    [{}, {"OMP_NUM_THREADS": "1"}, {"OMP_WAIT_POLICY": "passive"}, {"MXOP_REPLACE": "-spin_count"}],
    ids=str,
)
def test_short_waits_spin_only_where_openmp_may_and_lose_no_result_or_error(environment):
    printed = run_python(SHORT_WAITS, **{"OMP_NUM_THREADS": "2", **environment}).stdout
    assert printed.split() == [str(not environment)]
