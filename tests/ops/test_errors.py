"""Bad calls are refused at once, with the cause, and leave every array as it was."""

import mxnet as mx
import numpy as np
import pytest

from operators import make_case, run
from support import from_mx, to_mx
from table import RECORDS, rows_of

pytestmark = pytest.mark.usefixtures("context")


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize(
    ("operator", "inputs", "arguments", "cause"), rows_of("bad_calls"), ids=str
)
def test_bad_call(operator, inputs, arguments, cause, explicit):
    case = make_case(operator, (2, 3, 4, 5), explicit=explicit)
    case.inputs.update(
        {name: to_mx(np.ones(shape), dtype) for name, (shape, dtype) in inputs.items()}
    )
    before = list(map(from_mx, case.inputs.values()))
    with pytest.raises(mx.MXNetError, match=cause) as caught, mx.autograd.train_mode():
        case.function(mx.nd)(*case.inputs.values(), **arguments)
    assert case.counted[0] in str(caught.value)
    np.testing.assert_equal(list(map(from_mx, case.inputs.values())), before)


@pytest.mark.parametrize(
    "operator", [record.name for record in RECORDS if record.has_explicit_name]
)
@pytest.mark.parametrize("cause", ["shape", "dtype"])
def test_wrong_output_or_head_gradient(operator, cause):
    case = make_case(operator, (3, 3, 3))

    def unlike(array):
        shape = (*(array.shape[:-1] or [1]), 5) if cause == "shape" else array.shape
        return to_mx(np.ones(shape), "float16" if cause == "dtype" else "float32")

    wrong = unlike(case.heads()[0])
    with pytest.raises(mx.MXNetError, match=f"out must have {cause}"):
        case.call(out=wrong)
    assert (wrong.asnumpy() == 1).all()

    case.dy = unlike(case.dy)
    with pytest.raises(mx.MXNetError, match=f"head gradient must have {cause}"):
        run(case)
        mx.nd.waitall()
    mx.nd.waitall()


def test_softmax_binds_with_float_lengths_as_in_stock():
    symbol = mx.sym.mxop_softmax(mx.sym.var("x"), mx.sym.var("length"), use_length=True)
    executor = symbol.simple_bind(mx.current_context(), x=(2, 3))
    with pytest.raises(mx.MXNetError, match="length must have dtype int32 or int64"):
        executor.forward()[0].wait_to_read()


def test_binding_names_the_cause_too():
    symbol = mx.sym.BatchNorm(mx.sym.var("x"), axis=2, name="norm")
    with pytest.raises(mx.MXNetError, match=r"norm: BatchNorm: axis 2 is out of range"):
        symbol.infer_shape(x=(2, 3))
