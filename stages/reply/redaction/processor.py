"""Masks a reply's events."""

import logging
from collections import deque
from collections.abc import Iterator

from msgspec.structs import replace

from tailrace.pipeline import events as ev
from tailrace.pipeline.stage import Processor
from tailrace.pipeline.turn import Turn
from tailrace.stages.reply.redaction.masker import Masker, signs_its_text
from tailrace.stages.reply.redaction.requests import edited, masked_block
from tailrace.stages.reply.redaction.scanners import (
    JsonTextScanner,
    MatchScanner,
    Search,
    TextScanner,
)

_CONTINUES = {ev.TextEnd: ev.TextStart, ev.ThinkingEnd: ev.ThinkingStart}


class Redactor(Processor):
    """Queues events behind text that could still become a match.

    So they keep their order, and a transport forwards a reply that has no match as it came.
    """

    def __init__(self, turn: Turn, search: Search, masker: Masker) -> None:
        super().__init__(turn)
        self._search = search
        self._masker = masker
        self._queue: deque[ev.Event] = deque()
        self._scanners: dict[int, MatchScanner] = {}
        self._changed: set[int] = set()
        #: The block that has just ended. Providers cut one text into several, even inside a word.
        self._ended: ev.BlockEnd | None = None

    def push(self, event: ev.Event) -> list[ev.Event]:
        if isinstance(event, ev.BlockEvent):
            self._scan(event)
        self._queue.append(event)
        return list(self._release())

    def push_deltas(self, deltas: list[ev.BlockDelta]) -> list[ev.BlockDelta] | None:
        """Scan a run of one block's deltas as one text, and pass on those that need no edit."""
        index, queue = deltas[0].index, self._queue
        texts = [delta.text for delta in deltas if delta.index == index]
        if self._ended or len(texts) < len(deltas) or len(queue) > len(deltas) + 8:
            return None
        if not all(isinstance(held, ev.BlockDelta) and held.index == index for held in queue):
            return None
        scanner = self._scanners[index]
        scanner.feed(text := "".join(texts))
        if not (queue or scanner.edits) and scanner.settled == scanner.taken + len(text):
            scanner.taken = scanner.settled
            return deltas
        queue += deltas
        return list(self._release())  # type: ignore[arg-type]

    def finish(self) -> Iterator[ev.Event]:
        """Release the rest. If the stream has failed, what is held may be most of a secret."""
        for scanner in self._scanners.values():
            scanner.feed("", is_last=self.ending != "error")
        yield from self._release()
        while self._queue:
            held = self._queue.popleft()
            assert isinstance(held, ev.BlockDelta)
            self._changed.add(held.index)
            self.turn.notify_once("redacted", "left out what could have been the start of a match")
            yield from self._release()
        for scanner in self._scanners.values():  # What was left out may be a match already.
            scanner.feed("", is_last=True)
            self.turn.attempt.holds_secret |= bool(scanner.edits)

    def _scan(self, event: ev.BlockEvent) -> None:
        ended, self._ended = self._ended, None
        if ended is not None:
            if type(event) is _CONTINUES[type(ended)]:
                self._scanners[event.index] = self._scanners[ended.index]
                return
            self._scanners[ended.index].feed("", is_last=True)
        if isinstance(event, ev.BlockDelta):
            self._scanners[event.index].feed(event.text)
        elif isinstance(event, ev.BlockStart):
            wants_json = self.turn.validates or self.turn.request.output is not None
            is_json = type(event) is ev.ToolCallStart or (
                wants_json and type(event) is ev.TextStart
            )
            self._scanners[event.index] = (JsonTextScanner if is_json else TextScanner)(
                self._search
            )
        elif type(event) in _CONTINUES:
            self._ended = event
        else:
            self._scanners[event.index].feed("", is_last=True)

    def _release(self) -> Iterator[ev.Event]:
        queue = self._queue
        while queue:
            event = queue.popleft()
            if not isinstance(event, ev.BlockDelta):
                yield self._masked(event)
                continue
            scanner = self._scanners[event.index]
            text, ready = event.text, scanner.settled - scanner.taken
            if (new := scanner.take(old := text[:ready])) != old:
                self._changed.add(event.index)
                self._report()
            if new:
                yield event if new == text else type(event)(event.index, new)
            if ready < len(text):
                queue.appendleft(type(event)(event.index, text[ready:]) if ready else event)
                return

    def _masked(self, event: ev.Event) -> ev.Event:
        """Mask what an event holds beside the deltas."""
        masker, new = self._masker, event
        if isinstance(event, ev.BlockEnd) and self._scanners[event.index].gave_up:
            said = "let text through that could have begun a match longer than max_length"
            self.turn.notify_once("redacted", said, logging.WARNING)
        if isinstance(event, ev.TextEnd | ev.ThinkingEnd):
            new = edited(event, wire=masker.wire(event.wire))
            if event.index in self._changed and signs_its_text(event.wire):
                return replace(new, signature="")
        elif isinstance(event, ev.ToolCallEnd):
            raw = event.raw and masker.arguments(event.raw)
            arguments, wire = masker.value(event.arguments), masker.wire(event.wire)
            new = edited(event, arguments=arguments, raw=raw, wire=wire)
        elif isinstance(event, ev.OpaqueEnd):
            new = edited(event, block=masked_block(event.block, masker))
        elif isinstance(event, ev.Metadata):
            new = edited(event, details=masker.fields(event.details), wire=masker.wire(event.wire))
        if new is not event:
            self._report()
        return new

    def _report(self) -> None:
        self.turn.attempt.holds_secret = True
        self.turn.notify_once("redacted", "masked text in the reply")
