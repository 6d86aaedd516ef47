"""Encodes events as Converse events."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from time import monotonic
from typing import Any, ClassVar

from tailrace.adapters.framing.base import Framer
from tailrace.adapters.protocols.bedrock.content import kind_of_media, write_block
from tailrace.adapters.protocols.bedrock.decode import INDEX, ConverseDecoder
from tailrace.adapters.protocols.bedrock.framing import failure_frame
from tailrace.adapters.protocols.bedrock.request import CODEC
from tailrace.adapters.protocols.encoder import Encoder
from tailrace.adapters.protocols.fields import count, get_object, lookup, present, without
from tailrace.pipeline import events as ev
from tailrace.pipeline.errors import ProviderError
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import (
    Block,
    Finish,
    Image,
    Json,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    Usage,
)
from tailrace.pipeline.turn import Turn

_OF_BLOCKS = ("contentBlockStart", "contentBlockDelta", "contentBlockStop")


class ConverseEncoder(Encoder):
    """A payload has its event's name in `type`, until it is framed."""

    decoder = ConverseDecoder
    landmarks = (b"messageStart", b"contentBlockStop", b'"citation"')
    early_copy = re.compile(rb'"citation"')
    finish_words: ClassVar[dict[Finish, str]] = {
        "stop": "end_turn",
        "length": "max_tokens",
        "tool_calls": "tool_use",
        "content_filter": "content_filtered",
    }

    def __init__(self, turn: Turn, framer: Framer, reasoning_field: str = "") -> None:
        super().__init__(turn, framer, reasoning_field)
        self._indexes: dict[int, int] = {}
        self._next_index = 0
        self._started = False
        #: The provider's own `messageStop` and `metadata`.
        self._closing: dict[str, Json] = {"messageStop": {}, "metadata": {}}
        self._citations_sent: Counter[int] = Counter()

    def catch_up(
        self, frames: list[Json], starts: list[ev.BlockStart], positions: Mapping[int, int]
    ) -> None:
        self._started = bool(frames or starts)
        self._indexes = {start.index: positions[start.index] for start in starts}
        used = list(self._indexes.values())
        for frame in frames:
            if frame.get("type") in _OF_BLOCKS:
                used.append(index := count(frame, INDEX) or 0)
                self._citations_sent[index] += bool(lookup(frame, "delta", "citation"))
        self._next_index = max(used, default=-1) + 1

    @staticmethod
    def write_usage(usage: Usage) -> Json:
        cached, written = usage.cached_tokens, usage.cache_write_tokens
        given, produced = usage.input_tokens or 0, usage.output_tokens or 0
        return present(
            inputTokens=max(given - (cached or 0) - (written or 0), 0),
            outputTokens=produced,
            totalTokens=given + produced,
            cacheReadInputTokens=cached,
            cacheWriteInputTokens=written,
        )

    def payloads(self, events: list[ev.Event], frames: Sequence[Json]) -> Iterator[Json]:
        if (events or frames) and not self._started:
            self._started = True
            yield {"type": "messageStart", "role": "assistant"}
        for frame in frames:
            if (name := str(frame.get("type"))) in self._closing:
                self._closing[name] = self._closing[name] | frame
            elif name not in (*_OF_BLOCKS, "messageStart"):
                yield self.for_now(frame)
        for event in events:
            yield from self._event(event)

    def _event(self, event: ev.Event) -> Iterator[Json]:
        if type(event) is ev.TextDelta:
            yield self._delta(event.index, {"text": event.text})
        elif type(event) is ev.ThinkingDelta:
            yield self._delta(event.index, {"reasoningContent": {"text": event.text}})
        elif type(event) is ev.ToolCallDelta:
            yield self._delta(event.index, {"toolUse": {"input": event.text}})
        elif type(event) is ev.ToolCallStart:
            yield self._start(event.index, {"toolUse": {"toolUseId": event.id, "name": event.name}})
        elif isinstance(event, ev.BlockEnd):
            if self.can_carry(block := self.reply.block(event.index)):
                yield from self._rest_of(event.index, block)
            if event.index in self._indexes:
                yield {"type": "contentBlockStop", INDEX: self._indexes[event.index]}
        elif isinstance(event, ev.Done):
            reason = self.finish_word(event.finish, event.raw_finish)
            stop, metadata = map(self.vetted, self._closing.values())
            yield {**stop, "type": "messageStop", "stopReason": reason}
            yield {**self._with_counts(metadata), "type": "metadata"}

    def _rest_of(self, index: int, block: Block) -> Iterator[Json]:
        """Write what a block has beside its deltas."""
        if type(block) is Thinking and block.signature:
            key = "redactedContent" if block.redacted else "signature"
            yield self._delta(index, {"reasoningContent": {key: block.signature}})
        elif type(block) is ToolCall and not block.raw:
            yield self._delta(index, {"toolUse": {"input": ""}})
        elif type(block) is Text:
            citations = lookup(CODEC.own(block.wire), "citationsContent", "citations") or []
            for citation in citations[self._citations_sent[self._indexes.get(index, -1)] :]:
                yield self._delta(index, {"citation": citation})
        elif not isinstance(block, Thinking | ToolCall):
            yield from self._whole(index, _written(block))

    def _whole(self, index: int, written: Json) -> Iterator[Json]:
        for kind, key in (("toolUse", "input"), ("toolResult", "content"), ("image", "source")):
            if key in (fields := get_object(written, kind)):
                yield self._start(index, {kind: without(fields, key)})
                value = dumps(fields[key]).decode() if kind == "toolUse" else fields[key]
                yield self._delta(index, {kind: value if kind == "toolResult" else {key: value}})
                return
        yield self._start(index, written)

    def can_carry(self, block: Block) -> bool:
        is_image = type(block) is Image and block.data and kind_of_media(block)[0] == "image"
        return bool(is_image) or super().can_carry(block)

    def _position(self, index: int) -> int:
        if index not in self._indexes:
            self._indexes[index] = self._next_index
            self._next_index += 1
        return self._indexes[index]

    def _start(self, index: int, start: Json) -> Json:
        return {"type": "contentBlockStart", INDEX: self._position(index), "start": start}

    def _delta(self, index: int, delta: Json) -> Json:
        return {"type": "contentBlockDelta", INDEX: self._position(index), "delta": delta}

    def _with_counts(self, given: Json) -> Json:
        """Add the fields that the service model requires of a reply's end."""
        usage = self.usage_over(given.get("usage")) or self.write_usage(Usage())
        latency = round((monotonic() - self.turn.started) * 1000) if self.turn.attempts else 0
        return {"metrics": {"latencyMs": latency}, **given, "usage": usage}

    def _frame(self, payload: Json | bytes) -> bytes:
        assert isinstance(payload, dict)
        return self.framer.write(dumps(without(payload, "type")), str(payload.get("type", "")))

    def encode_failure(self, error: ProviderError) -> list[bytes]:
        return [failure_frame(error)]

    def as_frames(self, body: Any) -> list[Json]:
        extra = "additionalModelResponseFields"
        return [
            {"type": "messageStop", **present(**{extra: body.get(extra)})},
            {**without(body, "output", "stopReason", extra), "type": "metadata"},
        ]

    def body(self, message: Message, given: Json | None) -> Json:
        content = [_written(block) for block in message.blocks if self.can_carry(block)]
        output = {"message": {"role": "assistant", "content": content}}
        reason = self.finish_word(message.finish, message.raw_finish)
        return {**self._with_counts(given or {}), "output": output, "stopReason": reason}


def _written(block: Block) -> Json:
    """Write a block. A server-side call that was cut is part of a reply, if of no request."""
    return block.wire.data if isinstance(block, Opaque) else dict(write_block(block, CODEC))
