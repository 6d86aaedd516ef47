"""Finds the frames that may quote text which a user's stages have yet to see. No I/O."""

from tailrace.adapters.protocols.copies import may_have_sources, may_have_transcript, sources_in
from tailrace.adapters.protocols.encoder import Encoder
from tailrace.adapters.protocols.vetting import clearance, note_change
from tailrace.pipeline import events as ev


class Lookahead:
    """Says how long frames must wait: for the end of a text, a server's block or the reply.

    Text that the stages emit overtakes a frame's sources, and the encoder writes those at the end.
    """

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._awaited: set[int | type] = set()
        self._holds_sources = False
        #: No more frames can go as they came, since a stage would change one.
        self.needs_encoder = False

    @property
    def waits(self) -> bool:
        return bool(self._awaited)

    def read(self, frames: list[bytes], decoded: list[ev.Event]) -> None:
        self._awaited.update(event.index for event in decoded if type(event) is ev.OpaqueStart)
        for frame in frames:
            self._read_frame(frame)
        for event in decoded:
            if type(event) is ev.Done:
                self._awaited.clear()
            else:
                self._awaited.discard(event.index if type(event) is ev.OpaqueEnd else type(event))

    def is_overtaken(self, emitted: list[ev.Event]) -> bool:
        """Say whether these events have text that would otherwise wait behind sources."""
        is_waiting = self._holds_sources and self.waits
        return is_waiting and any(isinstance(event, ev.BlockDelta) for event in emitted)

    def _read_frame(self, frame: bytes) -> None:
        encoder, turn = self._encoder, self._encoder.turn
        if encoder.early_copy and encoder.early_copy.search(frame):
            self._awaited.add(ev.TextEnd)
        if may_have_transcript(frame):
            self._awaited.add(ev.Done)
        if may_have_sources(frame) and (sources := sources_in(encoder.payload_in(frame))):
            if (is_clear := clearance(turn, {"sources": sources})) is False:
                self.needs_encoder = True
                note_change(turn)
            elif not (is_clear or self._awaited):
                self._awaited.add(ev.Done)
                self._holds_sources = True
