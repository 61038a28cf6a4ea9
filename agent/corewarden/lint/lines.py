"""Which line of a JSON or YAML text holds a value. Only a file with findings pays for this second reading."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import Enum, auto

import yaml

# The document's number, as `load_documents` counts them, and then a key or an index for each level.
Place = tuple[str | int, ...]

_JSON_TOKEN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[][{}\n]|[^][{}\s",:]+')
FLOW_YAML = re.compile(r"\s*\{\s*[A-Za-z]")  # a key without quotes
_NULL = ("", "~", "null")


class _Token(Enum):
    MAPPING = auto()
    LIST = auto()
    END = auto()
    SCALAR = auto()


@dataclass(slots=True)
class _Level:
    place: Place
    mapping: bool
    count: int = 0
    key: str = ""
    key_line: int = 0


def find_lines(text: str, places: Collection[Place]) -> dict[Place, int]:
    """A value that is absent, or that comes from an alias, gets the line of the nearest one above it."""
    wanted = {place[:length] for place in places for length in range(1, len(place) + 1)}
    bracketed = text.lstrip()[:1] in ("{", "[") and not FLOW_YAML.match(text)
    is_json = bracketed and not re.search(r"^---", text, re.MULTILINE)
    found = {place: line for place, line in _walk((_json if is_json else _yaml)(text)) if place in wanted}
    return {
        place: next((found[place[:n]] for n in range(len(place), 0, -1) if place[:n] in found), 1)
        for place in places
    }


def _walk(tokens: Iterator[tuple[_Token, str, int]]) -> Iterator[tuple[Place, int]]:
    levels = [_Level((), mapping=False)]
    for token, text, line in tokens:
        level = levels[-1]
        if token is _Token.END:
            levels.pop()
            continue
        level.count += 1
        if level.mapping and level.count % 2:
            level.key, level.key_line = text, line
            continue
        place = (*level.place, level.key if level.mapping else level.count - 1)
        yield place, level.key_line if level.mapping else line
        if token is not _Token.SCALAR:
            levels.append(_Level(place, token is _Token.MAPPING))


def _json(text: str) -> Iterator[tuple[_Token, str, int]]:
    marks = {"{": _Token.MAPPING, "[": _Token.LIST, "}": _Token.END, "]": _Token.END}
    line = 1
    for found in _JSON_TOKEN.finditer(text):
        word = found[0]
        if word == "\n":
            line += 1
        else:
            yield marks.get(word, _Token.SCALAR), json.loads(word) if word[0] == '"' else word, line


def _yaml(text: str) -> Iterator[tuple[_Token, str, int]]:
    top = False
    for event in yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.ScalarEvent):
            if not top or event.style or event.value not in _NULL:  # empty documents are not counted
                yield _Token.SCALAR, event.value, line
        elif isinstance(event, yaml.AliasEvent):
            yield _Token.SCALAR, "", line
        elif isinstance(event, yaml.CollectionStartEvent):
            yield _Token.MAPPING if isinstance(event, yaml.MappingStartEvent) else _Token.LIST, "", line
        elif isinstance(event, yaml.CollectionEndEvent):
            yield _Token.END, "", line
        top = isinstance(event, yaml.DocumentStartEvent)
