def enqueue_clip(
    function: int, arrays: tuple[object, ...], array_type: type, max_norm: float, float64: bool
) -> int:
    """Call the library's mxop_clip_global_norm, and return the norm's handle.

    Returns 0, having done nothing, if an array is on a GPU where mxop's kernels cannot start.
    """
