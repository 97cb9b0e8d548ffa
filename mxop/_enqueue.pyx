"""The per-array loop of clip_global_norm."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uintptr_t

ctypedef const char* (*Clip)(void**, size_t, double, int, void**) noexcept nogil


def enqueue_clip(uintptr_t function, tuple arrays, type array_type, double max_norm, bint float64):
    cdef size_t count = len(arrays), index
    cdef void* norm = NULL
    cdef const char* error
    cdef void** handles = <void**> PyMem_Malloc(count * sizeof(void*))
    if handles == NULL:
        raise MemoryError()
    try:
        for index in range(count):
            array = arrays[index]
            if not isinstance(array, array_type):
                raise ValueError(
                    f"clip_global_norm: arrays[{index}] must be an NDArray, "
                    f"but is a {type(array).__name__}"
                )
            if not array.writable:
                raise ValueError(f"clip_global_norm: arrays[{index}] is read-only")
            handles[index] = <void*> <uintptr_t> array.handle.value
        # NaiveEngine runs the job here and now.
        with nogil:
            error = (<Clip> function)(handles, count, max_norm, float64, &norm)
    finally:
        PyMem_Free(handles)
    if error != NULL:
        raise ValueError(f"clip_global_norm: {error.decode('utf-8', 'replace')}")
    return <uintptr_t> norm
