"""A cache of one answer, since each pass on a settled node asks what the last one asked."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def remember_last(pure: Callable[P, R]) -> Callable[P, R]:
    """Keep a pure function's last answer, as `lru_cache(1)` would if its arguments could be hashed."""
    last: tuple[object, R] | None = None

    def call(*args: P.args, **keywords: P.kwargs) -> R:
        nonlocal last
        asked, before = (args, keywords), last
        result = before[1] if before and before[0] == asked else pure(*args, **keywords)
        # The newest arguments are kept even if they are equal, because identical objects compare at once.
        last = asked, result
        return result

    return call
