"""YAML scalars, typed as Kubernetes types them: by go-yaml v2's rules, and then through JSON.

Those rules are neither YAML 1.1's nor 1.2's, so no Python loader has them. `y` is true, `010` and `0o10` are
both 8, `1e3` is a number, and `1:30` and dates stay text.
"""

import base64
import binascii
import math
import re

from corewarden.model.errors import InputError, quoted

TAG_PREFIX = "tag:yaml.org,2002:"

_WORDS: dict[str, object] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL"), None),
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"), False),
    **{sign + word: math.inf for sign in ("", "+", "-") for word in (".inf", ".Inf", ".INF")},
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
}
_INTEGER = re.compile(
    r"[-+]?(?:0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})"
)
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}(?:[Tt ].*)?")
_STRAY_UNDERSCORE = re.compile(r"(?<![0-9])_|_(?![0-9])")
_NUMBER_STARTS = frozenset("0123456789+-.")
_TYPES_BY_TAG = {"null": (type(None),), "bool": (bool,), "int": (int,), "float": (int, float)}


def plain_value(text: str) -> object:
    """The value of a scalar that has neither quotes nor a tag."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in _NUMBER_STARTS:
        return text
    if text[0] == "." and _STRAY_UNDERSCORE.search(text):
        return text
    digits = text.replace("_", "")
    if found := _INTEGER.fullmatch(digits):
        number = int(digits, 8 if found["octal"] else 0)
        if -(2**63) <= number < 2**64:
            return number
    if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)):
        return float(digits)
    return text


def tagged_value(text: str, tag: str) -> object:
    """The value of a scalar with a tag such as `!!int`. Under a tag that is not known, it is text."""
    name = tag.removeprefix(TAG_PREFIX) if tag.startswith(TAG_PREFIX) else ""
    if name == "binary":
        try:
            return base64.b64decode(text.replace("\n", "").encode(), validate=True).decode(errors="replace")
        except binascii.Error:
            raise InputError(f"{quoted(text)} is tagged !!binary, but is not base64") from None
    if name in _TYPES_BY_TAG:
        value = plain_value(text)
        if type(value) not in _TYPES_BY_TAG[name]:
            raise InputError(f"{quoted(text)} does not fit its tag !!{name}")
        return value
    if name == "timestamp" and not _DATE.fullmatch(text):
        raise InputError(f"{quoted(text)} does not fit its tag !!{name}")
    return text


def json_number(number: float) -> int | float:
    """The number as it reaches the apiserver: Go writes `30.0` as `30`, so it fits a field of integers."""
    if not math.isfinite(number):
        raise InputError("a number is infinite or not a number, which JSON cannot hold")
    if number.is_integer() and abs(number) < 2**63:
        return int(number)
    return number


def json_key(key: object) -> str:
    """The text that a mapping's key becomes in JSON."""
    if isinstance(key, str):
        return key
    if isinstance(key, bool):
        return "true" if key else "false"
    if isinstance(key, int | float):
        return str(key)
    raise InputError("a key is empty, a list or a mapping")
