"""What the JSON of kubelet's CPU and memory checkpoints have in common."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from corewarden.kubelet.checksums import data_checksum
from corewarden.model.errors import DamagedCheckpointError, SourceError, quoted
from corewarden.model.state import CHECKSUM_MISMATCH

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class State:
    fields: dict[str, Any]  # keys in lower case, since Go matches them in any case
    checksum: int
    data: str | None  # the text that the checksum covers, in the formats that wrap the state in a string

    def get(self, key: str, kind: type[T]) -> T:
        return shaped(self.fields.get(key.lower()), kind, key)

    def defects(self, known: Iterable[str], checksums: Iterable[int]) -> tuple[str, ...]:
        """Verify the checksum. `checksums` are those that the `known` fields can have."""
        if self.data is not None:
            sound = self.checksum == data_checksum(self.data)
        elif self.checksum and self.checksum in checksums:
            sound = True
        elif strange := self.fields.keys() - {"checksum", *map(str.lower, known)}:
            raise unknown_shape(f"it has a field {quoted(min(strange))}")
        else:
            sound = not self.checksum  # kubelet does not verify a checksum of 0
        name = "checksum" if self.data is None else "dataChecksum"
        return () if sound else (f"its {name}, {self.checksum or 'missing or 0'}, {CHECKSUM_MISMATCH}",)


def load_state(text: str) -> State:
    fields = _object(text, "it")
    data = shaped(fields.get("data"), str, "data")
    wrapped = bool(data or fields.get("datachecksum"))  # kubelet then never falls back on the older fields
    checksum = fields.get("datachecksum" if wrapped else "checksum") or 0
    if wrapped:
        fields = _object(data, "its data field")
    if "policyname" not in fields:
        raise unknown_shape("it has no policyName")
    if type(checksum) is not int or not 0 <= checksum < 1 << 64:
        raise DamagedCheckpointError(f"its checksum, {quoted(checksum)}, is not a number that kubelet writes")
    return State(fields, checksum, data if wrapped else None)


def shaped(value: object, kind: type[T], what: str) -> T:
    """As in Go, what is null or left out has its type's zero value."""
    if value is None:
        return kind()
    if type(value) is not kind:
        raise unknown_shape(f"{what} holds {quoted(value)}")
    return value


def unknown_shape(why: str) -> SourceError:
    return SourceError(f"its format is not one that this version of corewarden knows: {why}")


def _object(text: str, what: str) -> dict[str, Any]:
    if not text.strip(" \t\r\n\0"):
        raise DamagedCheckpointError(f"{what} is empty")
    try:
        value = json.loads(text)
    except ValueError as error:
        raise DamagedCheckpointError(f"{what} is cut short or is not JSON ({error})") from None
    except RecursionError:
        raise DamagedCheckpointError(f"{what} is nested too deeply") from None
    if not isinstance(value, dict):
        raise DamagedCheckpointError(f"{what} is not a JSON object")
    return {key.lower(): each for key, each in value.items()}
