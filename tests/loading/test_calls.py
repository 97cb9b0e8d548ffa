"""The compiled version of MXNet's Python for each call behaves as the original does."""

from mxop._cli.run.timings import FILE, Timings

from support import run_python

CALLS = """
    import itertools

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
    show(lambda: mx.np.sin(x))
    show(lambda: mx.np.sin(mx.np.ones((2, 2)), out=out))
    show(lambda: mx.nd.sin([1]))
    show(lambda: mx.nd.sum(x, axis="é"))
    show(lambda: mx.nd.dot(x, mx.nd.ones(3)))

    grid = np.arange(12.5, 0, -1)[:12].reshape(3, 4)
    for source in grid, grid.T, grid[::-2, 1:], grid.astype(">i4"), grid > 4, grid[:0], np.array(2):
        for dtype in None, "float16", np.uint8, "float64", "complex64":
            show(lambda: mx.nd.array(source, dtype=dtype))
    for source in [1.5, 300], ((1, 2), [3, 4]), [], [[1], [2, 3]], ["a"], [grid], [True, None]:
        for dtype in None, "int32", np.uint8, "complex64", "no dtype":
            show(lambda: mx.nd.array(source, dtype=dtype))
    show(lambda: mx.nd.array(np.array(["a"])))
    show(lambda: mx.nd.array(np.ma.masked_less(grid, 3)))
    show(lambda: mx.nd.array(grid, "cpu"))
    with mx.cpu(1):
        print(mx.nd.array(grid).ctx, mx.nd.array(grid, mx.cpu()).ctx)
    for array in x.copyto(mx.cpu_pinned(0)), mx.np.ones(1, "int8", ctx=mx.cpu(2)), x.tostype("csr"):
        with array.ctx:
            print(vars(array.ctx), array.dtype, mx.current_context())
    with mx.np_shape():
        print(x.shape, x.tostype("csr").shape, mx.np.array(1).shape, mx.np.ones((0, 2)).shape)

    for shape in (4,), (-1, 1), ([0, 2],), ((1, -3),), (3,), (5,), (-1, -1), (2.0, 2), (), ((),):
        show(lambda: x.reshape(*shape))
    show(lambda: x.reshape(np.int64(4)))
    show(lambda: x.reshape(-1, 0, reverse=True))
    show(lambda: x.tostype("csr").reshape(4))
    x.writable = False
    show(lambda: x.reshape(4))
    show(lambda: x[1])
    x.writable = True
    for index, array in itertools.product([0, 1, 2, -1, -3, True], [x, x[0], mx.np.ones((2, 1))]):
        show(lambda: array[index])
        show(lambda: array._at(index))
    for shape in 3, [2, 1], (0, 2), (-1,), (2**16, 2**16), (2.0,), (1,) * 9:
        for dtype in np.int8, "float16", np.complex64, float:
            show(lambda: mx.nd.full(shape, 7, dtype=dtype))
    for value in 2, 0.5, True, np.nan, np.float32(3), "a":
        show(lambda: out.__setitem__(slice(None), value) or out)

    # A second call finds its arguments parsed, unless they were wrong or had to be rewritten.
    for _ in range(2):
        show(lambda: mx.nd.sum(x, axis=0))
        show(lambda: mx.nd.sum(x, axis=1))
        show(lambda: mx.nd.max(x, axis=1))
        show(lambda: mx.nd.sum(x, axes=1))
        show(lambda: mx.nd.swapaxes(x, 0, 1))

    block = mx.gluon.nn.Dense(1, weight_initializer="ones")
    block.initialize(ctx=mx.cpu(1))
    for inputs in [x.copyto(mx.cpu(1))], [x], [[x]], [None], [x, mx.sym.var("b")]:
        show(lambda: block(*inputs))

    a = mx.sym.var("a")
    both = mx.nd.CachedOp(mx.sym.Group([a + 1, mx.sym.cast_storage(a, "csr")]))
    show(lambda: both(x))
    show(lambda: both(x, x))
    show(lambda: both(x, wrong=1))
    show(lambda: mx.nd.CachedOp(a * 2)(x, out=out))
    show(lambda: mx.nd.CachedOp(a.as_np_ndarray() * 2)(x.as_np_ndarray()))
    show(mx.sym.Group([a + 1, mx.sym.cast_storage(a, "csr")]).bind(mx.cpu(), [x]).forward)

    for stype, devices in ("default", [0]), ("default", [1, 2]), ("row_sparse", [0]):
        weight = mx.gluon.Parameter("weight", shape=(2, 2), stype=stype)
        show(weight.data)
        weight.initialize("ones", [mx.cpu(each) for each in devices])
        show(weight.data)
        show(lambda: weight.data(mx.cpu(1)))
"""


def test_results_and_errors_are_stocks():
    is_ours = "    assert 'Calls' in repr(mx.nd.register._imperative_invoke)"
    ours = run_python("    import mxop; mxop.load()" + CALLS + is_ours, MXOP_REPLACE="calls")
    assert ours.stdout == run_python(CALLS).stdout


def test_the_engine_may_be_hooked_twice_for_the_same_purpose(tmp_path):
    code = """
        import mxop; mxop.load()
        library = mxop._library.open_library()
        assert not library.mxop_time_kernels(sys.argv[1].encode())
        for _ in range(2):
            assert not library.mxop_time_jobs()
        copy = mx.nd.ones(2).copyto(mx.cpu(1))
        # A job's time is recorded after it completes, but before its thread runs the next one.
        (copy + 1).wait_to_read()
    """
    run_python(code, tmp_path / FILE)
    lines = Timings(tmp_path).lines.values()
    assert [line.calls for line in lines if line.operator == "copying arrays"] == [1]


def test_functions_that_are_compiled_at_their_first_call_are_stocks():
    code = """
        import contextlib, hashlib, inspect, itertools

        def show(each, *parts):
            print(each.__module__, each.__name__, hashlib.sha1(repr(parts).encode()).hexdigest())

        modules = [module for name, module in sorted(sys.modules.items()) if name[:6] == "mxnet."]
        functions = [
            each
            for module in modules
            for each in vars(module).values()
            if inspect.isfunction(each) and each.__code__.co_filename == "<string>"
            if each.__globals__.get("__name__", "").endswith(".register")
        ]
        print(sum("_compiled" in each.__code__.co_names for each in functions))
        for each in functions:
            show(each, each.__qualname__, str(inspect.signature(each)), each.__doc__)
        x = mx.nd.arange(4, dtype="int32").reshape(2, 2)
        print(mx.nd.concat(x, x, dim=0), mx.nd.sum(x, 1, True), mx.nd.abs(data=x, out=x) is x)
        print(mx.sym.FullyConnected(mx.sym.var("x"), num_hidden=2, attr={"__a__": "b"}).tojson())
        for register in mx.nd.register, mx.sym.register:
            with contextlib.suppress(AttributeError, IndexError):  # in stock; after the last
                for index in itertools.count():
                    register._compiled(index)
        for each in functions:
            show(each, each.__code__.co_code, each.__code__.co_names)
    """
    late, *ours = run_python(code).stdout.splitlines()
    late_in_stock, *stock = run_python(code, MXOP_REPLACE="none").stdout.splitlines()
    assert int(late) > 2000 and int(late_in_stock) == 0 and len(ours) == len(stock)
    assert not [pair for pair in zip(ours, stock) if pair[0] != pair[1]][:3]
