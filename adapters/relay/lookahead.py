"""Finds the frames that may quote text which a user's stages have yet to see. No I/O."""

from tailrace.adapters.protocols.copies import may_have_sources, may_have_transcript, sources_in
from tailrace.adapters.protocols.encoder import Encoder
from tailrace.adapters.protocols.vetting import clearance, note_change
from tailrace.pipeline.events import Done, Event, OpaqueEnd, OpaqueStart, TextEnd


class Lookahead:
    """Says how long frames must wait: for the end of a text, a server's block or the reply."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._awaited: set[int | type] = set()
        #: A stage would change a frame's sources, so no more frames can go as they came.
        self.is_refused = False

    @property
    def waits(self) -> bool:
        return bool(self._awaited)

    def read(self, frames: list[bytes], decoded: list[Event]) -> None:
        for frame in frames:
            self._read_frame(frame)
        for event in decoded:
            if type(event) is OpaqueStart:
                self._awaited.add(event.index)
            elif type(event) is Done:
                self._awaited.clear()
            else:
                self._awaited.discard(event.index if type(event) is OpaqueEnd else type(event))

    def _read_frame(self, frame: bytes) -> None:
        encoder = self._encoder
        if encoder.early_copy and encoder.early_copy.search(frame):
            self._awaited.add(TextEnd)
        if may_have_transcript(frame):
            self._awaited.add(Done)
        if may_have_sources(frame) and (sources := sources_in(encoder.payload_in(frame))):
            if (is_clear := clearance(encoder.turn, {"sources": sources})) is None:
                self._awaited.add(Done)
            elif not is_clear:
                self.is_refused = True
                note_change(encoder.turn)
