"""The shape of a snapshot's JSON: a line for each value, with its path and its type."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec import inspect

from corewarden.model.cpuset import CpuSet
from corewarden.model.snapshot import Snapshot

_SCALARS = {
    inspect.StrType: "text",
    inspect.IntType: "integer",
    inspect.FloatType: "number",
    inspect.BoolType: "boolean",
    inspect.NoneType: "null",
}
_LISTS = inspect.VarTupleType, inspect.ListType, inspect.FrozenSetType, inspect.SetType


@dataclass(frozen=True)
class Field:
    name: str  # as "Class.field"
    path: str
    parent: str
    required: bool


class Schema:
    def __init__(self, root: type = Snapshot) -> None:
        self.fields: list[Field] = []
        self.lines = list(self._lines(inspect.type_info(root), "$"))

    def _lines(self, kind: inspect.Type, path: str) -> Iterator[str]:
        if isinstance(kind, inspect.DataclassType):
            yield f"{path} object"
            for field in kind.fields:
                own = f"{path}.{field.name}"
                self.fields.append(Field(f"{kind.cls.__name__}.{field.name}", own, path, field.required))
                yield from self._lines(field.type, own)
        elif isinstance(kind, inspect.UnionType):
            for member in kind.types:
                yield from self._lines(member, path)
        elif isinstance(kind, inspect.DictType):
            yield f"{path} map"
            yield from self._lines(kind.key_type, f"{path}.KEY")
            yield from self._lines(kind.value_type, f"{path}.*")
        elif isinstance(kind, _LISTS):
            yield f"{path} list"
            yield from self._lines(kind.item_type, f"{path}[]")
        elif isinstance(kind, inspect.TupleType):
            yield f"{path} list"
            for index, item in enumerate(kind.item_types):
                yield from self._lines(item, f"{path}[{index + 1}/{len(kind.item_types)}]")
        elif isinstance(kind, inspect.EnumType):
            yield from (f"{path} {member.name}={member.value}" for member in kind.cls)
        elif isinstance(kind, inspect.CustomType) and kind.cls is CpuSet:
            yield f"{path} cpu-list"
        elif type(kind) in _SCALARS:
            yield f"{path} {_SCALARS[type(kind)]}"
        else:
            raise TypeError(f"{path} is {kind}, which a snapshot cannot hold")
