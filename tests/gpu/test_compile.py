"""A sample of `make gpu-compile`: the GPU kernels through real compilers, with no GPU."""

import importlib.util
import re
from pathlib import Path

import pytest

from gpu.compile import problem_in
from gpu.processes import python

pytestmark = pytest.mark.without_mxnet


# The older one is the stricter about C++, and the newer one the likelier to split a pack.
@pytest.mark.parametrize(
    ("package", "version", "only"), [("cuda_nvrtc", 11, ""), ("cu13", 13, "_true$|Segment")]
)
def test_a_sample_of_the_kernels_compiles_well(package, version, only):
    [folder] = importlib.util.find_spec(f"nvidia.{package}").submodule_search_locations
    result = python("-m", "gpu.compile", Path(folder, "lib"), "--sample", f"--only={only}")
    assert result.returncode == 0, result.stdout
    assert re.search(rf"NVRTC {version}\.\d+: (\d+) of \1 builds", result.stdout)


def test_narrow_accesses_and_local_memory_are_noticed():
    name = "mxop_Sweep_float_Pass_false_true"
    ptx = f".entry {name}(\n" + "ld.global.v4.u32\n" * 8 + "st.global.v4.b32\n" * 4
    assert problem_in(name, ptx) is None
    assert "0 st.global" in problem_in(name, ptx.replace("v4.b32", "v2.b32"))
    assert "0 ld.global" in problem_in(name, ptx.replace("v4.u32", "v4.u16"))
    assert "local memory" in problem_in(name, ptx + ".local .align 8 .b8 depot[128];")
