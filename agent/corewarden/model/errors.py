"""Errors whose text is meant for the operator, and is shown without a traceback."""

from collections.abc import Sequence


class CorewardenError(Exception):
    """Names the cause and, where there is one, the way out."""


class InputError(CorewardenError, ValueError):
    """A flag, file or value is malformed."""


class SourceError(CorewardenError):
    """Something on the node or in the cluster cannot be read or written now."""

    @property
    def errno(self) -> int | None:
        """Of the OSError that it was raised from."""
        return getattr(self.__cause__, "errno", None)

    @property
    def why(self) -> str:
        return getattr(self.__cause__, "strerror", str(self))


class DamagedCheckpointError(SourceError):
    """A checkpoint or configuration that kubelet could not parse either."""


class RefusedError(CorewardenError):
    """Going on would harm the node."""


def some(names: Sequence[str]) -> str:
    return "".join(names[:1]) + (f" (and {len(names) - 1} more)" if len(names) > 1 else "")


def first_of(names: Sequence[str], count: int) -> str:
    return ", ".join(names[:count]) + (f" and {len(names) - count:,} more" if len(names) > count else "")


def quoted(value: object, limit: int = 60) -> str:
    """Outside text, made short and safe to print."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


class CannotTellError(Exception):
    """Raised by a rule that could not look everywhere. What it found first stands."""
