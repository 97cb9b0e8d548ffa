def enqueue_clip(
    function: int,
    name: str,
    arrays: tuple[object, ...],
    array_type: type,
    measured: int,
    limit: object,
    float64: bool,
) -> int:
    """Scales all the arrays by the norm of the first `measured`. `limit` is a float or an array.

    Returns the norm's handle, or 0 if an array is on a GPU where mxop's kernels cannot start.
    """
