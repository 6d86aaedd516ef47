"""Encodes events as chat completion chunks."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from tailrace.adapters.framing.base import Framer
from tailrace.adapters.protocols.billing import BLANK_COST
from tailrace.adapters.protocols.chat.decode import ChatDecoder
from tailrace.adapters.protocols.chat.fields import REASONING_FIELDS, TYPED_FIELDS, text_of_details
from tailrace.adapters.protocols.chat.messages import write_call
from tailrace.adapters.protocols.chat.request import CODEC
from tailrace.adapters.protocols.chat.sdk_fixes import CHUNK, SdkFixes, put_usage_last
from tailrace.adapters.protocols.encoder import ChunkEncoder
from tailrace.adapters.protocols.fields import (
    get_object,
    get_objects,
    lookup,
    present,
    total,
    without,
)
from tailrace.pipeline import events as ev
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Finish, Json, Message, Opaque, Thinking, ToolCall, Usage
from tailrace.pipeline.turn import Turn

_ROLE = b'"role":"assistant"'
_FOR_THE_SDK = ("delta", "finish_reason")
_FIXED = "edited chunks that an SDK would have added up wrongly"


class ChatEncoder(ChunkEncoder):
    decoder = ChatDecoder
    billing = BLANK_COST
    landmarks = (b'"function_call"', b'"refusal"')
    edit_mark = b'"assistant"'
    choices_key = "choices"
    finish_key = "finish_reason"
    finish_words: ClassVar[dict[Finish, str]] = {
        "stop": "stop",
        "length": "length",
        "tool_calls": "tool_calls",
        "content_filter": "content_filter",
    }

    def __init__(self, turn: Turn, framer: Framer, reasoning_field: str = "") -> None:
        super().__init__(turn, framer, reasoning_field)
        self._calls: dict[int, int] = {}
        self._fields: dict[int, str] = {}
        self.reasoning_field = reasoning_field or REASONING_FIELDS[0]
        self._fixes = SdkFixes(self.reasoning_field)
        self._may_fix = False
        #: The provider answers in `function_call`, so the request must have had `functions`.
        self._legacy = False
        #: The provider's text came in `refusal`.
        self._refuses = False
        self._created = int(time.time())

    def catch_up(
        self, frames: list[Json], starts: list[ev.BlockStart], positions: Mapping[int, int]
    ) -> None:
        for choice in filter(None, map(self.first_choice, frames)):
            self._note_fields(get_object(choice, "delta"))
        for start in starts:
            self.content(start)
            if isinstance(start, ev.OpaqueStart):
                self._calls.setdefault(start.index, len(self._calls))

    def _note_fields(self, delta: Json) -> None:
        self._legacy |= type(call := delta.get("function_call")) is dict and any(call.values())
        self._refuses |= bool(delta.get("refusal"))

    @staticmethod
    def write_usage(usage: Usage) -> Json:
        cached = present(
            cached_tokens=usage.cached_tokens, cache_write_tokens=usage.cache_write_tokens
        )
        return present(
            prompt_tokens=usage.input_tokens or 0,
            completion_tokens=usage.output_tokens or 0,
            total_tokens=total(usage.input_tokens, usage.output_tokens) or 0,
            prompt_tokens_details=cached,
            completion_tokens_details=present(reasoning_tokens=usage.reasoning_tokens),
        )

    def finish_word(self, finish: Finish | None, raw: str | None) -> str:
        if self._legacy and finish == "tool_calls":
            return "function_call"
        return self.finish_words.get(finish or "stop") or raw or "stop"

    def envelope(self) -> Json:
        reply = self.reply
        return {"id": reply.id, "object": CHUNK, "created": self._created, "model": reply.model}

    def forward(self, frames: list[bytes], is_last: bool) -> list[bytes]:
        frames = [frame for frame in frames if b"data:" in frame or not self._is_trap(frame)]
        payloads = list(map(self.payload_in, frames))
        chunks = [payload for payload in payloads if payload is not None]
        changed = [chunk for chunk in chunks if self._fixes.fix(chunk)]
        if is_last:
            changed += put_usage_last(chunks)
        if not changed or not self.turn.repair("wire_form", _FIXED):
            return frames
        self._may_fix, edited = True, set(map(id, changed))
        return [
            self.framer.write(dumps(payload)) if id(payload) in edited else frame
            for frame, payload in zip(frames, payloads, strict=True)
        ]

    def forward_delta(self, frame: bytes) -> bytes:
        """Drop a repeated role without parsing, since some servers send it with every token."""
        if frame.find(b'"type"') < 0 or frame.find(b'"type":"function"') >= 0:
            if frame.find(self.edit_mark) < 0:
                return frame
            if self._may_fix and 0 in self._fixes.introduced and frame.count(b'"role"') == 1:
                edited = frame.replace(_ROLE + b",", b"").replace(b"," + _ROLE, b"")
                if len(edited) < len(frame):
                    return edited
        bare = frame.rstrip()
        return self.forward([bare], False)[0] + frame[len(bare) :]

    def _is_trap(self, frame: bytes) -> bool:
        """Recognise a frame with fields and no data, on which the openai SDK fails."""
        has_fields = any(line[:1] not in b":" for line in frame.split(b"\n"))
        return has_fields and self.turn.repair("wire_form", _FIXED)

    def payloads(self, events: list[ev.Event], frames: Sequence[Json]) -> Iterator[Json | bytes]:
        detailed = ""
        for frame in frames:
            self._created = frame.get("created") or self._created
            choice = self.first_choice(frame)
            if frame.get("object") != "" or (choice and any(map(choice.get, _FOR_THE_SDK))):
                frame["object"] = CHUNK
            if choice is not None:
                choice["delta"] = without(get_object(choice, "delta"), "role")
                if self.is_vetted and "reasoning_details" in choice["delta"]:
                    detailed += text_of_details(choice["delta"])
            self._fixes.fix(frame)
        if detailed:
            thought = "".join(event.text for event in events if type(event) is ev.ThinkingDelta)
            self._same_thinking &= detailed == thought
        chunks, introduced = self.chunks(events, frames), self._fixes.introduced
        for chunk in chunks:
            if 0 not in introduced and (choice := self.first_choice(chunk)) is not None:
                choice["delta"]["role"] = "assistant"
                introduced.add(0)
        done = bool(events) and type(events[-1]) is ev.Done
        if done:
            put_usage_last(chunks)
        yield from chunks
        if done:
            yield b"[DONE]"

    def strip(self, choice: Json) -> None:
        # Some servers repeat the text in these, which would undo a stage's work.
        choice.pop("message", None)
        choice.pop("text", None)
        self._note_fields(delta := get_object(choice, "delta"))
        choice["delta"] = without(delta, *TYPED_FIELDS)
        choice["index"] = 0
        choice.setdefault("finish_reason", None)

    def fill(self, choice: Json, content: Json) -> None:
        choice["delta"].update(content)

    def content(self, event: ev.Event) -> Json | None:
        if type(event) is ev.TextDelta:
            return {self._text_field(): event.text}
        if type(event) is ev.ThinkingDelta:
            # LlamaIndex discards a first chunk that has no content.
            return {"content": "", self._fields[event.index]: event.text}
        if type(event) is ev.ThinkingStart:
            self._fields[event.index] = self._field(event.channel)
        elif type(event) is ev.ToolCallStart:
            function = {"name": event.name, "arguments": ""}
            return self._call(
                event.index, {"id": event.id, "type": "function", "function": function}
            )
        elif type(event) is ev.ToolCallDelta:
            return self._call(event.index, {"function": {"arguments": event.text}})
        elif type(event) is ev.ToolCallEnd and isinstance(
            call := self.reply.block(event.index), ToolCall
        ):
            extras = without(write_call(call, CODEC.own(call.wire)), "id", "type", "function")
            if extras or not call.raw:
                return self._call(
                    event.index, {**extras, "function": {"arguments": "" if call.raw else "{}"}}
                )
        elif type(event) is ev.OpaqueEnd and self.can_carry(event.block) and event.block.wire:
            return self._call(event.index, event.block.wire.data)
        return None

    def _text_field(self) -> str:
        return "refusal" if self._refuses else "content"

    def _field(self, channel: str) -> str:
        return channel if channel in REASONING_FIELDS else self.reasoning_field

    def _call(self, index: int, fields: Json) -> Json:
        if self._legacy and "function" in fields:
            return {"function_call": fields["function"]}
        return {
            "tool_calls": [{"index": self._calls.setdefault(index, len(self._calls)), **fields}]
        }

    def as_frames(self, body: Any) -> list[Json]:
        for choice in get_objects(body, "choices"):
            choice["delta"] = choice.pop("message", {})
            for position, call in enumerate(get_objects(get_object(choice, "delta"), "tool_calls")):
                call["index"] = position
        return [body]

    def body(self, message: Message, given: Json | None) -> Json:
        body = given or {**self.envelope(), "object": "chat.completion", "choices": [{"index": 0}]}
        if given is None or given.get("usage"):
            self.set_usage(body)
        choice = self.first_choice(body) or {}
        calls = [
            write_call(b, CODEC.own(b.wire)) if isinstance(b, ToolCall) else b.wire.data
            for b in message.blocks
            if self.can_carry(b) and isinstance(b, ToolCall | Opaque)
        ]
        own = get_object(choice, "message") or CODEC.own(message.wire)
        self._legacy = bool(own.get("function_call"))
        self._refuses = bool(lookup(message.details, "refusal"))
        written = {**without(own, *TYPED_FIELDS), "role": "assistant", "content": None}
        written[self._text_field()] = message.text or (None if calls else "")
        for block in message.blocks:
            if isinstance(block, Thinking) and block.text:
                written[self._field(block.channel)] = message.thinking
                break
        if self._legacy and calls and "function" in calls[-1]:
            written["function_call"] = calls.pop()["function"]
        choice["message"] = written | present(tool_calls=calls)
        choice["finish_reason"] = self.finish_word(message.finish, message.raw_finish)
        return body
