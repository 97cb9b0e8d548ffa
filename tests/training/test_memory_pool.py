"""Large arrays reuse each other's memory, and give it back on request."""

from support import run_python

PROGRAM = """
    import mxop
    mxop.load()
    SIZE = 10_000_000  # glibc maps a block of 40 MB afresh, so a new one is all zeros

    def is_reused(size):
        mx.nd.full(SIZE, 7)
        mx.nd.waitall()
        {between}
        return bool(mx.nd.empty(size).asnumpy().any())
"""


def reused(sizes, between="pass", **environment):
    code = PROGRAM.format(between=between) + f"\n    print(*map(is_reused, {sizes}))"
    # The threaded engine may free an array after `waitall` has returned.
    return run_python(code, MXNET_ENGINE_TYPE="NaiveEngine", **environment).stdout.split()


def test_a_block_serves_the_next_array_that_nearly_fills_it():
    assert reused("[SIZE, SIZE - 99, SIZE + 99, 2 * SIZE]") == ["True", "True", "False", "False"]


def test_idle_blocks_make_way_for_a_new_peak_or_on_request():
    between = "mx.cpu().empty_cache() if size == SIZE else mx.nd.empty(3 * SIZE).asnumpy()"
    assert reused("[SIZE, SIZE - 1]", between) == ["False", "False"]


def test_can_be_left_out():
    assert reused("[SIZE]", MXOP_REPLACE="-memory_pool") == ["False"]


def test_an_unused_block_returns_to_the_system():
    run_python("""
        import time, mxop
        mxop.load()

        def resident():
            return 4096 * int(open("/proc/self/statm").read().split()[1])

        x = mx.nd.ones(50_000_000)
        x.wait_to_read()
        held = resident()
        del x
        while resident() > held - 150e6:  # or else run_python gives up
            time.sleep(0.1)
    """)
