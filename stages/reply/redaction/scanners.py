"""Finds what to mask in a text that comes in pieces. Where the pieces are cut never matters."""

import re
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable
from heapq import heappop, heappush
from operator import itemgetter
from typing import NamedTuple, Self

from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.jsontext import dumps, loads
from tailrace.stages.reply.redaction.patterns import OpenPattern

#: Where a match starts and ends in the whole text, and what stands in its place.
Edit = tuple[int, int, str]

_PUNCTUATION = re.compile(r"[\s{}\[\],:]*")
_SCALAR = re.compile(r'[^\s{}\[\],:"]{0,400}')
_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?")
_UNESCAPED = re.compile(r'[^"\\]*')
_ESCAPE = re.compile(r'\\u(?i:d[89ab][\da-f]{2}\\ud[c-f][\da-f]{2}|[\da-f]{4})|\\["\\/bfnrt]', re.A)
_CUT_ESCAPE = re.compile(r"(\\u(?i:d[89ab])\w\w)?(\\(u\w{0,3})?)?")


class Search(NamedTuple):
    """What to look for, and what to put in its place."""

    patterns: tuple[OpenPattern, ...]
    mask: str
    max_length: int
    behind: int

    @classmethod
    def of(cls, given: Iterable[str | re.Pattern[str]], mask: str, max_length: int) -> Self:
        patterns = []
        for number, pattern in enumerate(given, 1):  # A pattern may be a secret, so is not quoted.
            if not isinstance(getattr(pattern, "pattern", pattern), str):
                raise InvalidRequest(f"pattern {number} must be a string or a compiled one")
            try:
                patterns.append(OpenPattern(re.compile(pattern)))
            except re.error as error:
                said = f"pattern {number} is no regular expression: {error}"
                raise InvalidRequest(said) from None
        return cls(tuple(patterns), mask, max_length, max(p.behind for p in patterns))


class MatchScanner:
    """Is fed a text, and says how far its `edits` are `settled`."""

    def __init__(self, search: Search) -> None:
        self.search = search
        self.edits: deque[Edit] = deque()
        self.settled = self.taken = 0
        #: Some text was let go only because it had been held for `max_length`.
        self.gave_up = False

    def feed(self, text: str, is_last: bool = False) -> None:
        """Read more text. Feeding none settles all that can be settled so far."""
        raise NotImplementedError

    def take(self, text: str) -> str:
        """Return the next piece of settled text, edited. A mask goes where its match starts."""
        pieces: list[str] = []
        start, edits = self.taken, self.edits
        position, self.taken = 0, start + len(text)
        while edits and edits[0][0] < self.taken:
            first, last, new = edits.popleft()
            pieces += text[position : first - start], new
            position = last - start
            if last > self.taken:
                edits.appendleft((self.taken, last, ""))
        return "".join(pieces) + text[position:] if pieces else text

    def whole(self, text: str) -> str:
        """Mask a text that has all arrived."""
        self.feed(text, is_last=True)
        return self.take(text)


class TextScanner(MatchScanner):
    """Finds each pattern's matches as `re.finditer` would. Those that overlap get one mask."""

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        #: The text from `_offset` on, and the pieces after it that have not been looked at.
        self._text, self._offset = "", 0
        self._unread: list[str] = []
        self._patience = 0
        self._places = [0] * len(search.patterns)
        self._matches: list[tuple[int, int]] = []
        self._masked_to = 0

    def feed(self, text: str, is_last: bool = False) -> None:
        step = max(self.search.max_length, 256)  # A pattern may take quadratic time on one piece.
        for start in range(0, len(text), step):
            self._unread.append(piece := text[start : start + step])
            self._patience -= len(piece)
            if self._patience <= 0:
                self._scan(False)
        if is_last or not text:
            self._scan(is_last)

    def _scan(self, is_last: bool) -> None:
        text = self._text + "".join(self._unread)
        self._unread.clear()
        search, offset, places = self.search, self._offset, self._places
        for number, pattern in enumerate(search.patterns):
            places[number] = offset + self._advance(pattern, text, places[number] - offset, is_last)
        settled = self.settled = min(places)
        while self._matches and self._matches[0][0] < settled:
            start, end = heappop(self._matches)
            if end > (done := self._masked_to):
                self.edits.append((start, end, search.mask) if start >= done else (done, end, ""))
                self._masked_to = end
        spent = max(settled - offset - search.behind, 0)
        self._text, self._offset = text[spent:], offset + spent
        # A long candidate is read again only once it has grown by an eighth, which stays linear.
        self._patience = (offset + len(text) - settled) // 8 - 8

    def _advance(self, pattern: OpenPattern, text: str, place: int, is_last: bool) -> int:
        """Note a pattern's matches from `place` on, and return where it must go on next time."""
        size, exact = len(text), pattern.exact
        while True:
            for found in (exact if is_last else pattern.open).finditer(text, place):
                start, end = found.span()
                bound = start + self.search.max_length
                if start < end and bound < size and not exact.match(text, start, bound):
                    place, self.gave_up = start + 1, True
                    break
                if end == size and not is_last:
                    return start
                if start < end:
                    heappush(self._matches, (self._offset + start, self._offset + end))
            else:
                return size


class JsonTextScanner(MatchScanner):
    """Scans each string of JSON text by itself, as it reads once unescaped, and each number.

    The result is still JSON. From where the text stops being JSON, it is scanned as it stands.
    """

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._rest, self._offset = "", 0
        self._has_begun = self._is_json = False
        self._inner: TextScanner | None = None
        #: Places in the inner scanner's text, each with the same place in this one's.
        self._marks: list[tuple[int, int]] = []
        self._inner_length = 0

    def feed(self, text: str, is_last: bool = False) -> None:
        settles, text, place = is_last or not text, self._rest + text, 0
        while place < len(text):
            read = self._read_between if self._inner is None else self._read_inside
            if (end := read(text, place, is_last)) is None:
                break
            place = end
        self._rest, self._offset = text[place:], self._offset + place
        if self._inner is None:
            self.settled = self._offset
        elif settles:
            self._scan("", is_last)

    def _read_between(self, text: str, place: int, is_last: bool) -> int | None:
        """Read up to the next string or number and past it. None means that more must come."""
        start = _end_of(_PUNCTUATION, text, place)
        self._has_begun = self._has_begun or bool(text[place:start].strip())
        if start > place:
            return start
        end = _end_of(_SCALAR, text, start)
        if self._has_begun and end == len(text) and not is_last:
            return None
        if text[start] == '"' and self._has_begun:
            return self._begin(start + 1, is_json=True)
        if not self._has_begun or not (
            (is_number := _NUMBER.fullmatch(text, start, end))
            or text[start:end] in ("true", "false", "null")
        ):
            return self._begin(start, is_json=False)
        if is_number and (new := TextScanner(self.search).whole(is_number[0])) != is_number[0]:
            self.edits.append((self._offset + start, self._offset + end, dumps(new).decode()))
        return end

    def _begin(self, place: int, is_json: bool) -> int:
        self._inner, self._is_json = TextScanner(self.search), is_json
        self._marks, self._inner_length = [(0, self._offset + place)], 0
        self.settled = self._offset + place
        return place

    def _read_inside(self, text: str, place: int, is_last: bool) -> int | None:
        end = _end_of(_UNESCAPED, text, place) if self._is_json else len(text)
        if end > place:
            self._scan(text[place:end])
            return end
        if text[place] == '"':
            self._scan("", is_last=True)
            self._inner = None
            return place + 1
        if not is_last and _CUT_ESCAPE.fullmatch(text, place):
            return None
        escape = _ESCAPE.match(text, place)
        end = escape.end() if escape else place + 1
        self._marks.append((self._inner_length + 1, self._offset + end))
        self._scan(loads(f'"{escape[0]}"') if escape else "\\")
        return end

    def _scan(self, text: str, is_last: bool = False) -> None:
        inner = self._inner
        assert inner is not None
        inner.feed(text, is_last)
        self._inner_length += len(text)
        while inner.edits:
            start, end, new = inner.edits.popleft()
            new = dumps(new).decode()[1:-1] if self._is_json else new
            self.edits.append((self._outer(start), self._outer(end), new))
        self.settled = self._outer(inner.settled)
        self.gave_up |= inner.gave_up

    def _outer(self, place: int) -> int:
        inner, outer = self._marks[bisect_right(self._marks, place, key=itemgetter(0)) - 1]
        return outer + place - inner


def _end_of(pattern: re.Pattern[str], text: str, place: int) -> int:
    found = pattern.match(text, place)
    return found.end() if found else place
