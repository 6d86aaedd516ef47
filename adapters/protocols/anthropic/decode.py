"""Decodes Anthropic Messages events."""

from typing import Any, ClassVar

from msgspec import Struct, field
from msgspec.json import Decoder as JsonDecoder

from tailrace.adapters.protocols.billing import read_billing
from tailrace.adapters.protocols.blocks import OpenBlock
from tailrace.adapters.protocols.decoder import Decoder, ReportedFailure
from tailrace.adapters.protocols.fields import (
    count,
    get_index,
    get_object,
    get_objects,
    get_text,
    lookup,
    require_object,
    total,
)
from tailrace.pipeline import events as ev
from tailrace.pipeline.arguments import parse_arguments
from tailrace.pipeline.errors import MalformedStream
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Finish, Json, Opaque, Usage, Wire
from tailrace.pipeline.turn import Turn

_ENVELOPE = {"id", "type", "role", "model", "content", "usage", "stop_reason", "delta", "error"}
_SCHEMA_FAILED = "schema_enforcement_failed"
_DELTA_FIELDS = {
    "text_delta": ("text", ev.TextDelta),
    "thinking_delta": ("thinking", ev.ThinkingDelta),
    "input_json_delta": ("partial_json", ev.ToolCallDelta),
}


class _TextPiece(Struct, gc=False, tag="text_delta"):
    event: ClassVar[type[ev.BlockDelta]] = ev.TextDelta
    text: str


class _ThinkingPiece(Struct, gc=False, tag="thinking_delta"):
    event: ClassVar[type[ev.BlockDelta]] = ev.ThinkingDelta
    text: str = field(name="thinking")


class _ArgumentsPiece(Struct, gc=False, tag="input_json_delta"):
    event: ClassVar[type[ev.BlockDelta]] = ev.ToolCallDelta
    text: str = field(name="partial_json")


class _ContentBlockDelta(Struct, gc=False, tag="content_block_delta"):
    index: int
    delta: _TextPiece | _ThinkingPiece | _ArgumentsPiece


class _Ping(Struct, gc=False, tag="ping"):
    """Its place in the union makes the tag required."""


_decode_delta = JsonDecoder(_ContentBlockDelta | _Ping).decode


class AnthropicDecoder(Decoder):
    protocol = "anthropic"
    call_fields = ("type", "id", "name", "input")
    finishes: ClassVar[dict[str, Finish]] = {
        "end_turn": "stop",
        "stop_sequence": "stop",
        "max_tokens": "length",
        "model_context_window_exceeded": "length",
        "tool_use": "tool_calls",
        "refusal": "content_filter",
    }

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._by_index: dict[int, OpenBlock] = {}
        self._fragments: dict[int, dict[str, list[str]]] = {}
        self._after_signature = False
        self._has_tool_use = False
        #: A call that has stopped. If it is the last block, the stop reason may yet disown it.
        self._stopped_call: OpenBlock | None = None

    @property
    def undecided(self) -> bool:
        # A signature is written with its block's end, and must not go twice.
        is_waiting = self._after_signature or self._stopped_call is not None
        return is_waiting or (self.info.raw_finish is not None and not self.done)

    def read_delta(self, data: bytes) -> ev.BlockDelta | None:
        event = _decode_delta(data)
        if type(event) is not _ContentBlockDelta:
            return None
        delta = event.delta
        block, text = self._by_index.get(event.index), delta.text
        if block is None or not text or (block.delta is not delta.event and block.delta):
            return None
        block.pieces.append(text)
        return block.delta(block.index, text) if block.delta else self.progress(text)

    def read_event(self, event: Json, name: str) -> None:
        self._after_signature = False
        match event.get("type") or name:
            case "content_block_delta":
                self._read_piece(get_index(event, "index"), require_object(event, "delta"))
            case "content_block_start":
                self._start(get_index(event, "index"), require_object(event, "content_block"))
            case "content_block_stop":
                if block := self._by_index.pop(get_index(event, "index"), None):
                    self._stop(block)
            case "message_start":
                if self.positions:
                    raise MalformedStream("a second message began inside the first")
                self._read_message(require_object(event, "message"))
            case "message_delta":
                self._update({**event, **get_object(event, "delta")})
                self.flush()
            case "message_stop":
                self.finish()
            case _ if event.get("error") or event.get("type") == "error":
                raise ReportedFailure(event)

    def read_whole(self, body: Any) -> None:
        if type(body) is not dict or type(body.get("content")) is not list:
            raise ReportedFailure(body)
        self._read_message(body)
        self.finish()

    def finish_kind(self) -> Finish:
        if self.info.raw_finish == _SCHEMA_FAILED and self._has_tool_use:
            raise MalformedStream("the reply broke its schema, so its calls must not run")
        return super().finish_kind()

    def flush(self) -> None:
        block, self._stopped_call = self._stopped_call, None
        if block is not None:
            self.close(block)

    def _stop(self, block: OpenBlock) -> None:
        self.flush()
        if block.delta is ev.ToolCallDelta:
            self._stopped_call = block
        else:
            self.close(block)

    def _read_message(self, message: Json) -> None:
        self._update(message)
        self.identify(message.get("id"), message.get("model"))
        contents = get_objects(message, "content")
        for index, content in enumerate(contents):
            self._start(index, content)
            block = self._by_index.pop(index)
            is_cut = index == len(contents) - 1 and self.finish_kind() == "length"
            if is_cut and block.delta is ev.ToolCallDelta:  # The server closed its braces.
                given = content.get("input") or ""
                self.blocks.write(block, given if type(given) is str else dumps(given).decode())
                self.blocks.end_call_with(block, None)
            else:
                self.close(block)

    def _update(self, fields: Json) -> None:
        info = self.info
        counts = {key: n for key, n in get_object(fields, "usage").items() if n is not None}
        info.note_usage(info.usage | counts)
        # An advisor is another model, with its own prices, so its tokens are kept apart.
        if advice := _iterations(counts, "advisor_message"):
            info.details["advisor_usage"] = self.blocks.keep(advice)
        info.raw_finish = get_text(fields, "stop_reason") or info.raw_finish
        self.note_details(fields, _ENVELOPE)

    def _start(self, index: int, content: Json) -> None:
        blocks = self.blocks
        self.flush()
        if index in self._by_index:
            self.close(self._by_index.pop(index))
        match get_text(content, "type"):
            case "text":
                block = blocks.open_text(content)
                blocks.write(block, get_text(content, "text"))
            case "thinking" | "redacted_thinking":
                block = blocks.open_thinking(content)
                blocks.write(block, get_text(content, "thinking"))
            case "tool_use":
                self._has_tool_use = True
                if not (call_id := get_text(content, "id")):
                    blocks.mend("a call had no id")
                block = blocks.open_call(call_id, get_text(content, "name"), self.info.id, content)
            case kind:
                block = blocks.open_opaque(kind, content)
        self._by_index[index] = block
        self.positions[block.index] = index

    def _read_piece(self, index: int, delta: Json) -> None:
        kind, block = get_text(delta, "type"), self._by_index.get(index)
        name, event = _DELTA_FIELDS.get(kind, ("", None))
        if name and (block is None or block.delta not in (event, None)):
            raise MalformedStream("a delta came for a block that is not open")
        if block is None:
            return
        self.working |= any(value for key, value in delta.items() if key != "type")
        self._after_signature = kind == "signature_delta"
        if name:
            if name not in delta:
                raise MalformedStream(f"a {kind} has no {name}")
            self.blocks.write(block, get_text(delta, name))
        elif kind == "citations_delta":
            citations = block.data.get("citations")
            citations = block.data["citations"] = citations if type(citations) is list else []
            citations.append(self.blocks.keep(require_object(delta, "citation")))
        elif kind == "signature_delta" or block.delta is None:
            fragments = self._fragments.setdefault(block.index, {})
            for key, value in self.blocks.keep(delta).items():
                if key != "type" and type(value) is str:
                    fragments.setdefault(key, []).append(value)

    def close(self, block: OpenBlock) -> None:
        blocks, data = self.blocks, block.data
        data.update((k, "".join(v)) for k, v in self._fragments.pop(block.index, {}).items())
        if block.delta is ev.ToolCallDelta:
            if not block.pieces and (given := data.get("input")):
                blocks.write(block, given if type(given) is str else dumps(given).decode())
            if self.info.raw_finish == _SCHEMA_FAILED:
                blocks.end_call_with(block, None)
            else:
                blocks.end_call(block)
        elif block.delta is ev.TextDelta:
            empty = () if data.get("citations") else ("citations",)
            blocks.end_text(block, blocks.wire(data, "type", "text", *empty))
        elif block.delta is ev.ThinkingDelta:
            block.signature = get_text(data, "signature") or get_text(data, "data")
            wire = blocks.wire(data, "type", "thinking", "signature", "data")
            blocks.end_text(block, wire, redacted=data["type"] == "redacted_thinking")
        else:
            if block.pieces:
                data["input"] = parse_arguments("".join(block.pieces), blocks.limits.json_depth)
            # A server-side call cut short cannot be sent back.
            protocol = "" if block.pieces and data["input"] is None else self.protocol
            blocks.end_opaque(block, Opaque(get_text(data, "type"), Wire(protocol, data)))

    @staticmethod
    def read_usage(usage: Json) -> Usage:
        # Compaction is billed, but is not in the counts at the top.
        return sum(map(_read_counts, _iterations(usage, "compaction")), _read_counts(usage))


def _iterations(usage: Json, kind: str) -> list[Json]:
    listed = usage.get("iterations")
    return [one for one in listed if lookup(one, "type") == kind] if type(listed) is list else []


def _read_counts(usage: Json) -> Usage:
    cached = count(usage, "cache_read_input_tokens")
    written = count(usage, "cache_creation_input_tokens")
    return Usage(
        total(count(usage, "input_tokens"), cached, written),
        count(usage, "output_tokens"),
        cached,
        written,
        count(usage, "output_tokens_details", "thinking_tokens"),
        **read_billing(usage),
    )
