"""Reads an NDArray's key of integers and slices."""

from mxnet.base import _Null

cimport cython
from cpython.slice cimport PySlice_GetIndicesEx


@cython.final
cdef class Part:
    """What a key selects of an array."""

    cdef readonly object begin, end, step  # as the slice operators take them
    cdef readonly tuple shape, unsqueezed  # the second has a 1 for each integer
    cdef readonly Py_ssize_t first, size  # in elements
    cdef readonly bint is_scattered, is_whole


def part_at(key, tuple shape):
    """None unless the key is a tuple of integers and forward slices, and selects something."""
    if type(key) is not tuple or not 0 < len(key) <= len(shape) or 0 in shape:
        return None
    cdef Part part = Part.__new__(Part)
    cdef list begins = [], ends = [], steps = [], kept = [], counts = []
    cdef Py_ssize_t axis, length, begin, end, step, count
    cdef bint has_steps = False
    part.size, part.is_whole = 1, True
    for axis in range(len(key)):
        index, length = key[axis], shape[axis]
        if type(index) is int and -length <= index < length:
            begin, count, step = index % length, 1, 1
            begins.append(begin)
            ends.append(begin + 1)
        elif type(index) is slice:
            try:
                PySlice_GetIndicesEx(index, length, &begin, &end, &step, &count)
            except (TypeError, ValueError):
                return None
            if not 0 < step <= length or count == 0:
                return None
            # Where the key leaves an end open, a graph that autograd records does so too.
            begins.append(None if (<slice> index).start is None else begin)
            ends.append(None if (<slice> index).stop is None else end)
            kept.append(count)
        else:
            return None
        steps.append(step)
        counts.append(count)
        has_steps |= step > 1
        part.is_scattered |= (part.size > 1 and count < length) or (count > 1 and step > 1)
        part.is_whole &= count == length
        part.first, part.size = part.first * length + begin, part.size * count
    rest = shape[len(key) :]
    for length in rest:
        part.first, part.size = part.first * length, part.size * length
    part.begin, part.end = tuple(begins), tuple(ends)
    part.step = tuple(steps) if has_steps else _Null
    part.shape, part.unsqueezed = tuple(kept) + rest, tuple(counts) + rest
    return part
