"""Takes the code fence off an answer that should be bare JSON."""

import re
from collections.abc import Iterator

from tailrace.pipeline import events as ev
from tailrace.pipeline.stage import Processor
from tailrace.pipeline.turn import Turn

_OPENER = re.compile(r"\s{0,8}```(json)?\r?\n", re.IGNORECASE)
_PART_OF_ONE = re.compile(r"\s{0,8}(`{0,2}|```(j|js|jso|json)?\r?)", re.IGNORECASE)
_AROUND_A_CLOSER = "` \r\n"
_MOST_HELD = 16


class JsonFence(Processor):
    """A model that only its prompt holds to JSON often writes one. No JSON starts or ends so."""

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._held = ""
        self._index = -1
        self._is_fenced = False

    def push(self, event: ev.Event) -> Iterator[ev.Event]:
        if type(event) is ev.TextDelta and self._index in (-1, event.index) and not self.idle:
            self._index = event.index
            if text := self._read(self._held + event.text):
                yield ev.TextDelta(event.index, text)
            return
        if type(event) is ev.TextEnd and event.index == self._index:
            yield from self.finish()
            self._index, self._is_fenced, self.idle = -1, False, False
        yield event

    def finish(self) -> Iterator[ev.Event]:
        held, self._held = self._held, ""
        if held and not (self._is_fenced and held.strip() == "```"):
            yield ev.TextDelta(self._index, held)

    def _read(self, text: str) -> str:
        if not self._is_fenced:
            opener, said = _OPENER.match(text), "took the code fence off a JSON answer"
            if not (opener and self.turn.repair("answer_extracted", said)):
                self.idle = not _PART_OF_ONE.fullmatch(text)
                self._held = "" if self.idle else text
                return text if self.idle else ""
            self._is_fenced, text = True, text[opener.end() :]
        end = max(len(text.rstrip(_AROUND_A_CLOSER)), len(text) - _MOST_HELD)
        self._held = text[end:]
        return text[:end]
