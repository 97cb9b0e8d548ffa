def enqueue_clip(
    function: int, arrays: tuple[object, ...], array_type: type, max_norm: float, float64: bool
) -> int:
    """Call the library's mxop_clip_global_norm, and return the norm's handle, or 0 for GPUs."""
