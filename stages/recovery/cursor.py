"""Reading markup from text that may not all have arrived."""

import re
from typing import Any

from tailrace.pipeline.jsontext import JsonScanner, loads

_SPACE = re.compile(r"\s*")
_NAME = re.compile(r"[\w.:/-]{0,200}")


class Unfinished(Exception):
    """The text ends before the markup does."""


class Mismatch(Exception):
    """This is not the markup that it began as."""


class Cursor:
    """Each method decides only on what it has read, so chunking cannot change an outcome.

    `stopped` says that the model ended the text itself, rather than being cut or still writing.
    `last` says that no more text will come, for whatever reason.
    """

    def __init__(self, text: str, position: int, last: bool, stopped: bool, max_depth: int) -> None:
        self.text = text
        self.position = position
        self.max_depth = max_depth
        self._last = last
        self._stopped = stopped

    def take(self, *literals: str) -> str:
        """Consume the first literal that comes next, after any space. Empty if none does."""
        start = _SPACE.match(self.text, self.position).end()  # type: ignore[union-attr]
        for literal in literals:
            if self.text.startswith(literal, start):
                self.position = start + len(literal)
                return literal
            if not self._last and literal.startswith(self.text[start : start + len(literal)]):
                raise Unfinished
        return ""

    def peek(self, *literals: str) -> bool:
        position = self.position
        found = self.take(*literals)
        self.position = position
        return bool(found)

    def expect(self, *literals: str) -> str:
        if literal := self.take(*literals):
            return literal
        raise Mismatch

    def close(self, *literals: str) -> None:
        """A final marker. Servers swallow it when it is also the model's stop token."""
        if not self.take(*literals):
            if not (self._stopped and _SPACE.fullmatch(self.text, self.position)):
                raise Mismatch
            self.position = len(self.text)

    def match(self, pattern: re.Pattern[str]) -> str:
        """A run of characters after any space, which something else must follow."""
        start = _SPACE.match(self.text, self.position).end()  # type: ignore[union-attr]
        found = pattern.match(self.text, start)
        end = found.end() if found else start
        if end == len(self.text):
            raise Unfinished
        if end == start:
            raise Mismatch
        self.position = end
        return self.text[start:end]

    def name(self) -> str:
        return self.match(_NAME)

    def until(self, closers: tuple[str, ...], *followers: str) -> str:
        """The text up to a closer. If there are `followers`, only a closer that one comes after."""
        start = self.position
        for found in re.compile("|".join(map(re.escape, closers))).finditer(self.text, start):
            self.position = found.end()
            if not followers or self.peek(*followers):
                return self.text[start : found.start()]
        raise Unfinished

    def json(self) -> Any:
        """An object or an array."""
        self.expect("{", "[")
        start = self.position - 1
        if not (self.peek('"', "}") if self.text[start] == "{" else self.peek("{")):
            raise Mismatch
        end = JsonScanner().feed(self.text, start)
        if end < 0:
            raise Unfinished
        self.position = end
        try:
            return loads(self.text[start:end], self.max_depth, finite=True)
        except ValueError:
            raise Mismatch from None
