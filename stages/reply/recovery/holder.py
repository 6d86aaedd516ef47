"""Lets a reply's events through, but for the markup that may end its answer."""

from tailrace.pipeline import events as ev
from tailrace.pipeline.reindex import Reindexer
from tailrace.pipeline.stage import Processor
from tailrace.pipeline.turn import Turn
from tailrace.stages.reply.recovery.scanner import Ending, Scanner
from tailrace.stages.reply.recovery.table import FormatTable

_NO_BLOCK = -1


class EndingHolder(Processor):
    """Reads all of a reply's text blocks as one answer. Text with no opener skips the scanner."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.indexes = Reindexer()
        self._has_tools = bool(turn.request.tools)
        #: With no tools, only the last word so far can be markup, so runs are kept unread.
        self._skims = False
        self._skimmed: list[ev.BlockDelta] = []
        #: The text that has been let through, and that of each thinking block.
        self.answer: list[str] = []
        self.thoughts: dict[int, list[str]] = {}
        #: The open text blocks. A start waits for its first text, so that markup leaves no trace.
        self._texts: dict[int, ev.TextStart | None] = {}
        self._open_blocks = 0
        self._table: FormatTable | None = None
        self._scanner: Scanner | None = None
        #: The text block that is being read, and its end if that must wait.
        self._current = _NO_BLOCK
        self._end: ev.BlockEnd | None = None
        #: That block, while its text flows past the scanner. The `_edge` may begin an opener.
        self._flowing = _NO_BLOCK
        self._edge = ""
        #: Whether text must be searched even if it has no `<`, `[` or `]`.
        self._searches_all = False

    def format_table(self) -> FormatTable:
        """The formats to look for. Asked at the first text, when the reply has named its model."""
        raise NotImplementedError

    def push_deltas(self, deltas: list[ev.BlockDelta]) -> list[ev.BlockDelta] | None:
        if len(deltas) == 1:
            if self._skimmed:
                self._read_skimmed()
            delta = deltas[0]
            index, text = delta.index, delta.text
            if self._skims and "<" not in text and not self._edge:
                self.answer.append(text)
                return deltas
        elif self._skims and not self._edge and _end_in_word(deltas):
            self._skimmed += deltas
            return deltas
        else:
            self._read_skimmed()
            index = deltas[0].index
            if self._open_blocks > 1 and len({delta.index for delta in deltas}) > 1:
                return None
            text = "".join([delta.text for delta in deltas])

        if index != self._flowing:
            if index in self._texts:
                return None
            if index in self.thoughts:
                self.thoughts[index].append(text)
        elif self._searches_all or "<" in text or "[" in text or "]" in text:
            if edge := self._edge:
                text = edge + text
            if (found := self._search(text)) is not None:
                if (begun := found[0]) in self._openers:
                    return None
                self._edge, self._searches_all = begun, True
                if not (text := text[: found.start()]):
                    return []
            elif edge:
                self._edge, self._searches_all = "", self._has_other_starts
            self.answer.append(text)
            if edge or found:
                deltas = (
                    [ev.TextDelta(index, text)]
                    if len(deltas) == 1
                    else _moved(deltas, edge, self._edge)
                )
        else:
            self.answer.append(text)
        return self.indexes.forward_deltas(deltas) if self.indexes.shifted else deltas

    def push_delta(self, delta: ev.BlockDelta) -> list[ev.Event]:
        if (passed := self.push_deltas([delta])) is not None:
            return [*passed]
        events: list[ev.Event] = []
        if self._table is None:
            table = self._table = self.format_table()
            self._search, self._openers = table.search, table.openers
            self._has_other_starts = table.has_other_starts
            self._current = delta.index
            if not (table.may_open(delta.text.lstrip()) or table.search(delta.text)):
                self.answer.append(delta.text)
                events = self._text([delta.text])
                self._flow()
                return events
        elif delta.index != self._current:
            events = self._leave_block()
            self.answer.append("\n")
            self._current = delta.index
        scanner = self._scanning()
        if pieces := scanner.feed(delta.text):
            events += self._text(pieces)
            if scanner.at_rest:
                self._flow()
        return events

    def push_border(self, event: ev.BlockStart | ev.BlockEnd) -> list[ev.Event]:
        self._skims = False
        if isinstance(event, ev.BlockEnd):
            self._open_blocks -= 1
            is_text = type(event) is ev.TextEnd
            return self._end_text(event) if is_text else [self.indexes.forward(event)]
        self._open_blocks += 1
        if self._skimmed:
            self._read_skimmed()
        events = self._leave_block() if self._end else []
        if type(event) is ev.TextStart:
            self._texts[event.index] = event
            return events
        if type(event) is ev.ThinkingStart and self._has_tools:
            self.thoughts[event.index] = []
        return [*events, self.indexes.forward(event)]

    @property
    def has_nothing_to_read(self) -> bool:
        return not (self._has_tools or self._texts or self.indexes.shifted)

    def take_ending(self) -> tuple[list[ev.Event], Ending | None]:
        """At the reply's end, returns the text that was held for nothing, and any ending."""
        if not self._is_holding():
            return [], None
        scanner = self._scanning()
        return self._text(scanner.pause()), scanner.ending()

    def end_answer(self, text: str) -> list[ev.Event]:
        """Emit what is left of the ending as text, and end its block."""
        self.answer.append(text)
        if self._current != _NO_BLOCK or not text:
            return [*self._text([text] if text else []), *self._end_current()]
        index = self.indexes.insert()
        return [ev.TextStart(index), ev.TextDelta(index, text), ev.TextEnd(index)]

    def _flow(self) -> None:
        self._flowing, self._searches_all = self._current, self._has_other_starts
        if not self._has_tools and self._table and self._table.has_only_tags:
            self._skims = self._open_blocks == 1 and not self.indexes.shifted

    def _read_skimmed(self) -> None:
        self.answer += [delta.text for delta in self._skimmed]
        self._skimmed = []

    def _is_holding(self) -> bool:
        return bool(self._edge or (self._scanner and self._scanner.is_holding))

    def _scanning(self) -> Scanner:
        """Stop the flow, and hand its edge to the scanner."""
        if self._scanner is None:
            depth = self.turn.settings.limits.json_depth
            self._scanner = Scanner(self._table or self.format_table(), depth, self.answer)
        if self._edge:
            self._scanner.hold(self._edge)
        self._flowing, self._edge, self._skims = _NO_BLOCK, "", False
        return self._scanner

    def _text(self, pieces: list[str]) -> list[ev.Event]:
        index, forward = self._current, self.indexes.forward
        events: list[ev.Event] = []
        if pieces and (start := self._texts[index]):
            events.append(forward(start))
            self._texts[index] = None
        for piece in pieces:
            events.append(forward(ev.TextDelta(index, piece)))
        return events

    def _end_text(self, end: ev.BlockEnd) -> list[ev.Event]:
        if end.index == self._current:
            if self._is_holding():  # What is held may have to go into this block.
                self._end = end
                return []
            self._current = _NO_BLOCK
        start, forward = self._texts.pop(end.index), self.indexes.forward
        return [forward(start), forward(end)] if start else [forward(end)]

    def _leave_block(self) -> list[ev.Event]:
        """Markup does not span blocks, though an ending that is whole stays held."""
        if self._current == _NO_BLOCK:
            return []
        return [*self._text(self._scanning().pause()), *self._end_current()]

    def _end_current(self) -> list[ev.Event]:
        index, end, self._current, self._end = self._current, self._end, _NO_BLOCK, None
        return [self.indexes.forward(end)] if end and self._texts.pop(index) is None else []


def _end_in_word(deltas: list[ev.BlockDelta]) -> bool:
    """Whether a run ends in a space and a word that cannot be, or follow, an end token."""
    _, space, word = "".join([delta.text for delta in deltas[-4:]]).rstrip().rpartition(" ")
    return bool(space) and "<" not in word


def _moved(deltas: list[ev.BlockDelta], old_edge: str, new_edge: str) -> list[ev.BlockDelta]:
    """The deltas, with the edge that was held put before them, and the new one taken off."""
    index = deltas[0].index
    out = [ev.TextDelta(index, old_edge), *deltas] if old_edge else deltas[:]
    excess, last = len(new_edge), ""
    while excess > 0:
        last = out.pop().text
        excess -= len(last)
    if excess:
        out.append(ev.TextDelta(index, last[:-excess]))
    return out
