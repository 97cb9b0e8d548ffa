from typing import Any

class Part:
    begin: tuple[int | None, ...]
    end: tuple[int | None, ...]
    step: Any
    shape: tuple[int, ...]
    unsqueezed: tuple[int, ...]
    first: int
    size: int
    is_scattered: bool
    is_whole: bool

def part_at(key: Any, shape: tuple[int, ...]) -> Part | None: ...
