"""Arguments as people write them, and as old symbol files hold them."""

import json

import mxnet as mx
import numpy as np
import pytest

from gluon_utils import clip_global_norm

from operators import check, make_case
from specs import SAMPLE_NORMS
from support import assert_close

TWO = [2, 2.0, "2", "2.", "2e0", np.float16(2), np.float32(2), np.int64(2), np.array(2.0)]
WHOLE_TWO = [2, "2", " 2", np.int8(2), np.int64(2), np.array(2)]
TRUE = [True, 1, "1", "true", "True", "TRUE", np.True_]
FALSE = [False, 0, "0", "false", "False", np.False_]
ONE_TWO_FOUR = [
    (1, 2, 4),
    [1.0, 2.0, 4.0],
    tuple(np.float32([1, 2, 4])),
    np.array([1.0, 2, 4]),
    np.array([1, 2, 4]),
    np.float32([[[1]], [[2]], [[4]]]),
    "(1,2,4,)",
]
NORMS = ["l2_normalization", "batch_norm", *SAMPLE_NORMS]
IMAGES = ["normalize", "to_normalized_tensor"]

# Operators, argument, its plain value, and other spellings of that.
SPELLINGS = [
    (NORMS, "eps", 2, TWO),
    (["batch_norm"], "momentum", 0.25, [".25", "2.5e-1", np.float32(0.25)]),
    (["batch_norm", "layer_norm"], "axis", 2, [*WHOLE_TWO, -2, np.int32(-2)]),
    (["group_norm"], "num_groups", 3, ["3", np.int64(3)]),
    *(
        (operators, flag, value, spellings)
        for value, spellings in [(True, TRUE), (False, FALSE)]
        for operators, flag in [
            (["batch_norm"], "fix_gamma"),
            (["batch_norm"], "use_global_stats"),
            (["batch_norm", "layer_norm", "group_norm"], "output_mean_var"),
        ]
    ),
    *((IMAGES, name, 2, [*TWO, (2,), [2], np.array([2.0])]) for name in ("mean", "std")),
    *((IMAGES, name, (1, 2, 4), ONE_TWO_FOUR) for name in ("mean", "std")),
]


@pytest.mark.parametrize(
    ("operator", "name", "value", "spellings"),
    [(operator, *rest) for operators, *rest in SPELLINGS for operator in operators],
    ids=lambda part: str(part)[:20],
)
def test_each_spelling_gives_the_plain_values_result(operator, name, value, spellings):
    for spelling in spellings:
        for front_end in "imperative", "bind":
            case = make_case(operator, (2, 3, 4, 3), **{name: value})
            case.expected = case.expected().copy
            case.arguments[name] = spelling
            results = check(case, front_end)
            assert ("mean" in results) == (name == "output_mean_var" and value)


@pytest.mark.parametrize(
    ("operator", "name", "spelling", "cause"),
    [
        *((norm, "eps", text, "expect (float|double)") for norm in NORMS for text in ("x", (1, 2))),
        *((norm, "eps", "", "value=''") for norm in NORMS),
        *((norm, "eps", "1,5", "trailing characters") for norm in NORMS),
        *(("batch_norm", "axis", text, "expect int") for text in (1.5, "1L", (1, 2), 2**40)),
        ("layer_norm", "axis", "last", "expect int"),
        ("group_norm", "num_groups", 1.5, "expect int"),
        ("batch_norm", "fix_gamma", 2, "expect boolean"),
        ("batch_norm", "use_global_stats", "no", "expect boolean"),
        ("l2_normalization", "mode", "Channel", "valid values are"),
        ("normalize", "mean", mx.nd.ones(3), "made of numbers"),
        ("normalize", "mean", np.ones(2000), "made of numbers"),  # which numpy prints with a gap
        ("normalize", "std", {"red": 1}, "made of numbers"),
        ("normalize", "std", "[1.0f, 2.0f, 4.0f]", "expect tuple of <float>"),
    ],
    ids=lambda part: str(part)[:20],
)
def test_an_unclear_spelling_is_named(operator, name, spelling, cause):
    case = make_case(operator, (2, 3, 4, 3))
    with pytest.raises(mx.MXNetError, match=f"{name} .*{cause}|{cause}.* {name}="):
        case.function(mx.nd)(*case.inputs.values(), **{name: spelling})


@pytest.mark.parametrize("key", ["param", "attr", "attrs"])
def test_symbol_files_of_old_versions(key):
    """Before 0.9, a file did not even list the moving statistics."""
    names = ["x", "gamma", "beta"]
    arguments = {"eps": "2e-05", "fix_gamma": "False", "momentum": "0.9", "use_global_stats": "0"}
    norm = {"op": "BatchNorm", "name": "norm", "inputs": [[0, 0], [1, 0], [2, 0]], key: arguments}
    nodes = [*({"op": "null", "name": name, "inputs": []} for name in names), norm]
    text = json.dumps({"nodes": nodes, "arg_nodes": [0, 1, 2], "heads": [[3, 0]]})
    case = make_case("batch_norm", (4, 3, 5), eps=2e-5)
    moving = {f"norm_{name}": case.inputs[name] for name in ("moving_mean", "moving_var")}
    expected = case.expected()
    given = {name: case.inputs[name] for name in names}
    executor = mx.sym.load_json(text).bind(mx.cpu(), given, aux_states=moving)
    assert_close(executor.forward(is_train=True)[0], expected["y"])
    assert_close(moving["norm_moving_var"], expected["moving_var"])


@pytest.mark.parametrize("max_norm", [*TWO, mx.nd.array([2])], ids=repr)
@pytest.mark.parametrize(
    "collect", [list, tuple, iter, lambda arrays: dict(enumerate(arrays)).values()]
)
def test_clip(max_norm, collect):
    arrays = [mx.nd.array([6]), mx.nd.array([8])]
    assert clip_global_norm(collect(arrays), max_norm) == 10
    assert [array.asscalar() for array in arrays] == pytest.approx([1.2, 1.6])
