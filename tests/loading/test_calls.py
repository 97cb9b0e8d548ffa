"""The compiled version of MXNet's Python for each call behaves as the original does."""

from support import run_python

CALLS = """
    def show(call):
        try:
            results = call()
        except Exception as error:
            return print(type(error).__name__, str(error).splitlines()[-1][:60])
        print(type(results).__name__)
        for each in results if isinstance(results, list) else [results]:
            print(type(each).__name__, each.stype, each.writable, each.asnumpy().tolist())

    x, out, row = mx.nd.arange(4).reshape(2, 2), mx.nd.zeros((2, 2)), mx.nd.zeros((1, 2))
    show(lambda: x + 1)
    show(lambda: mx.nd.split(x, 2))
    show(lambda: mx.nd.split(x, 1))
    show(lambda: mx.nd.split_v2(x, 1))
    show(lambda: mx.nd.split(x, 2, axis=0, out=[row, row.copy()]))
    print(mx.nd.sin(x, out=out) is out)
    show(lambda: mx.nd.cast_storage(x, "csr"))
    show(lambda: mx.nd.sum(x, axis=np.int64(1), name="é"))
    show(lambda: mx.np.split(mx.np.ones(2), 1))
    show(lambda: mx.np.ones(2) * 2)
    show(lambda: mx.nd.sin(mx.np.ones(2)))
    show(lambda: mx.nd.sin(x, out=mx.np.ones((2, 2))))
    show(lambda: mx.nd.sin([1]))
    show(lambda: mx.nd.sum(x, axis="é"))
    show(lambda: mx.nd.dot(x, mx.nd.ones(3)))
"""


def test_results_and_errors_are_stocks():
    is_ours = "    assert 'Calls' in repr(mx.nd.register._imperative_invoke)"
    ours = run_python("    import mxop; mxop.load()" + CALLS + is_ours, MXOP_REPLACE="calls")
    assert ours.stdout == run_python(CALLS).stdout
