"""Sets of CPU ids, or of NUMA node ids, in the kernel's list format."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from corewarden.model.errors import InputError, quoted

MAX_IDS = 8192  # Linux cannot be built with a larger NR_CPUS.
_RANGE = re.compile(r"([0-9]{1,12})(?:-([0-9]{1,12}))?")


class CpuSet:
    """An immutable set, kept as a bit mask. It iterates in ascending order."""

    __slots__ = ("_bits",)

    def __init__(self, ids: Iterable[int] = ()) -> None:
        bits = 0
        for cpu in ids:
            if not 0 <= cpu < MAX_IDS:
                raise InputError(f"{cpu} is not a CPU id: they run from 0 to {MAX_IDS - 1}")
            bits |= 1 << cpu
        self._bits = bits

    @classmethod
    def from_bits(cls, bits: int) -> CpuSet:
        made = cls.__new__(cls)
        made._bits = bits
        return made

    @classmethod
    def from_mask(cls, text: str) -> CpuSet:
        """Read the kernel's hexadecimal form, such as `ff,00000001`."""
        if not re.fullmatch(r"[0-9a-fA-F][0-9a-fA-F,]*", text := text.strip()):
            raise InputError(f"{quoted(text)} is not a CPU mask")
        return cls.from_bits(int(text.replace(",", ""), 16))

    @property
    def bits(self) -> int:
        return self._bits

    @property
    def mask(self) -> str:
        """The kernel's hexadecimal form, with a comma after each 32 bits, since it refuses longer groups."""
        shifts = reversed(range(0, self._bits.bit_length() or 1, 32))
        return ",".join(f"{self._bits >> shift & 0xFFFFFFFF:08x}" for shift in shifts)

    @classmethod
    def parse(cls, text: str) -> CpuSet:
        """Read a list such as `0,4-7`. Blank text is the empty set."""
        text = text.strip(" \t\r\n\0")
        bits = 0
        for part in text.split(",") if text else ():
            found = _RANGE.fullmatch(part.strip())
            if not found:
                raise _malformed(text, f"{quoted(part)} is neither a number nor a range such as 4-7")
            first, last = int(found[1]), int(found[2] or found[1])
            if last < first:
                raise _malformed(text, f"the range {first}-{last} runs backwards")
            if last >= MAX_IDS:
                raise _malformed(text, f"{last} is above the highest possible CPU, {MAX_IDS - 1}")
            bits |= (2 << last) - (1 << first)
        return cls.from_bits(bits)

    def __str__(self) -> str:
        parts = []
        bits = self._bits
        while bits:
            lowest = bits & -bits
            past = (bits + lowest) & ~bits  # The carry stops just past the lowest run of ones.
            first, last = lowest.bit_length() - 1, past.bit_length() - 2
            parts.append(str(first) if first == last else f"{first}-{last}")
            bits &= -past
        return ",".join(parts)

    def __repr__(self) -> str:
        return f"CpuSet({str(self)!r})"

    def __iter__(self) -> Iterator[int]:
        bits = self._bits
        while bits:
            lowest = bits & -bits
            yield lowest.bit_length() - 1
            bits ^= lowest

    def __len__(self) -> int:
        return self._bits.bit_count()

    def __bool__(self) -> bool:
        return self._bits != 0

    def __contains__(self, cpu: int) -> bool:
        return cpu >= 0 and bool(self._bits >> cpu & 1)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CpuSet) and self._bits == other._bits

    def __hash__(self) -> int:
        return hash(self._bits)

    def __or__(self, other: CpuSet) -> CpuSet:
        return CpuSet.from_bits(self._bits | other._bits)

    def __and__(self, other: CpuSet) -> CpuSet:
        return CpuSet.from_bits(self._bits & other._bits)

    def __sub__(self, other: CpuSet) -> CpuSet:
        return CpuSet.from_bits(self._bits & ~other._bits)

    def __le__(self, other: CpuSet) -> bool:
        return not self._bits & ~other._bits

    def isdisjoint(self, other: CpuSet) -> bool:
        return not self._bits & other._bits


EMPTY = CpuSet()


def union(sets: Iterable[CpuSet]) -> CpuSet:
    bits = 0
    for each in sets:
        bits |= each._bits
    return CpuSet.from_bits(bits)


def _malformed(text: str, why: str) -> InputError:
    return InputError(f"{quoted(text)} is not a CPU list: {why}")
