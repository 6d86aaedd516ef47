"""What all reply encoders share. An encoder writes any protocol's events in its own."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from tailrace.adapters.framing.base import Framer
from tailrace.adapters.protocols.billing import with_billing
from tailrace.adapters.protocols.copies import without_copies
from tailrace.adapters.protocols.decoder import Decoder
from tailrace.adapters.protocols.fields import get_objects, merged
from tailrace.adapters.protocols.vetting import is_vetted, vetted_fields
from tailrace.pipeline import events as ev
from tailrace.pipeline.accumulator import Accumulator
from tailrace.pipeline.errors import ProviderError
from tailrace.pipeline.jsontext import dumps, loads
from tailrace.pipeline.messages import Block, Finish, Json, Message, Text, Thinking, ToolCall, Usage
from tailrace.pipeline.turn import Turn

#: Stands for the text in a frame. It is random, since a client chooses the name of the model there.
_HOLE = os.urandom(16).hex()


class Encoder(ABC):
    """Writes one reply, from its events alone.

    A relay may also show it the provider's own frames, so that it passes on whatever they hold
    beside the events, and may have it take over a stream at any point.
    """

    decoder: ClassVar[type[Decoder]]
    finish_words: ClassVar[dict[Finish, str]]
    #: Whether a frame is named after its `type`.
    names_events: ClassVar[bool] = False
    #: Whether a stream's first frame gives the reply an id that is final, and that requests cite.
    needs_id: ClassVar[bool] = False
    #: Frames that `resume` must be shown, if they were forwarded, hold one of these.
    landmarks: ClassVar[tuple[bytes, ...]] = ()
    #: A frame with one delta of text needs `forward_delta` only if it holds this.
    edit_mark: ClassVar[bytes] = b""
    #: The places that its counts have for a cost, cache lifetimes or uses of tools, left blank.
    billing: ClassVar[Json] = {}
    #: Finds a frame that may hold a copy of text which the stages have yet to see.
    early_copy: ClassVar[re.Pattern[bytes] | None] = None

    def __init__(self, turn: Turn, framer: Framer, reasoning_field: str = "") -> None:
        self.turn = turn
        self.framer = framer
        #: Where thinking goes, in a protocol that has several fields for it.
        self.reasoning_field = reasoning_field
        #: The reply as far as it has been encoded.
        self.reply = Accumulator()
        self.is_relaying = False
        self.is_vetted = is_vetted(turn)
        #: A block's index, and what stands before and after the text in the frames of its deltas.
        self._stencil = -1, b"", b""

    @abstractmethod
    def payloads(self, events: list[ev.Event], frames: Sequence[Json]) -> Iterable[Json | bytes]:
        """Write events, which `reply` has already, as the data of frames."""

    @abstractmethod
    def body(self, message: Message, given: Json | None) -> Json:
        """Write a message into the provider's whole reply, or into a new one."""

    @staticmethod
    @abstractmethod
    def write_usage(usage: Usage) -> Json:
        """Convert token counts to this protocol's form."""

    def encode(self, events: list[ev.Event], frames: Sequence[Json] = ()) -> list[bytes]:
        """Return the frames for these events. `frames` are the provider's own that held them."""
        self.reply.add(events)
        return list(map(self._frame, self.payloads(events, frames)))

    def encode_more(self, delta: ev.BlockDelta, text: str) -> bytes:
        """Return the frame for more prose after this delta. The caller adds it to `reply`."""
        index, head, tail = self._stencil
        if index != delta.index:
            (payload,) = self.more_payloads(type(delta)(delta.index, _HOLE))
            head, tail = self._frame(payload).split(dumps(_HOLE))
            self._stencil = delta.index, head, tail
        return head + dumps(text) + tail

    def encode_whole(self, message: Message, given: Any = None) -> Json:
        """Return a reply as one JSON body. `given` is the provider's own, which it may edit."""
        self.reply.add([ev.Metadata(message.id, message.model, message.usage, message.details)])
        return self.body(message, self.vetted(given) if isinstance(given, dict) else None)

    def encode_failure(self, error: ProviderError) -> list[bytes]:
        """Return the frames by which this protocol's SDKs recognise an error."""
        body = error.body[0] if isinstance(error.body, list) and error.body else error.body
        detail = body.get("error") if isinstance(body, dict) else None
        if not isinstance(detail, dict):
            detail = {"code": error.code, "message": error.message}
        kind = {"type": "error"} if self.names_events else {}
        return [self._frame({**kind, "error": detail})]

    # For a relay

    def forward(self, frames: list[bytes], is_last: bool) -> list[bytes]:
        """Make any edits that this protocol's SDKs need in frames that are being forwarded."""
        return frames

    def forward_delta(self, frame: bytes) -> bytes:
        """Do the same for a frame of nothing but one delta, with or without its border."""
        return frame

    def resume(
        self, landmarks: list[bytes], events: list[ev.Event], positions: Mapping[int, int]
    ) -> None:
        """Take over after these events were forwarded. `positions` are their blocks' indexes."""
        self.is_relaying = True
        self.reply.add(events)
        starts = [event for event in events if isinstance(event, ev.BlockStart)]
        self.catch_up(self.payloads_in(landmarks), starts, positions)

    def catch_up(  # noqa: B027 - where each frame stands alone, there is nothing to learn
        self, frames: list[Json], starts: list[ev.BlockStart], positions: Mapping[int, int]
    ) -> None:
        """Learn what the runtime has been sent already."""

    def as_frames(self, body: Any) -> list[Json]:
        """Recast what a whole reply holds beside its content as a stream's frames."""
        return []

    def payloads_in(self, frames: Iterable[bytes]) -> list[Json]:
        return [payload for frame in frames if (payload := self.payload_in(frame)) is not None]

    def payload_in(self, frame: bytes) -> Json | None:
        """Parse a frame, or return None for one that the decoder read nothing from."""
        name, data = self.framer.parse(frame)
        try:
            payload = loads(data) if data and data != b"[DONE]" else None
        except ValueError:
            return None
        if not isinstance(payload, dict):
            return None
        is_named = name not in (b"", b"message")
        return {"type": name.decode(errors="replace"), **payload} if is_named else payload

    # For subclasses

    def more_payloads(self, delta: ev.BlockDelta) -> Iterable[Json | bytes]:
        """Write a delta for `encode_more`, without any field that differs from frame to frame."""
        return self.payloads([delta], ())

    def vetted(self, fields: Json) -> Json:
        """Return what may be kept of a provider's fields, now that the reply is over."""
        return vetted_fields(self.turn, fields)

    def for_now(self, fields: Json) -> Json:
        """Return what may be sent of them while a user's stage could still change the reply."""
        return without_copies(fields) if self.is_vetted else fields

    def finish_word(self, finish: Finish | None, raw: str | None) -> str:
        """Return the provider's own word while it is still true, or else the usual one."""
        if raw and self.decoder.finishes.get(raw, "other") == finish:
            return raw
        return self.finish_words.get(finish or "stop") or self.finish_words["stop"]

    def usage_over(self, given: Any = None) -> Json:
        """Return the provider's own counts while they are still true, or else the reply's."""
        usage, own = self.reply.usage, given if isinstance(given, dict) else {}
        said = self.decoder.read_usage(own) if own else Usage()
        if own and not said.server_tools:  # They were counted from the reply, which shows them.
            said += Usage(server_tools=usage.server_tools)
        if usage in (Usage(), said):
            return own
        return merged(with_billing(own, usage, self.billing), self.write_usage(usage))

    def can_carry(self, block: Block) -> bool:
        """Say whether this protocol's replies have a form for a block, and report it if not."""
        protocol = self.decoder.protocol
        if isinstance(block, Text | Thinking | ToolCall):
            return True
        # A server-side call that was cut has no protocol, since no request can take it back.
        if block.wire and block.wire.data:
            if protocol == (block.wire.protocol or self.turn.target.protocol):
                return True
        self.turn.notify_once("not_translated", f"left out a block that {protocol} has no form for")
        return False

    def _frame(self, payload: Json | bytes) -> bytes:
        if isinstance(payload, bytes):
            return self.framer.write(payload)
        name = str(payload.get("type", "")) if self.names_events else ""
        return self.framer.write(dumps(payload), name)


class ChunkEncoder(Encoder):
    """An encoder for a protocol whose frames are chunks of one shape, with a list of choices."""

    choices_key: ClassVar[str]
    finish_key: ClassVar[str]
    #: Whether one chunk can carry the content of several events.
    shares_chunks: ClassVar[bool] = False

    def __init__(self, turn: Turn, framer: Framer, reasoning_field: str = "") -> None:
        super().__init__(turn, framer, reasoning_field)
        #: The chunk with the finish reason and those after it, which must stay last.
        self._tail: list[Json] = []
        #: Chunks with copies of the text, which wait to learn whether a user's stage changes it.
        self._withheld: list[Json] = []
        #: So far the stages have let each chunk's thinking through, so its copy can go beside it.
        self._same_thinking = True

    @abstractmethod
    def envelope(self) -> Json:
        """Return a chunk's fields around its choices."""

    @abstractmethod
    def strip(self, choice: Json) -> None:
        """Take out of the first choice what is written from events."""

    @abstractmethod
    def content(self, event: ev.Event) -> Json | None:
        """Return what an event adds to a choice."""

    @abstractmethod
    def fill(self, choice: Json, content: Json) -> None:
        """Add content to a choice."""

    def first_choice(self, chunk: Json) -> Json | None:
        return next((c for c in get_objects(chunk, self.choices_key) if not c.get("index")), None)

    def vetted(self, fields: Json) -> Json:
        return super().vetted(self._without_other_choices(fields))

    def _without_other_choices(self, chunk: Json) -> Json:
        """Leave out choices that nobody asked for, since a user's stage has not read them."""
        if self.is_vetted and (choices := chunk.get(self.choices_key)):
            if len(choices) > 1 or choices[0].get("index"):
                self.turn.notify_once("not_translated", "left out choices that no stage has read")
                chunk[self.choices_key] = list(filter(None, [self.first_choice(chunk)]))
        return chunk

    def chunks(self, events: list[ev.Event], frames: Sequence[Json]) -> list[Json]:
        chunks = [chunk for frame in frames for chunk in self._stripped(frame)]
        # The first new content rides in the provider's own chunk, beside its logprobs.
        carrier = self.first_choice(chunks[-1]) if chunks else None
        for event in events:
            if type(event) is ev.Done:
                chunks += self._ending(event)
            elif (content := self.content(event)) is not None:
                if carrier is None:
                    chunks.append(self._blank())
                    carrier = chunks[-1][self.choices_key][0]
                self.fill(carrier, content)
                carrier = carrier if self.shares_chunks else None
        return chunks

    def set_usage(self, holder: Json) -> None:
        key = self.decoder.usage_key
        if usage := self.usage_over(holder.get(key)):
            holder[key] = usage

    def _blank(self) -> Json:
        choice: Json = {"index": 0}
        self.strip(choice)
        return {**self.envelope(), self.choices_key: [choice]}

    def _stripped(self, chunk: Json) -> Iterator[Json]:
        choice = self.first_choice(self._without_other_choices(chunk))
        if choice is not None:
            self.strip(choice)
        if not (self._tail or (choice and choice.get(self.finish_key))):
            if self.is_vetted and without_copies(chunk, self._same_thinking) != chunk:
                self._withheld.append(chunk)
            else:
                yield chunk
            return
        if others := [c for c in get_objects(chunk, self.choices_key) if c is not choice]:
            yield {**self.envelope(), self.choices_key: others}
            chunk[self.choices_key] = [choice] if choice else []
        self._tail.append(chunk)

    def _ending(self, done: ev.Done) -> list[Json]:
        tail = self._tail or [self._blank()]
        for position, chunk in enumerate(tail):
            if (choice := self.first_choice(chunk)) is not None:
                word = self.finish_word(done.finish, done.raw_finish)
                choice[self.finish_key] = None if position else word
        # Counts that a provider sent earlier are not repeated, since some runtimes add them up.
        counted = [chunk for chunk in tail if chunk.get(self.decoder.usage_key)]
        for chunk in counted[-1:] if self.is_relaying else tail[-1:]:
            self.set_usage(chunk)
        return list(map(self.vetted, self._withheld + tail))
