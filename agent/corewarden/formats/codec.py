"""The model's values as JSON. msgspec does the work, and a CPU set is written in the kernel's list format."""

import json
from functools import lru_cache
from typing import TypeVar

import msgspec

from corewarden.model.cpuset import CpuSet

T = TypeVar("T")

# What a decoder raises for bad input. Text that is not UTF-8 gives a ValueError.
UNDECODABLE = msgspec.DecodeError, ValueError, RecursionError
_LONGEST_CACHED = 256


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=_cpu_list)
    except UnicodeEncodeError:
        # A file's name that is not UTF-8 reaches us with lone surrogates, which become question marks.
        return json.dumps(msgspec.to_builtins(value, enc_hook=_cpu_list), ensure_ascii=False).encode(
            errors="replace"
        )


def decoder(kind: type[T]) -> msgspec.json.Decoder[T]:
    return msgspec.json.Decoder(kind, dec_hook=_cpu_set)


def convert(decoded: object, kind: type[T]) -> T:
    """Checks what the standard library has decoded, which unlike msgspec lets lone surrogates through."""
    return msgspec.convert(decoded, kind, dec_hook=_cpu_set)


def _cpu_list(value: object) -> str:
    if not isinstance(value, CpuSet):
        raise TypeError(f"a {type(value).__name__} has no JSON form")
    return str(value)


def _cpu_set(kind: type, value: object) -> CpuSet:
    if kind is not CpuSet or not isinstance(value, str):
        raise TypeError(f"Expected a {kind.__name__}, got `{type(value).__name__}`")
    return _cached_cpu_set(value) if len(value) <= _LONGEST_CACHED else CpuSet.parse(value)


# Like machines have the same cores, so most lists in a cluster's snapshots have been seen before.
_cached_cpu_set = lru_cache(maxsize=4096)(CpuSet.parse)
