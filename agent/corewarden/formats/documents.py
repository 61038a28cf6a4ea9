"""JSON or YAML text to plain values, within limits that keep a hostile file from costing much."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import yaml

from corewarden.model.errors import InputError, quoted

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000  # what YAML aliases may add to a file, once expanded

_SPACE = re.compile(r"\s*")
_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]{0,18})")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NO_KEY = object()
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


class Item(NamedTuple):
    """One element of a document's list, handed over as soon as it is read."""

    value: Any


def load_documents(text: str) -> list[Any]:
    """Every document in the text: JSON values one after another, or a YAML stream."""
    if text.lstrip()[:1] in ("{", "["):
        try:
            return list(_json(text))
        except json.JSONDecodeError as error:
            if not re.search(r"^---", text, re.MULTILINE):
                raise InputError(f"it is cut short or is not JSON ({error})") from None
    return list(yaml_values([text]))


def _json(text: str) -> Iterator[Any]:
    at = 0
    while (blank := _SPACE.match(text, at)) and blank.end() < len(text):
        value, at = decode_json(text, blank.end())
        yield value


def part(value: object, *keys: str) -> dict[str, Any]:
    """The mapping that lies under these keys, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def decode_json(text: str, at: int = 0, *, depth: int = 0) -> tuple[Any, int]:
    """The value that starts at `at`, `depth` levels down in its document, and where it ends."""
    try:
        value, end = _DECODER.raw_decode(text, at)
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    level: list[Any] = [[value]]
    for _ in range(depth, MAX_DEPTH + 1):
        level = [
            child
            for each in level
            for child in (each.values() if type(each) is dict else each)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return value, end
    raise InputError(_TOO_DEEP)


def yaml_values(chunks: Iterable[str], *, first_line: int = 1, items: bool = False) -> Iterator[Any]:
    """Each document. With `items`, the elements of its list come before it and are left out of it."""
    # PyYAML's own composer recurses in C without a limit, and builds a second tree of the whole file.
    builder = _Builder(items)
    try:
        for event in yaml.parse(_Stream(chunks), Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            builder.feed(event)
            if builder.ready and (value := builder.ready.pop()) is not None:
                yield value
    except (yaml.YAMLError, UnicodeError) as error:
        mark = getattr(error, "problem_mark", None)
        why = getattr(error, "problem", None) or getattr(error, "reason", "")
        if "nesting depth" in str(why):  # libyaml reads ahead, and can reach its own limit first
            raise InputError(_TOO_DEEP) from None
        raise InputError(
            f"it is neither JSON nor YAML ({f'line {mark.line + first_line}: ' if mark else ''}{why})"
        ) from None


class _Stream:
    def __init__(self, chunks: Iterable[str]) -> None:
        self._chunks = filter(None, chunks)

    def read(self, _size: int = -1, /) -> str:
        return next(self._chunks, "")


class _Open:
    """A list or mapping whose end has not been read yet."""

    def __init__(self, value: Any, anchor: str | None, first: int) -> None:
        self.value, self.anchor, self.first = value, anchor, first
        self.key: object = _NO_KEY
        self.height = 1


class _Builder:
    """Builds values from parser events. Tags are ignored: a value is what its text looks like."""

    def __init__(self, items: bool) -> None:
        self.ready: list[Any] = []
        self._items = items
        self._open = [_Open(self.ready, None, 0)]
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # the value, how many it holds, and how deep
        self._values = self._aliased = 0

    def feed(self, event: yaml.Event) -> None:
        if isinstance(event, yaml.ScalarEvent):
            self._values += 1
            self._add(event.value if event.style else _plain(event.value), event.anchor, 1, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(self._open) > MAX_DEPTH:
                raise InputError(_TOO_DEEP)
            empty: object = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._open.append(_Open(empty, event.anchor, self._values))
            self._values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            done = self._open.pop()
            self._add(done.value, done.anchor, self._values - done.first, done.height)
        elif isinstance(event, yaml.AliasEvent):
            self._alias(event.anchor or "")

    def _alias(self, name: str) -> None:
        if name not in self._anchors:
            raise InputError(f"its YAML alias {quoted(name)} refers to nothing that is complete before it")
        value, size, height = self._anchors[name]
        weight = size + (len(value) // 100 if isinstance(value, str) else 0)
        self._values += weight
        self._aliased += weight
        if self._aliased > MAX_ALIASED_VALUES:
            raise InputError(f"its YAML aliases expand to more than {MAX_ALIASED_VALUES:,} values")
        if len(self._open) + height > MAX_DEPTH + 1:
            raise InputError(_TOO_DEEP)
        self._add(value, None, size, height)

    def _add(self, value: Any, anchor: str | None, size: int, height: int) -> None:
        if anchor:
            self._anchors[anchor] = value, size, height
        parent = self._open[-1]
        parent.height = max(parent.height, height + 1)
        if isinstance(parent.value, list):
            depth = len(self._open)
            if self._items and (depth == 2 or (depth == 3 and self._open[1].key == "items")):
                self.ready.append(Item(value))
            else:
                parent.value.append(value)
        elif parent.key is _NO_KEY:
            if height:
                raise InputError("it has a YAML key that is a list or a mapping")
            parent.key = str(value)
        else:
            self._put(parent.value, parent.key, value)
            parent.key = _NO_KEY

    @staticmethod
    def _put(mapping: dict[object, Any], key: object, value: Any) -> None:
        if key == "<<":
            for merged in value if isinstance(value, list) else [value]:
                for name, each in merged.items() if isinstance(merged, dict) else ():
                    mapping.setdefault(name, each)
        elif key in ("items", "metadata") and key in mapping:
            # Keeping only the last would make the pods of the other dumps look deleted.
            raise InputError("it holds several YAML dumps with no `---` line between them")
        else:
            mapping[key] = value


def _plain(text: str) -> object:
    """Fractions and dates stay text, which is how Kubernetes' quantities and times are read anyway."""
    return int(text) if _INTEGER.fullmatch(text) else _WORDS.get(text, text)


_DECODER = json.JSONDecoder(parse_int=_plain)
