"""Finds kubectl's documents among prompts, banners and logs, and gives a list's items one at a time."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from corewarden.dumps.window import NotJsonError, Window
from corewarden.formats.documents import Item, yaml_values
from corewarden.model.errors import InputError

# An object or a list can begin with one of these keys.
_KEY = "(?:apiVersion|api_version|kind|items|metadata|spec|status)"
_GAP = r"\s{0,500}"
_FLOW = rf"(?:\[{_GAP})?\{{{_GAP}"
_YAML_START = (
    rf"^[ ]{{0,200}}(?:-[ ]{{1,9}}){{0,9}}(?:&\S{{1,99}}\s{_GAP})?(?:{_FLOW})?'?{_KEY}'?:\s"
    rf'|^(?:-[ ])?"{_KEY}":\s'
    r"|^[\w.-]{1,99}:[ ]&"  # This is an anchor for the objects below it.
    rf'|^---[ ][{{\[&!]{_GAP}[^"\s]'
    rf'|^---[ ]{_FLOW}"{_KEY}"'
    r"|^!!(?:map|seq)\s"  # This begins the canonical form.
    rf"""|^(?:-[ ])?\?[ ](?:[|>]-?\s{_GAP})?["']?{_KEY}\b"""
)
_JSON_START = rf'\{{{_GAP}(?:"|\Z)|\[{_GAP}[\[{{]|^\[{_GAP}(?:\][ ]*$|\Z)'
_START = re.compile(rf"(?m)(?P<yaml>{_YAML_START})|(?:^[ \t]{{1,200}})?(?:{_JSON_START})")
_LINE_START = re.compile(r"(?m)^")
_LAID_OUT = re.compile(r"[{\[][ \t]{0,200}\n")
_OF_KUBERNETES = re.compile(rf'{_FLOW}"{_KEY}"')
_NEXT = re.compile(_GAP + _OF_KUBERNETES.pattern)
_INSIDE = re.compile(rf"{_GAP}[,\]}}]")
_NOT_FIRST = r"""["']?(?!apiVersion)\w"""  # The key `apiVersion` would begin the next dump.
_OTHER_KEY = _NOT_FIRST + r"""[\w./ -]{0,99}["']?:(?:[ ](?![^\n"'{]{0,200}:[ ])[^\n]{0,200})?\n{1,9}"""
_YAML_LINE = (
    r"[\s#]|[-?:]\s|(?:---|\.\.\.)\s|<<:|!!(?:map|seq)\s|%(?:YAML|TAG)[ ]|\Z"
    # Any other key looks like "Warning: x", and is one only if the same document goes on below it.
    rf"""|(?:{_OTHER_KEY}){{1,5}}(?:[ ]{{1,200}}\S|-[ ]|(?=["']?[a-z]){_NOT_FIRST}[\w.-]{{0,99}}["']?:\s)"""
    # This is a key, unlike "bash: warning: x".
    r"""|["']?[a-z][\w.-]{0,99}["']?:(?:$|[ ](?![^\n"'{]{0,200}:[ ]))"""
    rf"|{_FLOW}\w{{1,99}}:|[\]}}],?(?:\s|\Z)"
)
_YAML_END = re.compile(rf"(?m)^(?!{_YAML_LINE})")
_YAML_GOES_ON = re.compile(r"[^\n]{0,1000}\n[ ]{1,200}(?:- )?[a-z][\w./-]{0,300}:\s")
# It must begin a line. Saying so after the literal makes the search many times faster than `^`.
_LOGS = re.compile(r"==== START (?<![^\n]==== START )(logs for container \S{1,300} of pod \S{1,400} ====)")
_LOGS_END = re.compile("==== END ")  # It can stand anywhere, since a log need not end its last line.


def values(chunks: Iterable[str]) -> Iterator[Any]:
    """Each document. The items of a list come before it, each as an `Item`, and are left out of it."""
    window = Window(_without_logs(chunks))
    follows = False  # True if a document follows directly on another.
    while found := window.seek(_START):
        if found["yaml"]:
            yield from _yaml(window)
        else:
            yield from _json(window, alone=follows or window.match(_LINE_START) is not None)
        follows = window.match(_NEXT) is not None


def _without_logs(chunks: Iterable[str]) -> Iterator[str]:
    """The text without the containers' logs of `cluster-info dump`, which can hold anything, even pods."""
    window = Window(chunks)
    while True:
        yield from window.until(_LOGS)
        if not (start := window.match(_LOGS)):
            return
        end = f"==== END {start[1]}"
        while (seen := window.peek(len(end))) != end:
            if not seen:
                raise InputError(f"it is cut short, in the {start[1].rstrip(' =')}")
            window.skip(1)
            yield from ("\n" * passed.count("\n") for passed in window.until(_LOGS_END))
        window.skip(len(end))


def _yaml(window: Window) -> Iterator[Any]:
    line, first = window.line, window.peek(1)
    window.skip(1)
    yield from yaml_values(chain(first, window.until(_YAML_END)), first_line=line, items=True)
    if not window.match(_START) and window.match(_YAML_GOES_ON):
        raise InputError(f"its YAML is broken by other text at line {window.line}")


def _json(window: Window, *, alone: bool) -> Iterator[Any]:
    opening, line = window.next_character(), window.line
    laid_out = window.match(_LAID_OUT) is not None
    meant = laid_out or (alone and window.match(_OF_KUBERNETES) is not None)
    document: Any = []
    try:
        if not (meant and window.match(_OF_KUBERNETES)):
            document = window.value()  # It is most likely part of a log line.
            if not _holds_pods(document) and not (alone and document == []):
                return
        elif opening == "[":
            yield from _items(window, depth=1)
        else:
            document = {}
            yield from _members(window, document)
    except NotJsonError as error:
        if meant or not window.peek(1):
            raise InputError(f"it is cut short or is not JSON (line {window.line}: {error})") from None
        return
    if _holds_pods(document) and window.match(_INSIDE):
        raise InputError(f"it is cut short: the start of the document around line {line} is missing")
    yield document


def _holds_pods(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_holds_pods, value))
    return isinstance(value, dict) and (
        _holds_pods(value.get("items")) or (isinstance(value.get("metadata"), dict) and "spec" in value)
    )


def _members(window: Window, document: dict[str, Any]) -> Iterator[Item]:
    for _ in _each(window, "}"):
        if not isinstance(key := window.value(), str) or window.next_character() != ":":
            raise NotJsonError("Expecting a name and ':'")
        window.skip(1)
        if window.next_character() == "[" and key == "items":
            document[key] = []
            yield from _items(window, depth=2)
        else:
            document[key] = window.value(depth=1)


def _items(window: Window, depth: int) -> Iterator[Item]:
    return (Item(window.value(depth)) for _ in _each(window, "]"))


def _each(window: Window, closing: str) -> Iterator[None]:
    """Stop at each element of the object or array that opens here."""
    window.skip(1)
    if window.next_character() != closing:
        yield
        while (following := window.next_character()) == ",":
            window.skip(1)
            window.next_character()
            yield
        if following != closing:
            raise NotJsonError(f"Expecting ',' or '{closing}'")
    window.skip(1)
