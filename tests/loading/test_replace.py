"""MXOP_REPLACE. Each value is tried in a fork, since a process reads the setting once."""

import json
import re

import pytest

from mxop._operators import REPLACEABLE_NAMES

from project_copies import ROOT
from support import run_python

# Loads mxop, and prints what then differs from stock.
TRY_EACH = """
    import json, multiprocessing, os, mxop

    def functions():
        modules = [module for name, module in sys.modules.items() if name.startswith("mxnet")]
        found = {f"{m.__name__}.{k}": v for m in modules for k, v in vars(m).items() if callable(v)}
        for owner, value in list(found.items()):
            if isinstance(value, type):
                found.update({f"{owner}.{k}": v for k, v in vars(value).items()})
        return found

    def load(value):
        os.environ["MXOP_REPLACE"] = value
        before = functions()
        try:
            mxop.load()
        except mx.MXNetError as error:
            return {"error": str(error)}
        after = functions()
        patched = [name for name in before if after.get(name) is not before[name]]
        x = mx.nd.array([[300, 400]], dtype="float16")
        mx.nd.L2Normalization(x)
        mx.gluon.utils.clip_global_norm([mx.nd.ones(1)], 1)
        return {**mxop.status(), "patched": patched}

    values = json.loads(sys.argv[1])
    with multiprocessing.Pool(1, maxtasksperchild=1) as pool:
        print(json.dumps(dict(zip(values, pool.map(load, values, chunksize=1)))))
"""

# A value, and the names that it turns off.
ALL_BUT = {
    "": [],
    " ": [],
    "all": [],
    " ALL ": [],
    "-BatchNorm,-fusion": ["BatchNorm", "fusion"],
    " -batchnorm, - LayerNorm -FUSION,": ["BatchNorm", "LayerNorm", "fusion"],
    "all,-_npx_batch_norm": ["BatchNorm"],
    "-image.normalize,-to_tensor": ["_image_normalize", "_image_to_tensor"],
    "-clip_global_norm": ["clip_global_norm"],
    "-gluon_blocks": ["gluon_blocks"],
}
# A value, and the names that it leaves on.
ONLY = {
    "none": set(),
    "BatchNorm LayerNorm": {"BatchNorm", "LayerNorm"},
    "L2Normalization,memory_pool": {"L2Normalization", "memory_pool"},
    "clip_global_norm,gluon_blocks,-gluon_blocks": {"clip_global_norm"},
    "-all": set(),
    "-all,L2Normalization": {"L2Normalization"},
}
UNKNOWN = {"-linalg_gelqf": "linalg_gelqf", "BatchNorm;LayerNorm": "BatchNorm;LayerNorm", "-": ""}


@pytest.fixture(scope="module")
def outcomes():
    return json.loads(
        run_python(TRY_EACH, json.dumps([*ALL_BUT, *ONLY, *UNKNOWN, "-copies"])).stdout
    )


def test_each_value_turns_off_what_it_says(outcomes):
    names = set(outcomes["-all"]["turned_off"])
    assert names > {*REPLACEABLE_NAMES, "clip_global_norm", "gluon_blocks", "memory_pool"}
    expected = {**ALL_BUT, **{value: names - kept for value, kept in ONLY.items()}}
    for value, turned_off in expected.items():
        assert outcomes[value]["turned_off"] == sorted(turned_off), value
        ran = {"L2Normalization", "clip_global_norm"} - set(turned_off)
        assert outcomes[value]["ran"].keys() & {"L2Normalization", "clip_global_norm"} == ran, value


def test_a_group_holds_what_the_manual_lists(outcomes):
    assert {"zeros_like", "ones_like", "Concat", "slice"} < set(outcomes["-copies"]["turned_off"])


def test_none_leaves_a_program_to_stock(outcomes):
    for value in "none", "-all":
        assert outcomes[value]["ran"] == {} and outcomes[value]["patched"] == []
    for name, function in [
        ("gluon_blocks", "mxnet.gluon.nn.GroupNorm.__init__"),
        ("clip_global_norm", "mxnet.gluon.utils.clip_global_norm"),
    ]:
        assert function in outcomes["all"]["patched"]
        assert function not in outcomes[f"-{name}"]["patched"]


def test_an_unknown_name_lists_the_known_ones(outcomes):
    for value, name in UNKNOWN.items():
        complaint, _, valid = outcomes[value]["error"].partition("valid values: ")
        assert f"MXOP_REPLACE names '{name}'" in complaint
        assert set(re.findall(r"\w+", valid)) > set(outcomes["-all"]["turned_off"])


def test_each_name_that_is_not_an_operators_is_documented(outcomes):
    documented = re.findall(r"`(\w+)`", (ROOT / "docs/usage.md").read_text())
    assert set(outcomes["-all"]["turned_off"]) <= {*documented, *REPLACEABLE_NAMES}
