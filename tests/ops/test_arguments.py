"""Arguments as people write them, and as old symbol files hold them."""

import json

import mxnet as mx
import pytest

from gluon_utils import clip_global_norm
from mxop._opinfo._data import TWO

from operators import check, make_case
from support import assert_close
from table import rows_of


@pytest.mark.parametrize(
    ("operator", "name", "value", "spellings"),
    rows_of("spellings"),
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
    ("operator", "name", "spelling", "cause"), rows_of("unclear"), ids=lambda part: str(part)[:20]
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
    executor = mx.sym.load_json(text).bind(mx.cpu(), given, {"x": case.dy * 0}, aux_states=moving)
    assert_close(executor.forward(is_train=True)[0], expected["y"])
    executor.backward(case.dy)
    mx.nd.waitall()  # executors do not tell the engine that they write auxiliary states
    assert_close(moving["norm_moving_var"], expected["moving_var"])


@pytest.mark.parametrize("max_norm", [*TWO, mx.nd.array([2])], ids=repr)
@pytest.mark.parametrize(
    "collect", [list, tuple, iter, lambda arrays: dict(enumerate(arrays)).values()]
)
def test_clip(max_norm, collect):
    arrays = [mx.nd.array([6]), mx.nd.array([8])]
    assert clip_global_norm(collect(arrays), max_norm) == 10
    assert [array.asscalar() for array in arrays] == pytest.approx([1.2, 1.6])
