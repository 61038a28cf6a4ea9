"""A manifest file's documents, found as kubectl 1.34 finds them."""

import codecs
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from corewarden.dumps.text import read_bytes
from corewarden.formats.documents import Place, YamlReader, find_lines, json_values, neither_json_nor_yaml
from corewarden.model.errors import InputError

MAX_MANIFEST_BYTES = 64 << 20

_FENCE = re.compile(r"^```.*", re.MULTILINE)
_SEPARATOR = re.compile(r"^---(.*)\n?", re.MULTILINE)
_HELM_SOURCE = re.compile(r"^# Source: (.*)", re.MULTILINE)
# libyaml refuses some of JSON's characters and escapes. None of them decides a line's number.
_NOT_YAML = re.compile(r"(?<=\\)u|[^\t\n -~]")


@dataclass(frozen=True, slots=True)
class Document:
    value: Any
    text: str
    first_line: int
    is_json: bool = False

    def lines(self, places: Collection[Place]) -> dict[Place, int]:
        """The file's line for each place. This parses the text again, so only findings pay for it."""
        text = _NOT_YAML.sub(" ", self.text) if self.is_json else self.text
        return find_lines(text, places, self.first_line)

    @property
    def helm_source(self) -> str:
        """The template that Helm rendered it from, if Helm's comment says so."""
        found = _HELM_SOURCE.search(self.text)
        return found[1].strip() if found else ""


def read_manifest(path: str) -> str:
    """The text of a file, or of standard input for "-". It is UTF-8, or UTF-16 with a byte order mark."""
    data = b"".join(read_bytes(path, MAX_MANIFEST_BYTES))
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace").replace("\r\n", "\n")
    if "\0" in text[:100]:
        raise InputError("it is neither UTF-8 nor UTF-16 with a byte order mark. Save it as UTF-8.")
    if text[:100].lstrip().startswith("```"):
        # A Markdown fence comes along from documentation. Blanking it keeps the lines' numbers.
        return _FENCE.sub("", text)
    return text


def split_documents(text: str) -> list[Document]:
    """JSON values one after another, or YAML documents. YAML may follow one JSON value, but not several."""
    if text.lstrip()[:1] not in ("{", "["):
        return list(_yaml_documents(text, 1))
    documents: list[Document] = []
    line, read = 1, 0
    try:
        for value, start, end in json_values(text):
            line += text.count("\n", read, start)
            documents.append(Document(value, text[start:end], line, is_json=True))
            line += text.count("\n", start, end)
            read = end
    except json.JSONDecodeError as error:
        if len(documents) > 1:
            raise InputError(f"it is cut short or is not JSON ({error})") from None
        try:
            documents += _yaml_documents(text[read:], line)
        except InputError as yaml_error:
            raise neither_json_nor_yaml(error, yaml_error) from None
    return documents


def _yaml_documents(text: str, line: int) -> Iterator[Document]:
    """kubectl cuts the text at each `---` line before it parses, and reads one document from each piece."""
    reader = YamlReader()
    for piece, first_line in _pieces(text, line):
        value = next(reader.read([piece], first_line), None)
        if value is not None:
            yield Document(value, piece, first_line)


def _pieces(text: str, line: int) -> Iterator[tuple[str, int]]:
    """The stretches between `---` lines, each with the number of its first line."""
    start = 0
    for separator in _SEPARATOR.finditer(text):
        piece = text[start : separator.start()]
        separator_line = line + piece.count("\n")
        if separator[1].strip()[:1] not in ("", "#"):
            raise InputError(f"only a comment may follow `---` on its line (line {separator_line})")
        if piece:  # A separator with nothing before it stays in its piece, for the parser to read.
            yield piece, line
            start, line = separator.end(), separator_line + 1
    yield text[start:], line
