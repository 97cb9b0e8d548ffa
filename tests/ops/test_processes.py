"""What needs a process of its own: instruction sets, thread counts, engines and forks."""

import os
from pathlib import Path

import pytest

from mxop._library import instruction_set

from project_copies import ROOT, pytest_in
from support import run_python

NEEDS = {
    "baseline": set(),
    "avx2": {"avx2", "fma", "f16c"},
    "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
}
CPU_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
AVAILABLE = [name for name, flags in NEEDS.items() if flags <= CPU_FLAGS]


@pytest.mark.kernels
def test_the_instruction_set_is_the_pinned_or_the_best_one():
    assert instruction_set() == (os.environ.get("MXOP_CPU") or AVAILABLE[-1])


@pytest.mark.slow
@pytest.mark.repeats
@pytest.mark.parametrize("name", [name for name in AVAILABLE if name != instruction_set()])
def test_kernels_on_another_instruction_set(name):
    # MKLDNN follows for AVX2, and makes blocks of 8. The baseline meets blocks wider than a vector.
    mkldnn = {"DNNL_MAX_CPU_ISA": "AVX2"} if name == "avx2" else {}
    # test_sanitizers.py runs the rest on the baseline.
    rest = " and (large or stock_kernels or test_processes)"
    chosen = "not gpu" + rest * (name == "baseline")
    result = pytest_in(ROOT, "-m", "kernels", "-k", chosen, MXOP_CPU=name, **mkldnn)
    assert result.returncode == 0, result.stdout


DIGEST = """
    import hashlib, mxop
    from gluon_utils import clip_global_norm
    from operators import make_case, run
    from mxop._opinfo import RECORDS
    from table import rows_of
    mxop.load()
    digest = hashlib.sha256()
    for operator, shape, arguments in rows_of("threaded"):
        dtypes = RECORDS[operator].dtypes
        for dtype in [each for each in dtypes if each in ("float32", "float64")] or dtypes:
            case = make_case(operator, shape, dtype, **arguments)
            with case.assert_served(dict.fromkeys(case.record.learned, "write")):
                # Copies, since a layout changes the order in which the norm is summed.
                arrays = [mx.nd.array(a.asnumpy(), dtype=a.dtype) for a in run(case).values()]
            floats = [array for array in arrays if np.dtype(array.dtype).kind == "f"]
            digest.update(repr(clip_global_norm(floats, 1)).encode())
            for array in arrays:
                digest.update(array.asnumpy().tobytes())
    print(digest.hexdigest())
"""


def test_the_same_bits_for_any_thread_count_and_engine():
    settings = [{"OMP_NUM_THREADS": count} for count in "127"]
    settings += [{"MXNET_ENGINE_TYPE": "NaiveEngine"}, {"MXNET_MKLDNN_ENABLED": "0"}]
    digests = {run_python(DIGEST, **setting).stdout for setting in settings}
    assert len(digests) == 1


def test_forked_workers_after_the_parent_has_run_kernels():
    run_python("""
        import mxop
        from mxnet.gluon.data.vision import transforms
        mxop.load()
        transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.25)])
        images = mx.nd.full((6, 200, 200, 4), 255, dtype="uint8")
        assert (transform(images).asnumpy() == 2).all()
        dataset = mx.gluon.data.ArrayDataset(images).transform(transform)
        batches = list(mx.gluon.data.DataLoader(dataset, 2, num_workers=2))
        assert len(batches) == 3 and all((batch.asnumpy() == 2).all() for batch in batches)
    """)


def test_extra_memory_is_far_less_than_the_input():
    """Counts the peak that each step adds to arrays that already exist."""
    run_python("""
        import mxop, re
        from gluon_utils import clip_global_norm
        from operators import make_case
        from support import blocked
        from table import rows_of
        mxop.load()

        def status(name):
            mx.nd.waitall()
            return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024

        def assert_small(step, arrays_made):
            before = status("VmRSS")
            open("/proc/self/clear_refs", "w").write("5")
            step()
            extra = (status("VmHWM") - before) / (x.size * 4) - arrays_made
            assert extra < 0.25, (operator, arguments, extra)

        for operator, arguments in rows_of("lean"):
            for layout in mx.nd.NDArray.copy, blocked:
                case = make_case(operator, (16, 64, 96, 96), **arguments)
                x, *parameters = case.inputs.values()
                x = layout(x)
                x.attach_grad()

                def step():
                    with mx.autograd.record():
                        y = case.function(mx.nd)(x, *parameters, **case.arguments)
                    y.backward(case.dy)

                assert_small(step, arrays_made=1)
        assert_small(lambda: clip_global_norm([x], 1), arrays_made=0)
    """)
