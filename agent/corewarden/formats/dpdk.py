"""The CPUs that a DPDK program's arguments name."""

import re
from collections.abc import Iterable

from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.errors import InputError

_MAX_CPUS = 1024  # A larger number is some other program's port or size.
_END = r"""(?=["']?(?:[\s;]|$))"""
_LIST = re.compile(rf"""(?<![^\s"'])(?:-l\s*|--lcores[=\s]\s*)["']?([0-9(][0-9,()@-]{{0,999}}){_END}""")
_MASK = re.compile(rf"""(?<![^\s"'])(?:-c\s*|--coremask[=\s]\s*)["']?(0x)?([0-9a-fA-F]{{1,256}}){_END}""")
# Many programs have a `-c 3`, so a mask without `0x` counts only beside one of these.
_OTHER_OPTIONS = re.compile(r"(?<!\S)(-n\s*[0-9]|--(socket-mem|file-prefix|huge-dir|vdev|in-memory|no-pci))")
# An element is `lcores[@cpus]`, and each side is a number, a range or a group in brackets.
_ELEMENT = re.compile(r"(\([0-9,-]+\)|[0-9-]+)(?:@(\([0-9,-]+\)|[0-9-]+))?")


def named_cpus(words: Iterable[object]) -> CpuSet:
    """The CPUs of the first `-l`, `--lcores` or `-c` in a command, its arguments or a shell script."""
    line = " ".join(map(str, words))
    if found := _LIST.search(line):
        lists = (cpus or lcores for lcores, cpus in _ELEMENT.findall(found[1]))
        try:
            cpus = union(CpuSet.parse(each.strip("()")) for each in lists)
        except InputError:
            return EMPTY
        return cpus if cpus.bits.bit_length() <= _MAX_CPUS else EMPTY
    if (found := _MASK.search(line)) and (found[1] or _OTHER_OPTIONS.search(line)):
        return CpuSet.from_bits(int(found[2], 16))
    return EMPTY
