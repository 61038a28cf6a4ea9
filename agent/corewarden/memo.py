"""On a settled node, each pass asks the pure functions what the last one asked."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def remember_last(pure: Callable[P, R]) -> Callable[P, R]:
    """Like `lru_cache(1)`, for frozen arguments that hold mappings and so cannot be hashed."""
    last: tuple[object, R] | None = None

    def call(*args: P.args, **keywords: P.kwargs) -> R:
        nonlocal last
        asked, before = (args, keywords), last
        # The newest arguments are kept even if equal: what is the same object next time compares at once.
        result = before[1] if before and before[0] == asked else pure(*args, **keywords)
        last = asked, result
        return result

    return call
