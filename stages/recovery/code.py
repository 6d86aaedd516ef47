"""Whether a point in Markdown text is inside code."""

import re
from enum import Enum, auto

# A fence may be indented, or stand in a list item or a quotation.
_FENCE = re.compile(r"(?:[ \t>]|[-*+] |\d{1,9}[.)] )*(`{3,}|~{3,})")
_TICKS = re.compile(r"\\`|`+")


class Place(Enum):
    PROSE = auto()
    CODE = auto()
    #: A backtick on an earlier line of the paragraph is open. It may be a stray one.
    DOUBTFUL = auto()


class CodeTracker:
    """Text is only collected in `unread`. It is parsed when a marker raises the question."""

    def __init__(self) -> None:
        self.unread: list[str] = []
        #: The backticks that opened the current inline span.
        self.span = ""
        self._fence = ""
        self._span_is_on_this_line = False
        self._line_has_text = False

    def place(self) -> Place:
        """The place where the text so far ends. A marker follows, so no run of ticks is cut."""
        *lines, current = "".join(self.unread).split("\n")
        self.unread.clear()
        for line in lines:
            self._read(line)
            if not self._line_has_text:
                self.span = ""
            elif len(self.span) >= 3:  # Models open fences at the end of a sentence, too.
                self._fence, self.span = self.span, ""
            self._line_has_text = self._span_is_on_this_line = False
        self._read(current + "<")
        if self._fence or (self.span and self._span_is_on_this_line):
            return Place.CODE
        return Place.DOUBTFUL if self.span else Place.PROSE

    def _read(self, piece: str) -> None:
        fence = None if self._line_has_text else _FENCE.match(piece)
        self._line_has_text = self._line_has_text or bool(piece.strip())
        if self._fence:
            if fence and piece.strip(" \t\r>") == fence[1] and fence[1].startswith(self._fence):
                self._fence = ""
        elif fence and "`" not in piece[fence.end() :]:
            self._fence, self.span = fence[1], ""
        else:
            for ticks in _TICKS.findall(piece):
                if self.span:
                    self.span = "" if ticks.lstrip("\\") == self.span else self.span
                elif ticks[0] != "\\":
                    self.span, self._span_is_on_this_line = ticks, True


def closes_span(text: str, start: int, span: str) -> bool:
    """Whether the open span's backticks come again before the paragraph ends."""
    found = re.compile(rf"(?<!`){span}(?!`)|\n[ \t]*\n").search(text, start)
    return found is not None and found[0] == span
