"""The per-array loop of the clipping functions."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uintptr_t

# mxop_clip_global_norm, in src/mxnet/ops/training/clip_global_norm.cc
ctypedef const char* (*Clip)(void**, size_t, size_t, double, void*, int, void**) noexcept nogil


def enqueue_clip(
    uintptr_t function, str name, tuple arrays, type array_type, size_t measured, limit, bint float64
):
    cdef size_t count = len(arrays), index
    cdef double max_norm = 0
    cdef void* max_norm_array = NULL
    cdef void* norm = NULL
    cdef const char* error
    if isinstance(limit, array_type):
        max_norm_array = <void*> <uintptr_t> limit.handle.value
    else:
        max_norm = limit
    cdef void** handles = <void**> PyMem_Malloc(count * sizeof(void*))
    if handles == NULL:
        raise MemoryError()
    try:
        for index in range(count):
            array = arrays[index]
            if not isinstance(array, array_type):
                raise ValueError(
                    f"{name}: arrays[{index}] must be an NDArray, but is a {type(array).__name__}"
                )
            if not array.writable:
                raise ValueError(f"{name}: arrays[{index}] is read-only")
            handles[index] = <void*> <uintptr_t> array.handle.value
        # NaiveEngine runs the job here and now.
        with nogil:
            error = (<Clip> function)(
                handles, count, measured, max_norm, max_norm_array, float64, &norm
            )
    finally:
        PyMem_Free(handles)
    if error != NULL:
        raise ValueError(f"{name}: {error.decode('utf-8', 'replace')}")
    return <uintptr_t> norm
