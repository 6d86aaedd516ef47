"""Encodes events as Anthropic Messages events."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from tailrace.adapters.framing.base import Framer
from tailrace.adapters.protocols.anthropic.decode import AnthropicDecoder
from tailrace.adapters.protocols.anthropic.messages import write_block
from tailrace.adapters.protocols.anthropic.request import CODEC
from tailrace.adapters.protocols.billing import BLANK_COST
from tailrace.adapters.protocols.encoder import Encoder
from tailrace.adapters.protocols.fields import count, get_object, lookup, merged, present
from tailrace.pipeline import events as ev
from tailrace.pipeline.messages import Block, Finish, Json, Message, Opaque, Usage
from tailrace.pipeline.turn import Turn

_DELTAS = {
    ev.TextDelta: ("text_delta", "text"),
    ev.ThinkingDelta: ("thinking_delta", "thinking"),
    ev.ToolCallDelta: ("input_json_delta", "partial_json"),
}
_EMPTY: dict[type, Json] = {
    ev.TextDelta: {"type": "text", "text": ""},
    ev.ThinkingDelta: {"type": "thinking", "thinking": "", "signature": ""},
}


class AnthropicEncoder(Encoder):
    decoder = AnthropicDecoder
    billing = BLANK_COST | {
        "cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 0},
        "server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0},
    }
    landmarks = (b"message_start", b"citations_delta")
    early_copy = re.compile(rb'"cited_text"')
    names_events = True
    finish_words: ClassVar[dict[Finish, str]] = {
        "stop": "end_turn",
        "length": "max_tokens",
        "tool_calls": "tool_use",
        "content_filter": "refusal",
    }

    def __init__(self, turn: Turn, framer: Framer, reasoning_field: str = "") -> None:
        super().__init__(turn, framer, reasoning_field)
        self._indexes: dict[int, int] = {}
        self._next_index = 0
        self._started = False
        self._closing: Json = {}
        self._usage: Json = {}
        self._citations_sent: Counter[int] = Counter()
        self._open_opaque: set[int] = set()

    def catch_up(
        self, frames: list[Json], starts: list[ev.BlockStart], positions: Mapping[int, int]
    ) -> None:
        for frame in frames:
            if frame.get("type") == "message_start":
                self._started = True
                self._note_usage(get_object(frame, "message"))
            elif lookup(frame, "delta", "type") == "citations_delta":
                self._citations_sent[count(frame, "index") or 0] += 1
        for start in starts:
            index = self._indexes[start.index] = positions[start.index]
            self._next_index = index + 1
            if isinstance(start, ev.OpaqueStart):
                self._open_opaque.add(index)

    @staticmethod
    def write_usage(usage: Usage) -> Json:
        cached, written = usage.cached_tokens, usage.cache_write_tokens
        return present(
            input_tokens=max((usage.input_tokens or 0) - (cached or 0) - (written or 0), 0),
            output_tokens=usage.output_tokens or 0,
            cache_read_input_tokens=cached,
            cache_creation_input_tokens=written,
            output_tokens_details=present(thinking_tokens=usage.reasoning_tokens),
        )

    def _note_usage(self, holder: Json) -> None:
        self._usage |= {k: n for k, n in get_object(holder, "usage").items() if n is not None}

    def payloads(self, events: list[ev.Event], frames: Sequence[Json]) -> Iterator[Json]:
        for frame in frames:
            match frame.get("type"):
                case "message_start":
                    self._note_usage(frame["message"])
                    if self._started:  # A stage emitted before it came.
                        continue
                    self._started = True
                    yield {
                        **frame,
                        "message": self.for_now(frame["message"])
                        | {"content": [], "stop_reason": None},
                    }
                case "message_delta":
                    self._closing = merged(self._closing, frame)
                    self._note_usage(frame)
                case "content_block_delta" if frame.get("index") in self._open_opaque:
                    yield frame
                case (
                    "content_block_start"
                    | "content_block_delta"
                    | "content_block_stop"
                    | "message_stop"
                ):
                    pass
                case _:
                    yield self.for_now(frame)
        if events and not self._started:
            self._started = True
            yield {"type": "message_start", "message": self._shell()}
        for event in events:
            yield from self._event(event)

    def _event(self, event: ev.Event) -> Iterator[Json]:
        if isinstance(event, ev.BlockDelta):
            if event.index not in self._indexes:
                yield self._start(event.index, _EMPTY[type(event)])
            kind, field = _DELTAS[type(event)]
            yield self._delta(event.index, {"type": kind, field: event.text})
        elif isinstance(event, ev.ToolCallStart):
            yield self._start(
                event.index, {**self._written(self.reply.block(event.index)), "input": {}}
            )
        elif isinstance(event, ev.BlockEnd) and self._can_end(event.index):
            yield from self._end(event.index)
        elif isinstance(event, ev.Done):
            closing = self.vetted(self._closing)
            delta = {"stop_sequence": None, **get_object(closing, "delta")}
            delta["stop_reason"] = self.finish_word(event.finish, event.raw_finish)
            usage = {"output_tokens": 0, **self.usage_over(self._usage)}
            yield {"type": "message_delta", **closing, "delta": delta, "usage": usage}
            yield {"type": "message_stop"}

    def _can_end(self, index: int) -> bool:
        return index in self._indexes or self.can_carry(self.reply.block(index))

    def _end(self, index: int) -> Iterator[Json]:
        written = self._written(self.reply.block(index))
        if index not in self._indexes:  # It had no deltas, so it goes whole.
            yield self._start(index, written)
        elif written.get("type") == "thinking" and written["signature"]:
            yield self._delta(index, {"type": "signature_delta", "signature": written["signature"]})
        elif written.get("type") == "text":
            citations = given if type(given := written.get("citations")) is list else []
            for citation in citations[self._citations_sent[self._indexes[index]] :]:
                yield self._delta(index, {"type": "citations_delta", "citation": citation})
        yield {"type": "content_block_stop", "index": self._indexes[index]}

    def _written(self, block: Block) -> Json:
        """Write a block. A server-side call that was cut is part of a reply, if of no request."""
        return block.wire.data if isinstance(block, Opaque) else dict(write_block(block, CODEC))

    def _start(self, index: int, block: Json) -> Json:
        self._indexes[index] = self._next_index
        self._next_index += 1
        return {
            "type": "content_block_start",
            "index": self._indexes[index],
            "content_block": block,
        }

    def _delta(self, index: int, delta: Json) -> Json:
        return {"type": "content_block_delta", "index": self._indexes[index], "delta": delta}

    def _shell(self) -> Json:
        return {
            "id": self.reply.id,
            "type": "message",
            "role": "assistant",
            "model": self.reply.model,
            "content": [],
            "stop_reason": None,
            "usage": {"input_tokens": 0, "output_tokens": 0, **self.usage_over(self._usage)},
        }

    def as_frames(self, body: Any) -> list[Json]:
        delta = {key: value for key, value in body.items() if key.startswith("stop_")}
        return [
            {"type": "message_start", "message": body},
            {"type": "message_delta", "delta": delta},
        ]

    def body(self, message: Message, given: Json | None) -> Json:
        content = [self._written(block) for block in message.blocks if self.can_carry(block)]
        stop_reason = self.finish_word(message.finish, message.raw_finish)
        body = {**(given or self._shell()), "content": content, "stop_reason": stop_reason}
        return body | present(usage=self.usage_over(body.get("usage")))
