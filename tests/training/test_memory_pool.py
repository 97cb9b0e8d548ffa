"""Large arrays reuse each other's memory, never show its old values, and give it back."""

import mxnet as mx
import pytest

from operators import served
from support import run_python

PROGRAM = """
    import resource, mxop
    mxop.load()
    SIZE = 10_000_000  # glibc maps a block of 40 MB afresh, and each of its pages then faults

    def is_reused(size):
        mx.nd.tile(mx.nd.ones(1), SIZE)
        {between}
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        mx.nd.tile(mx.nd.ones(1), size)
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 10
"""


def reused(sizes, between="pass", **environment):
    code = PROGRAM.format(between=between) + f"\n    print(*map(is_reused, {sizes}))"
    # The threaded engine may free an array after `waitall` has returned.
    return run_python(code, MXNET_ENGINE_TYPE="NaiveEngine", **environment).stdout.split()


def test_a_block_serves_the_next_array_that_nearly_fills_it():
    assert reused("[SIZE, SIZE - 99, SIZE + 99, 2 * SIZE]") == ["True", "True", "False", "False"]


def test_a_workspace_borrows_a_larger_block_and_so_adds_none():
    code = """
        import numpy, mxop
        mxop.load()
        # Idle blocks stay only below the peak, so leave room for whatever else the process takes.
        ballast = numpy.ones(20_000_000)
        table, indices = mx.nd.ones(3), mx.nd.zeros(1_000_000)  # whose places take 8 MB
        out = mx.nd.zeros_like(indices)
        mx.nd.tile(mx.nd.ones(1), 5_000_000)
        del ballast
        mx.nd.take(table, indices, out=out)
        print(mxop._library.open_library().mxop_idle_bytes(0))
    """
    assert run_python(code, MXNET_ENGINE_TYPE="NaiveEngine").stdout.split() == ["20000000"]


def test_idle_blocks_make_way_for_a_new_peak_or_on_request():
    between = "mx.cpu().empty_cache() if size == SIZE else mx.nd.empty(3 * SIZE).asnumpy()"
    assert reused("[SIZE, SIZE - 1]", between) == ["False", "False"]


def test_can_be_left_out():
    assert reused("[SIZE]", MXOP_REPLACE="-memory_pool") == ["False"]


def test_no_old_value_shows():
    """Not in an array that nothing writes, nor beyond one that we write, nor after an error."""
    code = """
        import contextlib, mxop
        mxop.load()
        SIZE = 10_000_000
        x, regions = mx.nd.ones((1, SIZE // 100, 1, 1)), mx.nd.ones((100, 5))

        def partly_written():
            array = mx.nd.empty(SIZE)
            mx.nd.exp(mx.nd.full(9, -200), out=array[:9])
            return array

        def failed():
            array = mx.nd.empty((100, SIZE // 100, 1, 1))
            with contextlib.suppress(mx.MXNetError):
                mx.nd.contrib.ROIAlign(x, regions, (1, 1), 1, out=array).wait_to_read()
            return array

        for make in lambda: mx.nd.empty(SIZE), partly_written, failed:
            mx.nd.tile(mx.nd.ones(1), SIZE).wait_to_read()
            assert not make().asnumpy().any(), make
        assert mxop._library.open_library().mxop_idle_bytes(1) >= 4 * SIZE
    """
    run_python(code, _MXOP_POISON="0")


def test_roi_align_writes_its_padding_and_nothing_else():
    x = mx.nd.array([1, 2]).reshape(2, 1, 1, 1)
    regions = mx.nd.array([[image, 0, 0, 0, 0] for image in (1, -1, -1, 0, -3, 1)])
    with served() as counts:
        y = mx.nd.contrib.ROIAlign(x, regions, (1, 2), 1, out=mx.nd.full((6, 1, 1, 2), 7))
    assert y.asnumpy().reshape(6, 2).T.tolist() == [[2, 0, 0, 1, 0, 2]] * 2
    assert counts["_contrib_ROIAlign"] == 1
    with pytest.raises(mx.MXNetError, match="row 0 of rois has the batch index 1, but data has"):
        mx.nd.contrib.ROIAlign(x[:1], regions, (1, 2), 1).wait_to_read()


def test_an_unused_block_returns_to_the_system():
    run_python("""
        import time, mxop
        mxop.load()

        def resident():
            return 4096 * int(open("/proc/self/statm").read().split()[1])

        x = mx.nd.tile(mx.nd.ones(1), 50_000_000)
        x.wait_to_read()
        held = resident()
        del x
        while resident() > held - 150e6:  # or else run_python gives up
            time.sleep(0.1)
    """)
