"""Takes calls out of one block of text, as it streams."""

import re
from collections.abc import Callable, Iterable

from tailrace.pipeline.messages import Json
from tailrace.stages.recovery.code import CodeTracker, Place, closes_span
from tailrace.stages.recovery.cursor import Cursor, Mismatch, Unfinished
from tailrace.stages.recovery.markups import BARE, MARKUPS, Calls, Markup

#: Given calls and the markup that spells them, the calls as they should be made, or None.
Judge = Callable[[Calls, str], Calls | None]

_BY_OPENER = {opener: markup for markup in MARKUPS for opener in markup.openers}
_ALWAYS_RETRY_BELOW = 256


def _opener_pattern(rests: Iterable[str], first: bool = False) -> str:
    """A trie of the openers, in which the end of the text may stand for any rest of one."""
    branches: dict[str, list[str]] = {}
    for rest in rests:
        branches.setdefault(rest[:1], []).append(rest[1:])
    if "" in branches:
        return ""
    options = [re.escape(char) + _opener_pattern(tails) for char, tails in branches.items()]
    return f"(?:{'|'.join(options if first else [*options, _END])})"


_END = r"\Z"
find_opener = re.compile(_opener_pattern(_BY_OPENER, first=True)).search


class CallScanner:
    """Text that is not a recovered call comes out byte for byte, as soon as that is certain."""

    def __init__(self, judge: Judge, max_depth: int, bare: bool = False) -> None:
        self.calls: list[tuple[str, Json]] = []
        self.code = CodeTracker()
        #: Pieces that are, or could become, markup.
        self.held: list[str] = []
        self._judge = judge
        self._max_depth = max_depth
        self._bare = bare
        self._size = 0
        self._retry_at = 0
        self._gap: list[str] | None = None

    @property
    def at_rest(self) -> bool:
        """Whether text with no opener in it would simply pass."""
        return not (self.held or self._bare or self._gap is not None)

    def feed(self, text: str) -> list[str]:
        """The text that can be released now."""
        self.held.append(text)
        self._size += len(text)
        # Reading a long call again only when it has doubled keeps the cost linear.
        return self._scan(False, False) if self._size >= self._retry_at else []

    def finish(self, stopped: bool) -> list[str]:
        return self._scan(True, stopped)

    def _scan(self, last: bool, stopped: bool) -> list[str]:
        pieces, text = self.held, "".join(self.held)
        out: list[str] = []
        position = 0
        while position < len(text):
            start, markup, body = self._next_markup(text, position)
            self._release(text[position:start], out)
            position = start
            if start == len(text) or (markup is None and not last):
                break
            try:
                cursor = Cursor(text, body, last, stopped, self._max_depth)
                position = self._read(markup, start, cursor, last, out)
            except Unfinished:
                break
            self._bare = False
        rest = text[position:]
        self.held, self._size = [rest] if rest else [], len(rest)
        self._retry_at = 2 * len(rest) if len(rest) > _ALWAYS_RETRY_BELOW else 0
        if not position:
            self.held = pieces
        # Text that was held for nothing goes out in the pieces that it came in.
        return pieces if len(pieces) > 1 and "".join(out) == text else out

    def _next_markup(self, text: str, position: int) -> tuple[int, Markup | None, int]:
        """Where it starts, which it is (None if its opener is unfinished) and where its body is."""
        if self._bare:
            head = text.lstrip()
            if not head or (head[0] in "{[" and not "[TOOL_CALLS]".startswith(head[:12])):
                return 0, BARE if head else None, 0
            self._bare = head == "["
        found = find_opener(text, position)
        if found is None:
            return len(text), None, len(text)
        return found.start(), _BY_OPENER.get(found[0]), found.end()

    def _read(
        self, markup: Markup | None, start: int, cursor: Cursor, last: bool, out: list[str]
    ) -> int:
        """Deal with the markup at `start`, and return where it ends."""
        text = cursor.text
        place = self.code.place()
        if place is Place.DOUBTFUL and not last:
            raise Unfinished
        if place is Place.DOUBTFUL and not closes_span(text, start, self.code.span):
            self.code.span, place = "", Place.PROSE
        if markup is None or place is not Place.PROSE:
            end = len(text) if markup is None else max(cursor.position, start + 1)
            self._release(text[start:end], out)
            return end

        spans, markup_end, end = _read_calls(markup, start, cursor, last)
        judged = [self._judge(calls, text[begin:stop]) for calls, begin, stop in spans]
        if not any(judged):
            self._release(text[start:end], out)
            return end
        self._gap = []
        for (_, begin, stop), calls in zip(spans, judged, strict=True):
            if calls:
                self.calls += calls
            else:
                self._release(text[begin:stop], out)
        self._release(text[markup_end:end], out)
        return end

    def _release(self, text: str, out: list[str]) -> None:
        """Space after a call is part of its markup, unless more text follows."""
        if not text:
            return
        self.code.unread.append(text)
        if self._gap is None:
            out.append(text)
        elif text.isspace():
            self._gap.append(text)
        else:
            out.append("".join([*self._gap, text]))
            self._gap = None


def _read_calls(
    markup: Markup, start: int, cursor: Cursor, last: bool
) -> tuple[list[tuple[Calls, int, int]], int, int]:
    """The whole calls with their extents, where the sound markup ends, and where reading stopped.

    What a broken or cut call encloses is skipped, so markup in its arguments is never a call.
    """
    spans: list[tuple[Calls, int, int]] = []
    try:
        if not markup.closers:
            spans.append((markup.read(cursor), start, cursor.position))
        while markup.closers and not cursor.take(*markup.closers):
            begin = cursor.position
            spans.append((markup.read(cursor), begin, cursor.position))
    except Unfinished:
        if not last:
            raise
        cursor.position = len(cursor.text)
    except Mismatch:
        pass
    else:
        return spans, cursor.position, cursor.position
    return spans, spans[-1][2] if spans else start, max(cursor.position, start + 1)
