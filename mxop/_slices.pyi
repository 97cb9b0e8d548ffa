from typing import Any

Shape = tuple[int, ...]

def scattered_part(key: Any, shape: Shape) -> tuple[tuple[Any, Any, Any], Shape, Shape] | None: ...
