"""What all reply decoders share: the facts about a whole reply, and how it ends."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar, Generic, TypeVar

from tailrace.adapters.protocols.blocks import BlockBuilder, OpenBlock
from tailrace.adapters.protocols.fields import as_text
from tailrace.adapters.protocols.vetting import is_vetted
from tailrace.pipeline import events as ev
from tailrace.pipeline.arguments import parse_arguments
from tailrace.pipeline.errors import TruncatedStream
from tailrace.pipeline.jsontext import loads
from tailrace.pipeline.messages import Finish, Json, Usage, Wire
from tailrace.pipeline.turn import Turn

Envelope = TypeVar("Envelope")


class ReportedFailure(Exception):
    """The provider reported a failure inside a successful response. `body` is what it said."""

    def __init__(self, body: Any) -> None:
        self.body = body


class ReplyInfo:
    """The facts about a whole reply, gathered from its frames."""

    def __init__(self, usage_key: str) -> None:
        self.id: str | None = None
        self.model: str | None = None
        self.details: Json = {}
        self.raw_finish: str | None = None
        #: The data of the last delta frame with usage, which is parsed only if it stays the last.
        self.usage_frame = b""
        #: Uses of the provider's own tools that the reply shows outside its counts.
        self.server_tools: dict[str, int] = {}
        self._usage_key = usage_key
        self._usage: Json = {}

    @property
    def usage(self) -> Json:
        """The provider's last token counts, in its own form."""
        return loads(self.usage_frame)[self._usage_key] if self.usage_frame else self._usage

    def note_usage(self, usage: Any) -> None:
        if usage and isinstance(usage, dict):
            self._usage, self.usage_frame = usage, b""


class Decoder(ABC):
    """Turns one reply's frames into events, which it appends to `blocks.events`. No I/O.

    Its methods raise `ShapeError`, `ReportedFailure` or a `tailrace.Error`.
    """

    protocol: ClassVar[str]
    finishes: ClassVar[dict[str, Finish]]
    usage_key: ClassVar[str] = "usage"
    call_fields: ClassVar[tuple[str, ...]] = ()

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.blocks = BlockBuilder(turn, self.protocol, self.call_fields)
        self.info = ReplyInfo(self.usage_key)
        #: The provider's own position for each block, where it numbers them.
        self.positions: dict[int, int] = {}
        #: The completion mark has come, though more frames may follow it.
        self.complete = False
        self.done = False
        #: The finish reason by which the provider itself said that the model's output is unusable.
        self.failed_as: str | None = None
        #: A frame showed the provider at work, though it held no event.
        self.working = False
        #: A frame held audio, which is output, though no event carries it.
        self.speaks = False
        self._unfinished_choices: set[int] = set()

    @abstractmethod
    def read_event(self, event: Json, name: str) -> None:
        """Read any frame."""

    @abstractmethod
    def read_whole(self, body: Any) -> None:
        """Read a reply that came as one JSON body."""

    @staticmethod
    @abstractmethod
    def read_usage(usage: Json) -> Usage:
        """Convert the provider's token counts."""

    @abstractmethod
    def close(self, block: OpenBlock) -> None:
        """End an open block."""

    def read_delta(self, data: bytes) -> ev.BlockDelta | None:
        """Read a frame that holds one delta for an open block, and nothing else that is new.

        Nearly every frame does, and a typed decoder reads it several times faster than
        `read_event`, whose result this must equal. For any other frame it returns None or raises
        ValueError, and `read_event` is called.
        """
        return None

    def progress(self, text: str) -> ev.BlockDelta:
        """Make what `read_delta` returns for a block that has no delta events: the index -1."""
        self.working = True
        return ev.BlockDelta(-1, text)

    def read_done_mark(self) -> None:  # noqa: B027 - most protocols give it no meaning
        """Read a frame that is `[DONE]`."""

    def flush(self) -> None:  # noqa: B027
        """Emit whatever has been waiting for more frames."""

    def message_wire(self) -> Wire | None:
        return None

    @property
    def undecided(self) -> bool:
        """Whether the last frame can be judged, or written anew, only together with later ones."""
        return self.complete and not self.done

    def identify(self, reply_id: Any, model: Any) -> None:
        info, first = self.info, self.info.model is None
        info.id = as_text(reply_id, "the reply's id") or info.id
        info.model = as_text(model, "the model") or info.model
        if first and info.model is not None:
            self.blocks.events.append(ev.Metadata(info.id, info.model, self._usage()))

    def note_details(self, holder: Json, typed: Collection[str]) -> None:
        details = self.info.details
        for key, value in holder.items():
            if value and key not in typed:
                if key not in details:
                    self.blocks.keep([key, value])
                details[key] = value

    def note_other_choice(self, index: int, finished: bool) -> None:
        """Follow a choice after the first, which is not read but which a transport passes on."""
        self.working = True
        # It must not wait for the first one's end, nor get past a user's stage.
        self.blocks.mended |= self.complete or is_vetted(self.turn)
        if finished:
            self._unfinished_choices.discard(index)
        elif index not in self._unfinished_choices:
            self._unfinished_choices.add(self.blocks.keep(index))

    def end_of_input(self) -> None:
        if not self.complete or self._unfinished_choices:
            raise TruncatedStream("the stream ended before the provider had finished")
        self.finish()

    def finish_kind(self) -> Finish:
        raw = self.info.raw_finish
        return "stop" if raw is None else self.finishes.get(raw, "other")

    def finish(self) -> None:
        blocks, finish, raw = self.blocks, self.finish_kind(), self.info.raw_finish
        self.flush()
        for block in list(blocks.open.values()):
            self.close(block)
        # Gateways add `[DONE]` to a cut stream. Then only a tool's schema can show the cut.
        blocks.end_empty_call(finish in ("stop", "tool_calls"), needs_evidence=raw is None)
        if finish == "stop" and blocks.has_call:
            finish = "tool_calls"
            if "tool_calls" in self.finishes.values():  # The protocol had a word for it.
                blocks.mended |= self.turn.repair("finish_corrected", "the turn stopped with calls")
        blocks.events += (self._metadata(), ev.Done(finish, raw))
        self.done = True

    def abort(self) -> None:
        """Keep what did arrive of a reply that failed: its usage, and the calls that are whole."""
        blocks = self.blocks
        self.flush()
        for block in list(blocks.open.values()):
            if block.delta is ev.ToolCallDelta:
                arguments = parse_arguments("".join(block.pieces), blocks.limits.json_depth)
                if arguments is not None:
                    blocks.end_call_with(block, arguments)
        blocks.events.append(self._metadata())

    def _usage(self) -> Usage | None:
        if not (counts := self.info.usage):
            return None
        usage = self.read_usage(counts)
        if self.info.server_tools and not usage.server_tools:
            usage += Usage(server_tools=dict(self.info.server_tools))
        self.turn.attempt.usage = usage
        return usage

    def _metadata(self) -> ev.Metadata:
        info = self.info
        details = info.details or None
        return ev.Metadata(info.id, info.model, self._usage(), details, self.message_wire())


class ChunkDecoder(Decoder, Generic[Envelope]):
    """A decoder for a protocol that wraps each delta in an envelope of fields about the reply.

    `read_delta` may skip an envelope only if it equals the one that `read_event` saw last.
    """

    envelope: Envelope | None = None
    _declined: Envelope | None = None

    def decline(self, envelope: Envelope) -> ev.BlockDelta | None:
        """Leave a frame to `read_event`, and remember its envelope for when that has seen it."""
        self._declined = envelope
        return None

    def accept_envelope(self) -> None:
        self.envelope, self._declined = self._declined, None
