"""What a long training job puts a library through: threads, failures, exits and repetition."""

import mxnet as mx
import numpy as np
import pytest

from gluon_utils import clip_global_norm

from support import run_python


def test_several_python_threads():
    run_python(
        """
        from concurrent.futures import ThreadPoolExecutor
        import mxop, table
        from mxop._opinfo._accuracy import FLOATS
        from operators import check, check_clip, make_case
        from support import dtype_name
        mxop.load()

        def work(thread):
            for turn in range(4):
                for operator, shape, arguments in table.SAMPLES:
                    # Each thread has its own sizes, and some are large enough to be shared out.
                    rows = shape[0] + thread + 120 * (turn == thread)
                    case = make_case(operator, (rows, *shape[1:]), **arguments)
                    check_clip([a for a in check(case).values() if dtype_name(a) in FLOATS], 0.5)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    """,
        MXNET_CPU_WORKER_NTHREADS="3",
    )


@pytest.mark.parametrize("ending", ["", "sys.exit(0)"])
def test_exit_with_work_pending(ending):
    run_python(f"""
        import mxop
        from gluon_utils import clip_global_norm
        mxop.load()
        x, one = mx.nd.ones((64, 40_000)), mx.nd.ones(40_000)
        for _ in range(50):
            x = mx.nd.LayerNorm(mx.nd.L2Normalization(x), one, one)
            clip_global_norm([x, one], 1, check_isfinite=False)
        {ending}
    """)


def test_an_earlier_failure_in_the_engine_passes_through():
    run_python("""
        import mxop, pytest, table
        from gluon_utils import clip_global_norm
        from operators import check, check_clip, make_case, run
        mxop.load()

        def failed(shape, dtype="float32"):
            return mx.nd.random.normal(0, -1, shape, dtype)

        def assert_raised_by(wait):
            with pytest.raises(mx.MXNetError, match="scale"):
                wait()
            try:
                mx.nd.waitall()
            except mx.MXNetError:
                pass

        for operator, shape, arguments in table.SAMPLES:
            case = make_case(operator, shape, **arguments)
            case.inputs["x"] = failed(shape, case.inputs["x"].dtype)
            assert_raised_by(lambda: run(case)["y"].asnumpy())
            check(make_case(operator, shape, **arguments))

        assert_raised_by(lambda: clip_global_norm([mx.nd.ones(3), failed(3)], 1))
        norm = clip_global_norm([failed(3)], 1, check_isfinite=False)
        assert_raised_by(norm.asnumpy)
        check_clip([mx.nd.ones(3)], 1)
    """)


def test_memory_is_flat_over_100_000_calls():
    """Counts the bytes that malloc has handed out, so a leak of one small block a call shows."""
    code = """
        import itertools, mxop, table
        from gluon_utils import clip_global_norm
        from operators import make_case
        from support import allocated_bytes
        mxop.load()
        numbers = itertools.count(1)
        cases = [make_case(name, shape, **arguments) for name, shape, arguments in table.SAMPLES]
        for case in cases:
            case.inputs["x"].attach_grad()

        def bytes_after(calls):
            for step in range(calls // (3 * len(cases))):
                for case in cases:
                    mx.nd.waitall()  # or the engine's pools grow with the depth of its queue
                    if "beta" in case.inputs:
                        case.arguments["eps"] = 1 / next(numbers)  # a new text each time
                    if not case.record.learned:
                        case.call()
                        continue
                    with case.mode():
                        with mx.autograd.record():
                            y = case.call()[0]
                        y.backward(case.heads()[0])
                    clip_global_norm([case.inputs["x"].grad, y], 1, check_isfinite=step % 8 == 0)
            return allocated_bytes()

        # New texts fill the cache of plans, which is emptied every 45,000 calls or so. Two single
        # counts can thus differ by its size, 110 KB, but means over 50,000 calls cannot.
        counts = [bytes_after(5_000) for _ in range(34)]
        growth = sum(counts[24:]) / 10 - sum(counts[4:14]) / 10
        assert growth < 64_000, growth
    """
    # malloc counts what a thread's cache holds as handed out, which would add up to 70 KB of noise.
    run_python(code, GLIBC_TUNABLES="glibc.malloc.tcache_count=0")


def test_clipping_falls_between_the_backward_pass_and_the_optimizer():
    """The gradient is x, whose length changes at each step, and clipped it is always (0.6, 0.8)."""
    steps = 3000
    weights = [
        mx.gluon.Parameter(name, shape=(2500,), init="zeros", dtype="float64") for name in "ab"
    ]
    for weight in weights:
        weight.initialize()
    trainer = mx.gluon.Trainer(weights, "sgd", {"learning_rate": 1})
    norms = []
    for step in range(1, steps + 1):
        with mx.autograd.record():
            parts = [weight.data() * (size * step) for weight, size in zip(weights, (3, 4))]
        mx.autograd.backward(parts)
        norms.append(clip_global_norm([w.grad() for w in weights], 50, check_isfinite=False))
        trainer.step(1)
    np.testing.assert_allclose(mx.nd.concat(*norms, dim=0).asnumpy(), 250 * np.arange(1, steps + 1))
    for weight, share in zip(weights, (0.6, 0.8)):
        np.testing.assert_allclose(weight.data().asnumpy(), -share * steps, rtol=1e-9)
