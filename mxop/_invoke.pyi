from typing import Any, Callable

class Calls:
    def __init__(self, invoke: int, free: int, mx: Any) -> None:
        """Takes the addresses of MXImperativeInvokeEx and MXNDArrayFree, and the package."""

    _verify_all_legacy_ndarrays: Callable[..., None]
    _imperative_invoke: Callable[..., Any]

    def finalizer(self) -> Callable[[Any], None]: ...
