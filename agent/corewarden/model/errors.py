"""Errors whose text is meant for the operator, and is shown without a traceback."""

from collections.abc import Sequence


class CorewardenError(Exception):
    """An error whose text names the cause and, where there is one, the way out."""


class InputError(CorewardenError, ValueError):
    """A flag, file or value is malformed."""


class SourceError(CorewardenError):
    """Something on the node or in the cluster cannot be read or written now."""

    @property
    def errno(self) -> int | None:
        """The number of the OSError that it was raised from, if it was."""
        return getattr(self.__cause__, "errno", None)

    @property
    def why(self) -> str:
        return getattr(self.__cause__, "strerror", str(self))


class DamagedCheckpointError(SourceError):
    """A checkpoint or configuration that kubelet could not parse either."""


class RefusedError(CorewardenError):
    """Going on would harm the node."""


def some(names: Sequence[str]) -> str:
    """The first name, and how many more there are."""
    if len(names) > 1:
        return f"{names[0]} (and {len(names) - 1} more)"
    return names[0] if names else ""


def first_of(names: Sequence[str], count: int) -> str:
    """The first `count` names, and how many more there are."""
    shown = ", ".join(names[:count])
    if len(names) > count:
        return f"{shown} and {len(names) - count:,} more"
    return shown


def quoted(value: object, limit: int = 60) -> str:
    """Text from outside, made short and safe to print."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


class CannotTellError(Exception):
    """A rule raises this if it could not look everywhere. What it found until then stands."""
