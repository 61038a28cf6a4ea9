"""Finds a checkpoint or a ledger in what was copied from a terminal."""

import re
from enum import Enum

from corewarden.dumps.window import NotJsonError, Window
from corewarden.model.errors import InputError

_OBJECT = re.compile(r'\{\s{0,500}"')
_KEYS = "policyName|defaultCpuSet|machineState|entries|podEntries|checksum|dataChecksum|ledger|sha256"
_OURS = re.compile(rf'(?i)\{{\s{{0,500}}"(?:(?:{_KEYS})"|data"\s{{0,9}}:\s{{0,9}}"\{{)')


class Holds(Enum):
    """What a file is, and the flag that takes it."""

    CPU = "kubelet's CPU checkpoint", "--cpu-state"
    LEDGER = "manage mode's ledger", "--cpu-state"
    MEMORY = "kubelet's memory checkpoint", "--memory-state"
    PODS = "kubectl's output", "--pods"


_SIGNS = {
    Holds.PODS: r'\b(apiVersion|items|metadata)"?\s*:|(?m:^(NAMESPACE +)?NAME )',
    Holds.LEDGER: r'"ledger"\s*:\s*\{',
    Holds.MEMORY: "(?i)machineState",
    Holds.CPU: "(?i)defaultCpuSet",
}


def looks_like(text: str) -> Holds | None:
    return next((holds for holds, sign in _SIGNS.items() if re.search(sign, text)), None)


def find_checkpoint(text: str, flag: str) -> tuple[Holds | None, str]:
    """The one document that `flag` takes. Failing that, text in which a parser can find the fault."""
    window = Window([text])
    found: dict[str, Holds] = {}
    while window.seek(_OBJECT):
        start, ours = window.offset, window.match(_OURS)
        try:
            keys = {key.lower() for key in window.value()}
        except NotJsonError:
            if ours:
                return looks_like(text[start:]), text[start:]
            continue
        if keys & {"policyname", "datachecksum"} or keys >= {"ledger", "version"}:
            document = text[start : window.offset]
            if "ledger" in keys:
                found[document] = Holds.LEDGER
            elif re.search(_SIGNS[Holds.MEMORY], document):
                found[document] = Holds.MEMORY
            else:
                found[document] = Holds.CPU
    fitting = {document: holds for document, holds in found.items() if holds.value[1] == flag}
    if len({"".join(document.split()) for document in fitting}) > 1:
        raise InputError(f"it holds {len(fitting)} different checkpoints or ledgers. Keep the one to check.")
    for document, holds in (fitting or found).items():
        return holds, document
    return None, text
