"""Kubernetes resource quantities, exactly."""

import math
import re
from fractions import Fraction

from corewarden.model.errors import InputError, quoted

_FORM = re.compile(
    r"\+?([0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE]([+-]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]))?"
)
_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate("num_kMGTPE", start=-3)},
    **{f"{suffix}i": Fraction(1024) ** power for power, suffix in enumerate("KMGTPE", start=1)},
}


def _parse(value: object) -> Fraction:
    found = _FORM.fullmatch(str(value).strip()) if isinstance(value, str | int | float) else None
    if not found:
        raise InputError(f"{quoted(value)} is not a quantity such as 2, 500m or 256Mi")
    number, exponent, suffix = found.groups()
    return Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _SUFFIXES[suffix or "_"])


def parse_millis(value: object) -> int:
    """Thousandths, rounded up as Kubernetes does."""
    return math.ceil(_parse(value) * 1000)


def parse_bytes(value: object) -> int:
    return math.ceil(_parse(value))
