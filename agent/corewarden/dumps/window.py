"""A text of any length, read forwards with only a little of it in memory."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from corewarden.formats.documents import decode_json

REACH = 2048  # No pattern may look further ahead than this.
_FIRST_TRY = 1 << 15
_NOT_BLANK = re.compile(r"\S")


class NotJsonError(Exception):
    """The window is left where the decoder gave up."""


class Window:
    def __init__(self, chunks: Iterable[str]) -> None:
        self._chunks = iter(chunks)
        self._text, self._at = "", 0
        self._dropped = 0  # This many characters came before `_text`.
        # The second is a place in `_text`, and the first is the number of its line.
        self._line, self._counted = 1, 0

    @property
    def offset(self) -> int:
        return self._dropped + self._at

    @property
    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def peek(self, size: int) -> str:
        self._fill(size)
        return self._text[self._at : self._at + size]

    def rest(self) -> Iterator[str]:
        yield self._text[self._at :]
        yield from self._chunks

    def skip(self, size: int) -> None:
        self._at += size

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        self._fill(REACH)
        return pattern.match(self._text, self._at)

    def until(self, pattern: re.Pattern[str]) -> Iterator[str]:
        """Move up to the next match, or to the end, giving the text on the way."""
        while True:
            sure = len(self._text) - REACH if self._fill(2 * REACH) else len(self._text)
            found = pattern.search(self._text, self._at)
            stop = min(found.start(), sure) if found else sure
            passed, self._at = self._text[self._at : stop], stop
            if passed:
                yield passed
            if stop < sure or stop == len(self._text):
                return

    def seek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        for _ in self.until(pattern):
            pass
        return self.match(pattern)

    def next_character(self) -> str:
        """Move past white space, and return the next character, or "" at the end."""
        found = self.seek(_NOT_BLANK)
        return found[0] if found else ""

    def value(self, depth: int = 0) -> Any:
        """The JSON value that starts here, which lies `depth` levels down in its document."""
        # The decoder gets a slice, because each of its errors costs as much as all the text before it.
        size = _FIRST_TRY
        while True:
            text = self.peek(size)
            try:
                value, end = decode_json(text, depth=depth)
            except json.JSONDecodeError as error:
                end = len(text) if error.msg.startswith("Unterminated") else error.pos
                if len(text) < size or end < size - REACH:
                    self.skip(end)
                    raise NotJsonError(error.msg.removesuffix(" at").removesuffix(" starting")) from None
            else:
                if end < size - REACH or len(text) < size:
                    self.skip(end)
                    return value
            size *= 4

    def _fill(self, size: int) -> bool:
        """Read ahead until `size` characters are held. Return False if fewer are left."""
        if (held := len(self._text) - self._at) >= size:
            return True
        parts = []
        while held < size and (chunk := next(self._chunks, None)) is not None:
            parts.append(chunk)
            held += len(chunk)
        if parts:
            self._line = self.line
            kept = min(self._at, 1)  # One character stays, so that `^` can see whether a line starts here.
            self._dropped += self._at - kept
            self._text = "".join([self._text[self._at - kept :], *parts])
            self._at = self._counted = kept
        return held >= size
