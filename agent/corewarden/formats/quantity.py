"""Kubernetes resource quantities, exactly."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from corewarden.model.errors import InputError, quoted

_FORM = re.compile(
    r"\+?([0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE]([+-]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]))?"
)
_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate("num_kMGTPE", start=-3)},
    **{f"{suffix}i": Fraction(1024) ** power for power, suffix in enumerate("KMGTPE", start=1)},
}


def parse_millis(value: object) -> int:
    """The quantity in thousandths, rounded up as Kubernetes does."""
    return _parse(value, 1000)


def parse_bytes(value: object) -> int:
    return _parse(value, 1)


def _parse(value: object, scale: int) -> int:
    scaled = _scaled(str(value).strip()[:100], scale) if isinstance(value, str | int | float) else None
    if scaled is None:
        raise InputError(f"{quoted(value)} is not a quantity such as 2, 500m or 256Mi")
    return scaled


@lru_cache(maxsize=256)  # Fractions are slow, and a node's pods use few quantities.
def _scaled(text: str, scale: int) -> int | None:
    if not (found := _FORM.fullmatch(text)):
        return None
    number, exponent, suffix = found.groups()
    unit = Fraction(10) ** int(exponent) if exponent else _SUFFIXES[suffix or "_"]
    return math.ceil(Fraction(number) * unit * scale)
