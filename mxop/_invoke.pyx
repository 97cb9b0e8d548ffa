"""What MXNet's Python does for each call of an operator, without ctypes."""

from ctypes import c_void_p, cast
from math import prod

from mxop._patches.compatibility import plain_numbers

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport INT32_MAX, int64_t, uint32_t, uintptr_t

ctypedef int (*Invoke)(
    void*, int, void**, int*, void***, int, const char**, const char**, const int**
) noexcept nogil
ctypedef int (*InvokeGraph)(void*, int, void**, int*, void***, const int**) noexcept nogil
ctypedef int (*GetShape)(void*, int*, const int**) noexcept nogil
ctypedef int (*GetContext)(void*, int*, int*) noexcept nogil
ctypedef int (*GetNumber)(void*, int*) noexcept nogil
ctypedef int (*Reshape)(void*, int, int64_t*, bint, void**) noexcept nogil
ctypedef int (*At)(void*, uint32_t, void**) noexcept nogil
ctypedef int (*Create)(const uint32_t*, uint32_t, int, int, int, int, void**) noexcept nogil
ctypedef int (*GetOutputs)(void*, uint32_t*, void***) noexcept nogil
ctypedef int (*Free)(void*) noexcept nogil

cdef enum:
    MOST_AXES = 8


cdef void* address_of(handle) except? NULL:
    return <void*> <uintptr_t> (handle.value or 0)


cdef void* function_at(function) except? NULL:
    return address_of(cast(function, c_void_p))


cdef bytes text_of(value):
    text = str(value)
    return (plain_numbers(text) if "np." in text else text).encode()


cdef bint is_short_shape(shape):
    if type(shape) not in (tuple, list) or not 0 < len(shape) <= MOST_AXES:
        return False
    for length in shape:
        if type(length) is not int or not -INT32_MAX < length < INT32_MAX:
            return False
    return True


cdef class Calls:
    """Its functions stand for those of MXNet's that have their names."""

    cdef Invoke invoke
    cdef InvokeGraph invoke_graph
    cdef GetShape get_shape
    cdef GetContext get_context
    cdef GetNumber get_dtype, get_storage
    cdef GetOutputs get_outputs
    cdef Reshape reshape
    cdef At at
    cdef Create create
    cdef Free free
    cdef object check_call, array_type, numpy_type, base_type, makers, verify, verify_numpy
    cdef object context_type, dtypes

    def __init__(self, mx):
        self.invoke = <Invoke> function_at(mx.base._LIB.MXImperativeInvokeEx)
        self.invoke_graph = <InvokeGraph> function_at(mx.base._LIB.MXInvokeCachedOpEx)
        self.get_shape = <GetShape> function_at(mx.base._LIB.MXNDArrayGetShapeEx)
        self.get_context = <GetContext> function_at(mx.base._LIB.MXNDArrayGetContext)
        self.get_dtype = <GetNumber> function_at(mx.base._LIB.MXNDArrayGetDType)
        self.get_storage = <GetNumber> function_at(mx.base._LIB.MXNDArrayGetStorageType)
        self.get_outputs = <GetOutputs> function_at(mx.base._LIB.MXExecutorOutputs)
        self.context_type, self.dtypes = mx.Context, mx.nd.ndarray._DTYPE_MX_TO_NP
        self.reshape = <Reshape> function_at(mx.base._LIB.MXNDArrayReshape64)
        self.at = <At> function_at(mx.base._LIB.MXNDArrayAt)
        self.create = <Create> function_at(mx.base._LIB.MXNDArrayCreateEx)
        self.free = <Free> function_at(mx.base._LIB.MXNDArrayFree)
        self.check_call, self.makers = mx.base.check_call, mx._global_var
        self.array_type, self.base_type = mx.nd.NDArray, mx.nd._internal.NDArrayBase
        self.verify = mx.nd.register._verify_all_legacy_ndarrays
        self.numpy_type, self.verify_numpy = mx.np.ndarray, mx.nd.register._verify_all_np_ndarrays

    def _verify_all_legacy_ndarrays(self, op_name, func_name, args, out):
        for array in (*args, out):
            if array is not None and type(array) is not self.array_type:
                return self.verify(op_name, func_name, args, out)

    def _verify_all_np_ndarrays(self, op_name, func_name, args, out):
        for array in (*args, out):
            if array is not None and type(array) is not self.numpy_type:
                return self.verify_numpy(op_name, func_name, args, out)

    def _imperative_invoke(self, uintptr_t op, ndargs, keys, vals, out, is_np_op, output_is_list):
        given = () if out is None else (out,) if isinstance(out, self.base_type) else out
        cdef list arrays = [*ndargs, *given]
        cdef list texts = [key.encode() for key in keys] + [text_of(value) for value in vals]
        cdef int inputs = len(ndargs), count = len(given), arguments = len(keys), status, index
        cdef const int* storages = NULL
        cdef void** handles = <void**> PyMem_Malloc((len(arrays) + len(texts) + 1) * sizeof(void*))
        if handles == NULL:
            raise MemoryError()
        cdef const char** words = <const char**> (handles + len(arrays))
        cdef void** outputs = NULL if out is None else handles + inputs
        try:
            for index in range(len(arrays)):
                handles[index] = address_of(arrays[index].handle)
            for index in range(len(texts)):
                words[index] = <bytes> texts[index]
            with nogil:
                status = self.invoke(
                    <void*> op, inputs, handles, &count, &outputs, arguments, words,
                    words + arguments, &storages,
                )
        finally:
            PyMem_Free(handles)
        if status:
            self.check_call(status)
        if out is not None:
            return out
        return self.wrap_all(outputs, storages, count, is_np_op, output_is_list)

    def shape(self, array):
        cdef int rank, axis
        cdef const int* lengths
        if self.get_shape(address_of(array.handle), &rank, &lengths):
            self.check_call(-1)
        return None if rank == -1 else tuple([lengths[axis] for axis in range(rank)])

    def context(self, array):
        cdef int kind, number
        if self.get_context(address_of(array.handle), &kind, &number):
            self.check_call(-1)
        context = self.context_type.__new__(self.context_type)
        context.device_typeid, context.device_id, context._old_ctx = kind, number, None
        return context

    def dtype(self, array):
        cdef int number
        if self.get_dtype(address_of(array.handle), &number):
            self.check_call(-1)
        return self.dtypes[number]

    def reshaper(self, stock):
        """For an array's reshape."""

        def reshape(array, *given, **options):
            shape = given[0] if len(given) == 1 and type(given[0]) is not int else given
            if options or type(array) is not self.array_type or not is_short_shape(shape):
                return stock(array, *given, **options)
            cdef int64_t lengths[MOST_AXES]
            cdef int rank = len(shape), status
            cdef void* handle = address_of(array.handle)
            for axis in range(rank):
                lengths[axis] = shape[axis]
            with nogil:
                status = self.reshape(handle, rank, lengths, False, &handle)
            self.check_call(status)
            view = self.wrap(<uintptr_t> handle, 0, False)
            view.writable = array.writable
            # MXNet's C++ allows a smaller view, for which stock raises its own error.
            return view if prod(self.shape(view)) == prod(self.shape(array)) else stock(array, *given)

        reshape.__doc__ = stock.__doc__
        return reshape

    def row_getter(self, stock):
        """For an array's _at, which a DataLoader calls for each sample."""

        def _at(array, idx):
            cdef bint is_numpy = type(array) is self.numpy_type
            is_dense = is_numpy or type(array) is self.array_type
            if not (is_dense and type(idx) is int and 0 <= idx < INT32_MAX):
                return stock(array, idx)
            cdef void* handle = address_of(array.handle)
            self.check_call(self.at(handle, idx, &handle))
            row = self.wrap(<uintptr_t> handle, 0, is_numpy)
            row.writable = array.writable
            return row

        return _at

    def allocator(self, stock):
        """For _new_alloc_handle."""
        numbers = {kind: number for number, kind in self.dtypes.items() if type(kind) is type}

        def _new_alloc_handle(shape, ctx, delay_alloc, dtype=self.dtypes[0]):
            is_usual = type(dtype) is type and dtype in numbers and is_short_shape(shape)
            if not is_usual or min(shape) < 0 or prod(shape) > INT32_MAX:
                return stock(shape, ctx, delay_alloc, dtype)
            cdef uint32_t lengths[MOST_AXES]
            cdef void* handle = NULL
            for axis in range(len(shape)):
                lengths[axis] = shape[axis]
            cdef int status = self.create(
                lengths, len(shape), ctx.device_typeid, ctx.device_id, bool(delay_alloc),
                numbers[dtype], &handle,
            )
            self.check_call(status)
            return c_void_p(<uintptr_t> handle)

        return _new_alloc_handle

    def context_finder(self, stock):
        """For _gather_type_ctx_info, with which each call of a block looks at its inputs."""

        def _gather_type_ctx_info(args):
            if isinstance(args, list) and len(args) == 1 and isinstance(args[0], self.array_type):
                context = args[0].ctx
                return False, True, {context}, context
            return stock(args)

        return _gather_type_ctx_info

    def graph_caller(self, stock):
        """For a CachedOp's __call__."""

        def __call__(graph, *arrays, **options):
            if options:
                return stock(graph, *arrays, **options)
            cdef int inputs = len(arrays), count = 0, status, index
            cdef void* op = address_of(graph.handle)
            cdef void** outputs = NULL
            cdef const int* storages = NULL
            cdef void** handles = <void**> PyMem_Malloc((inputs + 1) * sizeof(void*))
            if handles == NULL:
                raise MemoryError()
            try:
                for index in range(inputs):
                    handles[index] = address_of(arrays[index].handle)
                with nogil:
                    status = self.invoke_graph(op, inputs, handles, &count, &outputs, &storages)
            finally:
                PyMem_Free(handles)
            if status:
                self.check_call(status)
            return self.wrap_all(outputs, storages, count, graph.is_np_sym, False)

        return __call__

    def outputs_getter(self):
        """For an executor's _get_outputs, which each forward pass calls."""

        def _get_outputs(executor):
            cdef uint32_t count, index
            cdef void** handles
            cdef int storage
            self.check_call(self.get_outputs(address_of(executor.handle), &count, &handles))
            # MXNet reuses that list in later calls.
            addresses, outputs = [<uintptr_t> handles[index] for index in range(count)], []
            for address in addresses:
                self.check_call(self.get_storage(<void*> <uintptr_t> address, &storage))
                outputs.append(self.wrap(address, storage, False))
            return outputs

        return _get_outputs

    cdef wrap_all(self, void** outputs, const int* storages, int count, bint is_numpy, bint as_list):
        cdef list results = [
            self.wrap(<uintptr_t> outputs[index], storages[index], is_numpy) for index in range(count)
        ]
        return results[0] if count == 1 and not as_list else results

    cdef wrap(self, uintptr_t address, int storage, bint is_numpy):
        handle = c_void_p(address)
        if storage != 0:
            make = self.makers._np_ndarray_cls if is_numpy else self.makers._ndarray_cls
            return make(handle, stype=storage)
        kind = self.numpy_type if is_numpy else self.array_type
        array = kind.__new__(kind)
        array.handle, array.writable = handle, True
        return array

    def finalizer(self):
        """For an array's __del__."""

        def __del__(array):
            cdef void* handle = NULL if array.handle is None else address_of(array.handle)
            cdef int status
            with nogil:
                status = self.free(handle)
            if status:
                self.check_call(status)

        return __del__


def data_getter(stock):
    """For Parameter.data, which a block calls on all its parameters each time."""

    def data(parameter, ctx=None):
        arrays = parameter._data
        if arrays is not None and len(arrays) == 1 and parameter._stype == "default":
            if ctx is None or parameter._ctx_list[0] == ctx:
                return arrays[0]
        return stock(parameter, ctx)

    data.__doc__ = stock.__doc__
    return data
