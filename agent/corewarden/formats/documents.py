"""JSON or YAML text to plain values, within limits that keep a hostile file from costing much.

libyaml parses the YAML. The values are built here from its events, because PyYAML's own composer recurses in
C without a limit, cannot hand over a long list item by item, and merges otherwise than Kubernetes does.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from corewarden.formats.scalars import TAG_PREFIX, json_key, json_number, plain_value, tagged_value
from corewarden.model.errors import InputError, quoted

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000  # YAML aliases may add this many values to a file.

Place = tuple[str | int, ...]  # A place in a document has a key or an index for each level.

_NOT_BLANK = re.compile(r"\S")
_MERGE_KEY = object()
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


class Item(NamedTuple):
    """One element of a document's list, handed over as soon as it is read."""

    value: Any


def load_documents(text: str) -> list[Any]:
    """Every document in the text: JSON values one after another, or a YAML stream."""
    if text.lstrip()[:1] not in ("{", "["):
        return list(yaml_values([text]))
    try:
        return [value for value, _, _ in json_values(text)]
    except json.JSONDecodeError as error:
        try:
            return list(yaml_values([text]))
        except InputError as yaml_error:
            raise neither_json_nor_yaml(error, yaml_error) from None


def neither_json_nor_yaml(json_error: json.JSONDecodeError, yaml_error: InputError) -> InputError:
    """The more helpful of the two errors, for text that begins with a bracket."""
    if re.match(r'[\s\[]*\{\s*"', json_error.doc) and not json_error.doc.startswith("---", json_error.pos):
        return InputError(f"it is cut short or is not JSON ({json_error})")
    return yaml_error


def part(value: object, *keys: str) -> dict[str, Any]:
    """The mapping that lies under these keys, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def sequence(value: object, key: str) -> list[Any]:
    """The list that a mapping has under this key, or an empty one."""
    items = part(value).get(key)
    return items if isinstance(items, list) else []


def json_values(text: str) -> Iterator[tuple[Any, int, int]]:
    """Each JSON value, with the offsets at which it starts and ends."""
    end = 0
    while start := _NOT_BLANK.search(text, end):
        value, end = decode_json(text, start.start())
        yield value, start.start(), end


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


def _json_float(text: str) -> int | float:
    return json_number(float(text))


# Python refuses to convert a very long integer, and `plain_value` does not try to.
_DECODER = json.JSONDecoder(parse_int=plain_value, parse_float=_json_float, parse_constant=str)


def yaml_values(chunks: Iterable[str], *, first_line: int = 1, items: bool = False) -> Iterator[Any]:
    """Each document that is not empty. With `items`, its list's elements come first, and not in it."""
    values = YamlReader(items=items).read(chunks, first_line)
    return (value for value in values if value is not None)


def find_lines(text: str, places: Collection[Place], first_line: int = 1) -> dict[Place, int]:
    """The line of each place in the text's first document, by the parser's marks.

    A value that is absent, or that comes from an alias, gets the line of the nearest value that encloses it.
    """
    paths = {place: [place[:length] for length in range(len(place) + 1)] for place in places}
    recorder = _LineRecorder({step for path in paths.values() for step in path})
    # JSON allows keys that are too long for YAML. The lines that were found before such a key still hold.
    with suppress(InputError):
        next(recorder.read([text], first_line), None)
    return {
        place: first_line + max(recorder.lines.get(step, 0) for step in path) for place, path in paths.items()
    }


class _Stream:
    """The pieces of a text, as a file that libyaml can read."""

    def __init__(self, chunks: Iterable[str]) -> None:
        self._chunks = filter(None, chunks)

    def read(self, _size: int = -1, /) -> str:
        return next(self._chunks, "")


@dataclass(slots=True)
class _Open:
    """A list or mapping whose end has not been read yet."""

    value: Any
    anchor: str | None
    values_before: int
    key: object = None  # This key's value comes next.
    height: int = 1
    repeated_keys: set[object] = field(default_factory=set)


class _Anchored(NamedTuple):
    value: Any
    size: int  # It holds this many values.
    height: int


class YamlReader:
    """Builds values from the parser's events. The limit on aliases holds for all that one reader reads."""

    def __init__(self, *, items: bool = False) -> None:
        self._items = items
        self._ready: list[Any] = []
        self._open = [_Open(self._ready, None, 0)]
        self._anchors: dict[str, _Anchored] = {}
        self._values = 0
        self._aliased = 0

    def read(self, chunks: Iterable[str], first_line: int = 1) -> Iterator[Any]:
        """Each document, an empty one as None. Nothing is parsed beyond the one that is asked for."""
        event = None
        try:
            for event in yaml.parse(_Stream(chunks), Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
                self._feed(event)
                if self._ready:
                    yield self._ready.pop()
        except InputError as error:
            if event is None or event.start_mark is None:
                raise
            raise InputError(f"{error} (line {first_line + event.start_mark.line})") from None
        except (yaml.YAMLError, UnicodeError) as error:
            raise _syntax_error(error, first_line) from None

    def _feed(self, event: yaml.Event) -> None:
        if isinstance(event, yaml.ScalarEvent):
            self._values += 1
            self._add(self._scalar(event), event.anchor, 1, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(self._open) > MAX_DEPTH:
                raise InputError(_TOO_DEEP)
            empty: object = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._open.append(_Open(empty, event.anchor, self._values))
            self._values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            done = self._open.pop()
            self._add(done.value, done.anchor, self._values - done.values_before, done.height)
        elif isinstance(event, yaml.AliasEvent):
            self._alias(event.anchor or "")
        elif isinstance(event, yaml.DocumentStartEvent):
            self._anchors.clear()

    def _expects_key(self) -> bool:
        parent = self._open[-1]
        return parent.key is None and isinstance(parent.value, dict)

    def _scalar(self, event: yaml.ScalarEvent) -> object:
        if event.value == "<<" and self._expects_key():
            if event.implicit[0] or event.tag == f"{TAG_PREFIX}merge":
                return _MERGE_KEY
            return event.value
        if event.tag:
            value = tagged_value(event.value, event.tag)
        elif event.style:
            return event.value
        else:
            value = plain_value(event.value)
        return json_number(value) if isinstance(value, float) else value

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
        if self._open[-1].key is _MERGE_KEY and isinstance(value, list):
            raise InputError(f"its YAML alias {quoted(name)} is a list, which `<<` cannot merge")
        self._add(value, None, size, height)

    def _add(self, value: Any, anchor: str | None, size: int, height: int) -> None:
        if anchor:
            self._anchors[anchor] = _Anchored("<<" if value is _MERGE_KEY else value, size, height)
        parent = self._open[-1]
        parent.height = max(parent.height, height + 1)
        if isinstance(parent.value, list):
            depth = len(self._open)
            if self._items and (depth == 2 or (depth == 3 and self._open[1].key == "items")):
                self._ready.append(Item(value))
            else:
                parent.value.append(value)
        elif parent.key is None:
            parent.key = value if value is _MERGE_KEY else json_key(value)
        elif parent.key is _MERGE_KEY:
            _merge(parent.value, value)
            parent.key = None
        else:
            if parent.key in parent.value and len(self._open) == 2:
                self._refuse_joined_documents(parent)
            parent.value[parent.key] = value
            parent.key = None

    def _refuse_joined_documents(self, document: _Open) -> None:
        """Refuse files that were joined without `---`, of which only the last would be seen."""
        document.repeated_keys.add(document.key)
        if "items" in document.repeated_keys or {"kind", "metadata"} <= document.repeated_keys:
            raise InputError("it holds several YAML documents with no `---` line between them")


def _merge(mapping: dict[str, Any], merged: object) -> None:
    """Apply `<<`. Unlike in the YAML standard, it overrides the keys that stand before it."""
    sources = merged if isinstance(merged, list) else [merged]
    for source in reversed(sources):
        if not isinstance(source, dict):
            raise InputError(f"`<<` merges only mappings, not {quoted(source)}")
        mapping.update(source)


def _syntax_error(error: Exception, first_line: int) -> InputError:
    why = getattr(error, "problem", None) or getattr(error, "reason", "")
    if "nesting depth" in str(why):  # libyaml reads ahead, and can reach its own limit first.
        return InputError(_TOO_DEEP)
    mark = getattr(error, "problem_mark", None)
    where = f"line {mark.line + first_line}: " if mark else ""
    return InputError(f"it is neither JSON nor YAML ({where}{why})")


class _LineRecorder(YamlReader):
    """Notes the line, counted from 0, of each wanted key or list item."""

    def __init__(self, wanted: Collection[Place]) -> None:
        super().__init__()
        self._wanted = wanted
        self.lines: dict[Place, int] = {}

    def _feed(self, event: yaml.Event) -> None:
        if isinstance(event, yaml.NodeEvent) and self._expects_key():
            super()._feed(event)
            self._note(event)
            return
        if isinstance(event, yaml.NodeEvent) and isinstance(self._open[-1].value, list):
            self._note(event)
        super()._feed(event)

    def _note(self, event: yaml.Event) -> None:
        steps = (
            len(each.value) if isinstance(each.value, list) else str(each.key) for each in self._open[1:]
        )
        place: Place = tuple(steps)
        if place in self._wanted and event.start_mark:
            self.lines[place] = event.start_mark.line
