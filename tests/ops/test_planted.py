"""Plants one fault at a time in a copy of the CPU kernels or the glue. The tests must notice."""

import re

import pytest

from mxop._library import instruction_set

from checks import WRONG, checked
from project_copies import ROOT, build, copy_project, install, pytest_in

# The file under src/, its text, the planted text, and the tests that are asked.
FAULTS = {
    "a dropped tail in a sum": (
        "cpu/sweep/runs.h",
        "if (count % kStep == 0) return;",
        "if (count % kStep <= 1) return;",
        "table",
    ),
    "a dropped tail after streaming": (
        "cpu/sweep/elements.h",
        "begin = std::max(end, tail);",
        "begin = std::max(end, tail + 1);",
        "streaming",
    ),
    "a dropped last slab": (
        "cpu/sweep/plan.cc",
        "slabs_ = DivideUp(rows_, slab_rows_);",
        "slabs_ = std::max<int64_t>(1, rows_ / slab_rows_);",
        "table",
    ),
    "a short row's last vector read after its neighbor is written": (
        "cpu/sweep/runs.h",
        "Store<A>(elements.out + last, last_result);",
        "Store<A>(elements.out + last, result(last));",
        "requests",
    ),
    "the center counted beyond the end": (
        "cpu/sweep/runs.h",
        "given.Within(extent)",
        "given",
        "generated",
    ),
    "add treated as write": (
        "mxnet/binding/arrays.cc",
        "Request::kAdd : Request::kWrite",
        "Request::kWrite : Request::kWrite",
        "generated",
    ),
    "add treated as write for gamma": (
        "dispatch/cpu_backend.h",
        "Convert<S>(slot) + value : value",
        "value : value",
        "generated",
    ),
    "the unbiased moving variance": (
        "kernels/normalization/batch_norm.h",
        "= moments.variance;",
        "= moments.variance * count / (count - 1);",
        "batch_norm",
    ),
    "eps outside the root": (
        "kernels/normalization/standardization.h",
        "InverseStd(padded);",
        "1 / (sqrt(variance) + eps);",
        "batch_norm",
    ),
    "a denormal slope held in one factor": (
        "kernels/normalization/l2_normalization.h",
        "abs(slope) < least",
        "abs(slope) < 0",
        "table",
    ),
    "a denormal second factor": (
        "kernels/normalization/l2_normalization.h",
        "abs(length) < least",
        "abs(length) < 0",
        "table",
    ),
    "a slope that overflows": (
        "kernels/normalization/l2_normalization.h",
        "(abs(slope) <= std::numeric_limits<A>::max())",
        "(abs(slope) >= 0)",
        "table",
    ),
    "a huge gradient without headroom": (
        "kernels/normalization/standardization.h",
        "split(scale, is_huge)",
        "split(scale, false)",
        "table",
    ),
    "no second try around the mean": (
        "kernels/normalization/standardization.h",
        "> 4 * variance",
        "> 4e30 * variance",
        "table",
    ),
    "the mean's rounding ignored": (
        "kernels/normalization/standardization.h",
        "= offset - (center - old_center);",
        "= 0;",
        "generated",
    ),
    "overflowing squares not redone": (
        "kernels/normalization/l2_normalization.h",
        "SquaresAreAccurate<A>(squares) & IsRepresentable<A>(1 / norm)",
        "IsRepresentable<A>(1 / norm)",
        "generated",
    ),
    "tiny products not lifted": ("core/steps.h", "? 0x1p56 :", "? 1 :", "table"),
    "a repaired channel's input overwritten": (
        "cpu/sweep/sweep.cc",
        "repair.KeepOutput();",
        "(void)repair;",
        "requests",
    ),
    "bfloat16 cut and not rounded": (
        "cpu/simd.h",
        "bits + 0x7fff + (bits >> 16 & 1)",
        "bits",
        "generated",
    ),
    "a sum that follows the thread count": (
        "cpu/sweep/sweep.cc",
        "plan_.SlabAt(slab), &partials",
        "plan_.SlabAt(plan_.slabs() - 1 - slab), &partials",
        "processes",
    ),
    "a partial overlap taken as harmless": (
        "mxnet/binding/cpu_call.cc",
        "in_place && DataOf(input) == DataOf(out)",
        "in_place",
        "requests",
    ),
    "memory listed twice scaled twice": (
        "mxnet/ops/training/clip_group.cc",
        "if (may_overlap) TrimOverlaps(spans);",
        "(void)may_overlap;",
        "clip_global_norm",
    ),
    "clipping not ordered with its arrays": (
        "mxnet/ops/training/clip_group.cc",
        "written = members_->variables;",
        "written;",
        "clip_global_norm",
    ),
    "a leak in each clip": (
        "mxnet/binding/jobs.h",
        "delete static_cast<Job*>(pointer);",
        "static_cast<Job*>(pointer)->~Job();",
        "long_jobs",
    ),
    "the matrix kernel drops a last term": (
        "cpu/gemm/gemm.cc",
        "for (; column < end; ++column) add_terms(*column);",
        "for (; column < end; ++column) if (column + 1 < last) add_terms(*column);",
        "table",
    ),
    "the matrix kernel forgets the addend": (
        "cpu/gemm/gemm.cc",
        "if (f.addend.data) Add(f.addend);",
        "",
        "serving",
    ),
    "a sign in Winograd's transform": (
        "kernels/convolution/winograd.h",
        "to[1] = 0.5f * (m[1] - m[2])",
        "to[1] = 0.5f * (m[2] - m[1])",
        "table",
    ),
    "the direct convolution takes padding for pixels": (
        "kernels/convolution/windows.h",
        "number >= 0 && number < run.count &&",
        "number >= 0 && number <= run.count &&",
        "convolution",
    ),
    "the planar convolution reads beyond a row": (
        "kernels/convolution/planar_convolution_cpu.cc",
        "(width - 1 - left - s)",
        "(width - left - s)",
        "serving",
    ),
    "a dot product misses the last column": (
        "kernels/convolution/dot_convolution_cpu.cc",
        "j >= 0 && j < x.width;",
        "j >= 0 && j < x.width - 1;",
        "serving",
    ),
    "the narrow convolution never gives up": (
        "kernels/convolution/narrow_convolution_cpu.cc",
        "*args.has_given_up = ",
        "(void)args.has_given_up, ",
        "convolution",
    ),
    "the strided engine miscounts a mean": (
        "kernels/elementwise/strided_map_cpu.cc",
        "1 / summed_->divisor;",
        "1 / (summed_->divisor + 1);",
        "table",
    ),
    "a clipped cell passes its gradient": (
        "kernels/product/recurrent_cells.h",
        "(cell <= least) | (cell >= most)",
        "(cell <= least)",
        "table",
    ),
    "a chain keeps one gradient of a shared value": (
        "mxnet/graph/fused_chain.cc",
        "sum = sum ? *sum + term : term;",
        "sum = term;",
        "fusion",
    ),
    "a fused layer overwrites what is read again": (
        "mxnet/graph/layer.h",
        "if (Reads(later, inputs + i - 1)) return false;",
        "",
        "serving",
    ),
    "a fused norm passes shared statistics": (
        "mxnet/graph/fuse_norms.cc",
        "{{IsMovableNorm}, {IsAddition, true}",
        "{{IsFusableNorm}, {IsAddition, true}",
        "fusion",
    ),
    "a tracker behind a frozen backbone": (
        "mxnet/graph/track_statistics.cc",
        "!ComesFromOneInput(inputs[kData])",
        "false",
        "non_affine_norms",
    ),
    "plans that MXNet takes for one": (
        "mxnet/graph/plan.cc",
        "if (name == kIdentity) text = identity.str();",
        "",
        "fusion",
    ),
}


# For `mxop run --check`: the file, its text, the planted text, a program, and a setting that helps.
TRAINED = """
    x = mx.nd.random.normal(shape=(4, 32, 16, 16))
    x.attach_grad()
    net.initialize()
    with mx.autograd.record():
        y = net(x)
    y.backward(mx.nd.random.normal(shape=y.shape))
    net(x)
"""
CHECKED_FAULTS = {
    "kernel": (
        "kernels/convolution/winograd.h",
        "to[1] = a * odd_a + b * odd_b;",
        "to[1] = a * odd_a + 1.001f * b * odd_b;",
        "    net = mx.gluon.nn.Conv2D(32, 3, padding=1)" + TRAINED,
        "-Convolution",
    ),
    "gradient": (
        *FAULTS["a chain keeps one gradient of a shared value"][:3],
        """
    net = mx.gluon.nn.HybridLambda(lambda F, x: (y := x + 1) * F.sigmoid(y * 2))
    net.hybridize()"""
        + TRAINED,
        "-fusion",
    ),
    "rewrite": (
        *FAULTS["a fused layer overwrites what is read again"][:3],
        """
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Conv2D(32, 1), mx.gluon.nn.HybridLambda(lambda F, y: F.relu(y) - y))
    net.hybridize()"""
        + TRAINED,
        "-serving",
    ),
    # Stock's flip leaves the middle column unwritten, which in fresh pages is zero.
    "pool": (
        "mxnet/abi/memory_pool.cc",
        "std::min(overwritten_bytes, bytes);",
        "bytes;",
        """
    x = mx.nd.ones((4000, 1001, 3))
    (x * 7).wait_to_read()
    mx.nd.image.flip_left_right(x).wait_to_read()
""",
        "-images,-memory_pool",
    ),
}


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copy")
    copy_project(folder)
    return folder


def plant(copy, name, text, planted):
    path = copy / "src" / name
    sound = path.read_text()
    assert sound.count(text) == 1
    try:
        path.write_text(sound.replace(text, planted))
        install(build(copy, "mxop", INSTRUCTION_SETS=instruction_set(), USER_FLAGS="-O0 -w"), copy)
    finally:
        path.write_text(sound)


@pytest.mark.planted
@pytest.mark.parametrize("fault", CHECKED_FAULTS)
def test_the_check_of_a_program_flags_it(copy, tmp_path, fault):
    *change, program, setting = CHECKED_FAULTS[fault]
    plant(copy, *change)
    # The pool's fault shows in stock's flip, which the check must then not excuse.
    judge = copy / "mxop/_check/judge.py"
    judge.write_text(judge.read_text().replace('"_image_flip",', ""))
    settings = {"_MXOP_POISON": "0", "MXOP_REPLACE": "-images" if fault == "pool" else ""}
    done, findings = checked(tmp_path, program, PYTHONPATH=str(copy), **settings)
    assert done.returncode == 1, done.stderr
    assert {each["avoided_by"] for each in findings.values() if each["verdict"] == WRONG} == {
        setting
    }
    assert checked(tmp_path, program, _MXOP_POISON="0")[0].returncode == 0


@pytest.mark.planted
@pytest.mark.parametrize("fault", FAULTS)
def test_the_fault_is_caught(copy, fault):
    *change, tests = FAULTS[fault]
    plant(copy, *change)
    output = pytest_in(copy, *copy.glob(f"tests/*/test_{tests}.py"), "-m", "not slow").stdout
    failure = re.search(r"^FAILED (.*?)( - .*)?$", output, re.MULTILINE)
    assert failure, output
    assert pytest_in(ROOT, failure[1]).returncode == 0, "it fails without the fault too"
