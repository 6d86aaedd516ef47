"""Events to chat completion chunks."""

import time
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from tailrace.adapters.chat.fields import MODELLED, REASONING_FIELDS
from tailrace.adapters.chat.messages import write_call
from tailrace.adapters.decoder import Decoder
from tailrace.adapters.dialect import present, without
from tailrace.adapters.writer import ChunkWriter
from tailrace.pipeline import events as ev
from tailrace.pipeline.messages import Block, Finish, Json, Message, Opaque, Thinking, ToolCall

_CHUNK = "chat.completion.chunk"


class ChatWriter(ChunkWriter):
    landmarks = (b'"assistant"',)
    choices_key = "choices"
    finish_key = "finish_reason"
    finish_words: ClassVar[dict[Finish, str]] = {
        "stop": "stop",
        "length": "length",
        "tool_calls": "tool_calls",
        "content_filter": "content_filter",
    }

    def __init__(
        self, decoder: Decoder, block: Callable[[int], Block], reasoning_field: str
    ) -> None:
        super().__init__(decoder, block, reasoning_field)
        self._calls: dict[int, int] = {}
        self._fields: dict[int, str] = {}
        self._has_role = False
        self._created = int(time.time())

    def resume(self, frames: list[Json], events: list[ev.Event]) -> None:
        self._has_role = bool(frames)
        for event in events:
            self.content(event)

    def finish_word(self, finish: Finish | None, raw: str | None) -> str:
        return self.finish_words.get(finish or "stop") or raw or "stop"

    def envelope(self) -> Json:
        decoder = self.decoder
        return {
            "id": decoder.id or "",
            "object": _CHUNK,
            "created": self._created,
            "model": decoder.model or "",
        }

    def write(self, frames: list[Json], events: list[ev.Event]) -> Iterator[Json | bytes]:
        for frame in frames:
            self._created = frame.get("created") or self._created
        for chunk in super().write(frames, events):
            assert isinstance(chunk, dict)
            chunk["object"] = _CHUNK
            if not self._has_role and (choice := self.first_choice(chunk)) is not None:
                choice["delta"]["role"], self._has_role = "assistant", True
            yield chunk
        if events and type(events[-1]) is ev.Done:
            yield b"[DONE]"

    def strip(self, choice: Json) -> None:
        # Some servers repeat the text in these, which would undo a stage's work.
        given = choice.pop("message", None)
        choice.pop("text", None)
        choice["delta"] = without(choice.get("delta") or given or {}, "role", *MODELLED)
        choice["index"] = 0
        choice.setdefault("finish_reason", None)

    def fill(self, choice: Json, content: Json) -> None:
        choice["delta"].update(content)

    def content(self, event: ev.Event) -> Json | None:
        if type(event) is ev.TextDelta:
            return {"content": event.text}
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
            call := self.block(event.index), ToolCall
        ):
            extras = without(
                write_call(call, self.dialect.own(call.wire)), "id", "type", "function"
            )
            if extras or not call.raw:
                return self._call(
                    event.index, {**extras, "function": {"arguments": "" if call.raw else "{}"}}
                )
        elif type(event) is ev.OpaqueEnd and isinstance(event.block, Opaque):
            return self._call(event.index, event.block.wire.data)
        return None

    def _field(self, channel: str) -> str:
        return channel if channel in REASONING_FIELDS else self.reasoning_field

    def _call(self, index: int, fields: Json) -> Json:
        return {
            "tool_calls": [{"index": self._calls.setdefault(index, len(self._calls)), **fields}]
        }

    def as_frames(self, body: Any) -> list[Json]:
        for choice in body["choices"][1:]:
            choice["delta"] = choice.pop("message", {})
            for position, call in enumerate(choice["delta"].get("tool_calls") or ()):
                call["index"] = position
        return [body]

    def whole(self, body: Json | None, message: Message) -> Json:
        if body is None:
            usage = present(usage=self.decoder.raw_usage)
            body = {
                **self.envelope(),
                "object": "chat.completion",
                "choices": [{"index": 0}],
                **usage,
            }
        choice = self.first_choice(body) or {}
        calls = [
            write_call(b, self.dialect.own(b.wire)) if isinstance(b, ToolCall) else b.wire.data
            for b in message.blocks
            if isinstance(b, ToolCall | Opaque)
        ]
        written = without(choice.get("message") or self.dialect.own(message.wire), *MODELLED)
        written |= {"role": "assistant", "content": message.text or (None if calls else "")}
        for block in message.blocks:
            if isinstance(block, Thinking) and block.text:
                written[self._field(block.channel)] = message.thinking
                break
        choice["message"] = written | present(tool_calls=calls)
        choice["finish_reason"] = self.finish_word(message.finish, message.raw_finish)
        return body
