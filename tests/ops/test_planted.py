"""Plants one fault at a time in a copy of the CPU kernels or the glue. The tests must notice."""

import re

import pytest

from mxop._library import instruction_set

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
        "cpu/backend.h",
        "Convert<S>(slot) + value : value",
        "value : value",
        "generated",
    ),
    "the unbiased moving variance": (
        "ops/batch_norm.h",
        "= moments.variance;",
        "= moments.variance * count / (count - 1);",
        "batch_norm",
    ),
    "eps outside the root": (
        "ops/standardization.h",
        "InverseStd(padded);",
        "1 / (sqrt(variance) + eps);",
        "batch_norm",
    ),
    "a denormal slope held in one factor": (
        "ops/l2_normalization.h",
        "abs(slope) < least",
        "abs(slope) < 0",
        "table",
    ),
    "a denormal second factor": (
        "ops/l2_normalization.h",
        "abs(length) < least",
        "abs(length) < 0",
        "table",
    ),
    "a slope that overflows": (
        "ops/l2_normalization.h",
        "(abs(slope) <= std::numeric_limits<A>::max())",
        "(abs(slope) >= 0)",
        "table",
    ),
    "a huge gradient without headroom": (
        "ops/standardization.h",
        "split(scale, is_huge)",
        "split(scale, false)",
        "table",
    ),
    "no second try around the mean": (
        "ops/standardization.h",
        "> 4 * variance",
        "> 4e30 * variance",
        "table",
    ),
    "the mean's rounding ignored": (
        "ops/standardization.h",
        "= offset - (center - old_center);",
        "= 0;",
        "generated",
    ),
    "overflowing squares not redone": (
        "ops/l2_normalization.h",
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
        "mxnet/ops/clip_group.cc",
        "if (may_overlap) TrimOverlaps(spans);",
        "(void)may_overlap;",
        "clip_global_norm",
    ),
    "clipping not ordered with its arrays": (
        "mxnet/ops/clip_group.cc",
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
}


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copy")
    copy_project(folder)
    return folder


@pytest.mark.planted
@pytest.mark.parametrize("fault", FAULTS)
def test_the_fault_is_caught(copy, fault):
    name, text, planted, tests = FAULTS[fault]
    path = copy / "src" / name
    sound = path.read_text()
    assert sound.count(text) == 1
    try:
        path.write_text(sound.replace(text, planted))
        install(build(copy, "mxop", INSTRUCTION_SETS=instruction_set(), USER_FLAGS="-O0 -w"), copy)
    finally:
        path.write_text(sound)

    output = pytest_in(copy, *copy.glob(f"tests/*/test_{tests}.py"), "-m", "not slow").stdout
    failure = re.search(r"^FAILED (.*?)( - .*)?$", output, re.MULTILINE)
    assert failure, output
    assert pytest_in(ROOT, failure[1]).returncode == 0, "it fails without the fault too"
