"""Reads an NDArray's key of integers and slices."""


def scattered_part(key, tuple shape):
    """For a tuple of integers and slices that go forwards, gives the slice operators' begin, end and
    step, the shape of the part, and that shape with a 1 for each integer.

    None for any other key, and for a part that is empty or in one piece, which stock makes a view.
    """
    if type(key) is not tuple or not 0 < len(key) <= len(shape) or 0 in shape:
        return None
    cdef list begins = [], ends = [], steps = [], kept = [], counts = []
    cdef bint has_rows = False, is_scattered = False
    cdef Py_ssize_t axis, length, begin, end, step, count
    for axis in range(len(key)):
        index, length = key[axis], shape[axis]
        if type(index) is int and -length <= index < length:
            begin, count, step = index % length, 1, 1
            begins.append(begin)
            ends.append(begin + 1)
            steps.append(1)
        elif type(index) is slice:
            try:
                begin, end, step = index.indices(length)
            except (TypeError, ValueError, OverflowError):
                return None
            if step < 0 or end <= begin:
                return None
            count = (end - begin - 1) // step + 1
            # Where the key leaves an end open, a graph that autograd records does so too.
            begins.append(None if index.start is None else begin)
            ends.append(None if index.stop is None else end)
            steps.append(None if index.step is None else step)
            kept.append(count)
        else:
            return None
        counts.append(count)
        is_scattered |= (has_rows and count < length) or (count > 1 and step > 1)
        has_rows |= count > 1
    if not is_scattered:
        return None
    rest = shape[len(key) :]
    return (tuple(begins), tuple(ends), tuple(steps)), tuple(kept) + rest, tuple(counts) + rest
