"""Bad calls are refused at once, with the cause, and leave every array as it was."""

import mxnet as mx
import numpy as np
import pytest

from operators import STOCK_NAMES, make_case, run
from support import from_mx, to_mx

pytestmark = pytest.mark.usefixtures("context")

# Operator, inputs to replace as (shape, dtype), arguments, and the cause in the message.
BAD_CALLS = [
    ("l2_normalization", {"x": ((2, 3), "float32")}, {"mode": "channel"}, "at least 3 dimensions"),
    ("l2_normalization", {"x": ((2, 3), "float32")}, {"mode": "spatial"}, "at least 3 dimensions"),
    ("l2_normalization", {"x": ((2, 3), "int32")}, {}, "data must have a floating.*int32"),
    ("l2_normalization", {}, {"mode": "rows"}, "rows"),
    ("l2_normalization", {}, {"eps": -1}, "eps must not be negative"),
    ("l2_normalization", {}, {"eps": np.nan}, "eps"),
    ("l2_normalization", {}, {"axis": 1}, "axis"),
    ("batch_norm", {}, {"axis": 4}, "axis 4 is out of range"),
    ("batch_norm", {}, {"axis": -5}, "axis -5 is out of range"),
    ("batch_norm", {}, {"eps": -1e-3}, "eps must not be negative"),
    ("batch_norm", {}, {"momentum": np.inf}, "momentum"),
    ("batch_norm", {}, {"fix_gamma": "perhaps"}, "fix_gamma"),
    ("batch_norm", {"x": ((2, 3), "uint8")}, {}, "data must have a floating.*uint8"),
    ("batch_norm", {"gamma": ((2,), "float32")}, {}, r"gamma must have shape \[3\].*\[2\]"),
    ("batch_norm", {"moving_var": ((3, 2), "float32")}, {}, "moving_var must have shape"),
    ("batch_norm", {"beta": ((3,), "float16")}, {}, "beta must have dtype float32.*float16"),
    ("batch_norm", {"x": ((2, 3), "float64")}, {}, "gamma must have dtype float64"),
    ("layer_norm", {}, {"axis": 4}, "axis 4 is out of range"),
    ("layer_norm", {}, {"axis": 1}, r"gamma must have shape \[3\].*\[5\]"),
    ("layer_norm", {}, {"eps": -1}, "eps must not be negative"),
    ("layer_norm", {"beta": ((5,), "float16")}, {}, "beta must have dtype float32.*float16"),
    ("layer_norm", {"x": ((2, 5), "int32")}, {}, "data must have a floating.*int32"),
    ("instance_norm", {"x": ((2, 3), "float32")}, {}, "at least 3 dimensions"),
    ("instance_norm", {"beta": ((2,), "float32")}, {}, r"beta must have shape \[3\]"),
    ("group_norm", {"x": ((2, 3), "float32")}, {}, "at least 3 dimensions"),
    ("group_norm", {}, {"num_groups": 0}, "num_groups must be above zero.*but is 0"),
    ("group_norm", {}, {"num_groups": 2}, "num_groups must .*divide the channels.*but is 2"),
    ("group_norm", {}, {"num_groups": 3}, "gamma and beta must have .* 3 groups.*but have 1"),
    ("group_norm", {"gamma": ((3,), "float32")}, {}, r"beta must have shape \[3\]"),
    ("normalize", {"x": ((3, 4), "float32")}, {}, r"data must have shape \(C, H, W\)"),
    ("normalize", {"x": ((3, 4, 4), "bool")}, {}, "data must have .*bool"),
    ("normalize", {}, {"std": 0}, "std must not be zero"),
    ("normalize", {}, {"std": (1, 0, 1)}, "std must not be zero"),
    ("normalize", {}, {"std": (1, 2)}, "std has 2 values.*3 channels"),
    ("normalize", {}, {"mean": (1, 2, 3, 4)}, "mean has 4 values"),
    ("normalize", {}, {"mean": ()}, "mean must not be empty"),
    ("normalize", {}, {"mean": "red"}, "mean must be made of numbers"),
    ("normalize", {}, {"mean": np.nan}, "mean must be finite"),
    ("to_tensor", {"x": ((3, 4), "uint8")}, {}, r"data must have shape \(H, W, C\)"),
    ("to_tensor", {"x": ((3, 4, 1), "bool")}, {}, "data must have .*bool"),
    ("to_normalized_tensor", {"x": ((3, 4), "uint8")}, {}, r"must have shape \(H, W, C\)"),
    ("to_normalized_tensor", {}, {"mean": (1, 2, 3)}, "mean has 3 values.*5 channels"),
    ("to_normalized_tensor", {}, {"std": 0}, "std must not be zero"),
]


def registered_name(operator, explicit):
    return f"mxop_{operator}" if explicit else STOCK_NAMES[operator].replace(".", "_")


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize(("operator", "inputs", "arguments", "cause"), BAD_CALLS, ids=str)
def test_bad_call(operator, inputs, arguments, cause, explicit):
    case = make_case(operator, (2, 3, 4, 5), explicit=explicit)
    case.inputs.update(
        {name: to_mx(np.ones(shape), dtype) for name, (shape, dtype) in inputs.items()}
    )
    before = list(map(from_mx, case.inputs.values()))
    with pytest.raises(mx.MXNetError, match=cause) as caught, mx.autograd.train_mode():
        case.function(mx.nd)(*case.inputs.values(), **arguments)
    assert registered_name(operator, explicit) in str(caught.value)
    np.testing.assert_equal(list(map(from_mx, case.inputs.values())), before)


@pytest.mark.parametrize("operator", STOCK_NAMES)
@pytest.mark.parametrize(
    ("shape", "dtype", "cause"), [((3, 3), "float32", "shape"), ((3, 3, 3), "float16", "dtype")]
)
def test_wrong_output_or_head_gradient(operator, shape, dtype, cause):
    case = make_case(operator, (3, 3, 3))
    wrong = to_mx(np.ones(shape), dtype)
    with pytest.raises(mx.MXNetError, match=f"out must have {cause}"):
        case.function(mx.nd)(*case.inputs.values(), out=wrong)
    assert (wrong.asnumpy() == 1).all()

    case.dy = wrong
    with pytest.raises(mx.MXNetError, match=f"head gradient must have {cause}"):
        run(case)
        mx.nd.waitall()
    mx.nd.waitall()


def test_binding_names_the_cause_too():
    symbol = mx.sym.BatchNorm(mx.sym.var("x"), axis=2, name="norm")
    with pytest.raises(mx.MXNetError, match=r"norm: BatchNorm: axis 2 is out of range"):
        symbol.infer_shape(x=(2, 3))
