"""Finds the frames that may quote text which a user's stages have yet to see. No I/O."""

from tailrace.adapters.protocols.copies import may_have_sources, may_have_transcript, sources_in
from tailrace.adapters.protocols.encoder import Encoder
from tailrace.adapters.protocols.vetting import checks_fields, clearance, note_change
from tailrace.pipeline import events as ev


class Lookahead:
    """Says how long frames must wait: for the end of a text, a server's block or the reply.

    Text does not wait behind sources. It overtakes them, and the encoder writes them at the end.
    """

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._awaited: set[int | type] = set()
        self._has_text = self._holds_sources = False
        #: No more frames can go as they came: a stage would change one, or text must overtake one.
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
        self._has_text |= ev.TextStart in map(type, decoded)
        if (
            self._holds_sources
            and self.waits
            and any(isinstance(e, ev.BlockDelta) for e in decoded)
        ):
            self.needs_encoder = True

    def _read_frame(self, frame: bytes) -> None:
        encoder, turn = self._encoder, self._encoder.turn
        if encoder.early_copy and encoder.early_copy.search(frame):
            self._awaited.add(ev.TextEnd)
        # Speech that was asked for is the reply itself, unless a stage can check its words.
        if may_have_transcript(frame) and (checks_fields(turn) or not self._asks_for_speech()):
            self._awaited.add(ev.Done)
        if may_have_sources(frame) and (sources := sources_in(encoder.payload_in(frame))):
            if (is_clear := clearance(turn, {"sources": sources})) is False:
                self.needs_encoder = True
                note_change(turn)
            elif not (is_clear or self._has_text or self._awaited):  # Later ones follow their text.
                self._awaited.add(ev.Done)
                self._holds_sources = True

    def _asks_for_speech(self) -> bool:
        wire = self._encoder.turn.source.wire
        return bool(wire and wire.data.get("audio"))
