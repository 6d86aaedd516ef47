"""Decodes Converse events."""

from base64 import b64decode, b64encode
from typing import Any, ClassVar

from msgspec import Struct
from msgspec.json import Decoder as JsonDecoder

from tailrace.adapters.protocols.bedrock.content import SERVER_CALL, SERVER_RESULT, read_block
from tailrace.adapters.protocols.blocks import OpenBlock
from tailrace.adapters.protocols.decoder import Decoder, ReportedFailure
from tailrace.adapters.protocols.fields import (
    ShapeError,
    count,
    get_index,
    get_object,
    get_objects,
    get_text,
    lookup,
    require_object,
    total,
    without,
)
from tailrace.pipeline import events as ev
from tailrace.pipeline.arguments import parse_arguments
from tailrace.pipeline.errors import MalformedStream
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import File, Finish, Image, Json, Opaque, Usage, Wire
from tailrace.pipeline.turn import Turn

INDEX = "contentBlockIndex"
_ENVELOPE = ("p", "role", "output", "stopReason", "usage")
_MALFORMED = ("malformed_model_output", "malformed_tool_use")


class _Arguments(Struct, gc=False):
    input: str


class _Reasoning(Struct, gc=False, forbid_unknown_fields=True):
    text: str


class _Piece(Struct, gc=False, forbid_unknown_fields=True, rename="camel"):
    text: str = ""
    tool_use: _Arguments | None = None
    reasoning_content: _Reasoning | None = None


class _Delta(Struct, gc=False, rename="camel"):
    content_block_index: int
    delta: _Piece


_decode_delta = JsonDecoder(_Delta).decode


class ConverseDecoder(Decoder):
    """Text and reasoning have no start event, so their blocks open with their first content.

    `metadata` can come more than once, so only the end of input finishes a stream.
    """

    protocol = "bedrock"
    call_fields = ("toolUseId", "name", "input", "type")
    finishes: ClassVar[dict[str, Finish]] = {
        "end_turn": "stop",
        "stop_sequence": "stop",
        "max_tokens": "length",
        "model_context_window_exceeded": "length",
        "tool_use": "tool_calls",
        "content_filtered": "content_filter",
        "guardrail_intervened": "content_filter",
        "refusal": "content_filter",
    }

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._by_index: dict[int, OpenBlock] = {}
        #: The pieces of each block's signature, or of its bytes.
        self._fragments: dict[int, list[str]] = {}
        #: The parts of each server-side result that came in deltas.
        self._results: dict[int, list[Json]] = {}
        #: The provider's blocks that have sent something which only their end can write again.
        self._unsettled: set[int] = set()
        #: A call that has stopped. If it is the last block, the stop reason may yet disown it.
        self._stopped_call: OpenBlock | None = None

    @property
    def undecided(self) -> bool:
        return bool(self._unsettled or self._stopped_call) or super().undecided

    def read_delta(self, data: bytes) -> ev.BlockDelta | None:
        event = _decode_delta(data)
        piece, block = event.delta, self._by_index.get(event.content_block_index)
        text, call, reasoning = piece.text, piece.tool_use, piece.reasoning_content
        kind: type[ev.BlockDelta] = ev.TextDelta
        if call or reasoning:
            if text or (call and reasoning):
                return None
            if call:
                kind, text = ev.ToolCallDelta, call.input
            elif reasoning:
                kind, text = ev.ThinkingDelta, reasoning.text
        if block is None or block.delta is not kind or not text or self._unsettled:
            return None
        block.pieces.append(text)
        return kind(block.index, text)

    def read_event(self, event: Json, name: str) -> None:
        if not name and len(event) == 1:  # boto3 yields each event under its name.
            (name,) = event
            event = require_object(event, name)
        match name:
            case "contentBlockDelta":
                self._read_piece(get_index(event, INDEX, 0), require_object(event, "delta"))
            case "contentBlockStart":
                self._start(get_index(event, INDEX, 0), get_object(event, "start"))
            case "contentBlockStop":
                self._stop(get_index(event, INDEX, 0))
            case "messageStart" if self.positions or self.complete:
                raise MalformedStream("a second message began inside the first")
            case "messageStop":
                self.note_details(event, _ENVELOPE)
                self._read_reason(event)
            case "metadata":
                self._read_metadata(event)
            case "chunk":
                raise MalformedStream("this is InvokeModel's stream; read it as bedrock-invoke")
            case _ if name.endswith("Exception"):
                raise ReportedFailure({**event, "type": name})

    def read_whole(self, body: Any) -> None:
        if type(message := lookup(body, "output", "message")) is not dict:
            raise ReportedFailure(body)
        self._read_metadata(body)
        for index, content in enumerate(get_objects(message, "content")):
            self._read_content(index, content)
            self._stop(index)
        reason = get_text(body, "stopReason")
        if self._stopped_call and self.finishes.get(reason) == "length":
            self.blocks.end_call_with(self._stopped_call, None)  # The server closed its braces.
            self._stopped_call = None
        self._read_reason(body)
        self.finish()

    def flush(self) -> None:
        stopped, self._stopped_call = self._stopped_call, None
        if self.failed_as:
            for block in list(self.blocks.open.values()):
                if block.delta is ev.ToolCallDelta:
                    self.blocks.end_call_with(block, None)
        elif stopped is not None:
            self.close(stopped)

    def end_of_input(self) -> None:
        if self.complete and not self.info.usage:
            said = "the stream ended after the reply, but before its token counts"
            self.turn.notify("usage_missing", said)
        super().end_of_input()

    def finish(self) -> None:
        if self.failed_as:
            raise MalformedStream(f"the model's output could not be used ({self.failed_as})")
        super().finish()

    def _read_reason(self, event: Json) -> None:
        self.complete = True
        if (reason := get_text(event, "stopReason")) in _MALFORMED:
            self.failed_as = reason  # It is raised after the usage, which is still billed.
        else:
            self.info.raw_finish = reason or None
            self.flush()

    def _read_metadata(self, event: Json) -> None:
        if any((usage := get_object(event, "usage")).values()) or not self.info.usage:
            self.info.note_usage(usage)
        self.note_details(event, _ENVELOPE)

    def _read_content(self, index: int, content: Json) -> None:
        """Read a whole block, as the events that would have streamed it."""
        if "text" in content:
            self._read_piece(index, content)
        elif "citationsContent" in content:
            cited = get_object(content, "citationsContent")
            for citation in get_objects(cited, "citations"):
                self._read_piece(index, {"citation": citation})
            for part in get_objects(cited, "content"):
                self._read_piece(index, part)
        elif "reasoningContent" in content:
            reasoning = get_object(content, "reasoningContent")
            piece = get_object(reasoning, "reasoningText") or reasoning
            self._read_piece(index, {"reasoningContent": piece})
        else:
            self._start(index, content)

    def _start(self, index: int, start: Json) -> None:
        if not start.keys() - {"text", "reasoningContent"}:
            return
        self._end_at(index)
        call = get_object(start, "toolUse")
        if "toolUse" in start and call.get("type") != SERVER_CALL:
            if not (call_id := get_text(call, "toolUseId")):
                self.blocks.mend("a call had no id")
            block = self.blocks.open_call(call_id, get_text(call, "name"), None, call)
            if given := call.get("input"):
                self.blocks.write(block, given if type(given) is str else dumps(given).decode())
        else:
            kind = SERVER_CALL if call else SERVER_RESULT if "toolResult" in start else min(start)
            block = self.blocks.open_opaque(kind, start)
            block.name = kind
            self._unsettled.add(index)
        self._place(index, block)

    def _read_piece(self, index: int, delta: Json) -> None:
        blocks = self.blocks
        self.working |= any(delta.values())
        if reasoning := get_object(delta, "reasoningContent"):
            self._read_reasoning(index, reasoning)
        if citation := get_object(delta, "citation"):
            data = self._prose_at(index, ev.TextDelta).data
            data.setdefault("citations", []).append(blocks.keep(citation))
        if text := get_text(delta, "text"):
            blocks.write(self._prose_at(index, ev.TextDelta), text)
        if "toolUse" in delta:
            block = self._started_at(index, "toolUse")
            blocks.write(block, get_text(get_object(delta, "toolUse"), "input"))
        elif "toolResult" in delta:
            parts = self._results.setdefault(self._started_at(index, "toolResult").index, [])
            parts += blocks.keep(get_objects(delta, "toolResult"))
        elif "image" in delta:
            block, piece = self._started_at(index, "image"), blocks.keep(get_object(delta, "image"))
            if encoded := get_text(get_object(piece, "source"), "bytes"):
                self._fragments.setdefault(block.index, []).append(encoded)
            require_object(block.data, "image").update(piece)
        if index not in self._by_index:
            self._unsettled.add(index)

    def _read_reasoning(self, index: int, piece: Json) -> None:
        text, hidden = get_text(piece, "text"), get_text(piece, "redactedContent")
        if not ((seal := hidden or get_text(piece, "signature")) or text):
            return
        block = self._prose_at(index, ev.ThinkingDelta)
        self.blocks.write(block, text)
        if seal:
            block.data["redacted"] = bool(hidden)
            self._fragments.setdefault(block.index, []).append(self.blocks.keep(seal))
            self._unsettled.add(index)

    def _prose_at(self, index: int, kind: type[ev.BlockDelta]) -> OpenBlock:
        if (block := self._by_index.get(index)) is None or block.delta is not kind:
            self._end_at(index)
            block = self.blocks.open_text() if kind is ev.TextDelta else self.blocks.open_thinking()
            self._place(index, block)
        return block

    def _started_at(self, index: int, key: str) -> OpenBlock:
        block = self._by_index.get(index)
        if block and (key == "toolUse" if block.delta is ev.ToolCallDelta else key in block.data):
            return block
        raise MalformedStream("a delta came for a block that is not open")

    def _place(self, index: int, block: OpenBlock) -> None:
        self._by_index[index] = block
        self.positions[block.index] = index

    def _end_at(self, index: int) -> None:
        self._stop(index)
        self.flush()

    def _stop(self, index: int) -> None:
        self._unsettled.discard(index)
        if block := self._by_index.pop(index, None):
            self.flush()
            if block.delta is ev.ToolCallDelta:
                self._stopped_call = block
            else:
                self.close(block)

    def close(self, block: OpenBlock) -> None:
        blocks, data, fragments = self.blocks, block.data, self._fragments.pop(block.index, [])
        if block.delta is ev.ToolCallDelta:
            block.data = {"toolUse": rest} if (rest := without(data, *self.call_fields)) else {}
            blocks.end_call(block)
        elif block.delta is ev.TextDelta:
            blocks.end_text(block, blocks.wire({"citationsContent": data}) if data else None)
        elif block.delta is ev.ThinkingDelta:
            is_hidden = bool(data.get("redacted"))
            block.signature = _joined_bytes(fragments) if is_hidden else "".join(fragments)
            blocks.end_text(block, redacted=is_hidden)
        else:
            blocks.end_opaque(block, self._opaque(block, fragments))

    def _opaque(self, block: OpenBlock, fragments: list[str]) -> Opaque | Image | File:
        data, protocol = block.data, self.protocol
        if (parts := self._results.pop(block.index, None)) is not None:
            result = require_object(data, "toolResult")
            result["content"] = get_objects(result, "content") + parts
        if fragments:
            data["image"]["source"] = {"bytes": _joined_bytes(fragments)}
        if block.name == SERVER_CALL:
            call, text = data["toolUse"], "".join(block.pieces)
            if text and (given := parse_arguments(text, self.blocks.limits.json_depth)) is not None:
                call["input"] = given
            elif text:
                protocol = ""  # A server-side call cut short cannot be sent back.
            call.setdefault("input", {})
        elif block.name == SERVER_RESULT:
            require_object(data, "toolResult").setdefault("content", [])
        elif isinstance(media := read_block(data), Image | File) and (media.data or media.url):
            return media
        return Opaque(block.name, Wire(protocol, data))

    @staticmethod
    def read_usage(usage: Json) -> Usage:
        cached = count(usage, "cacheReadInputTokens")
        written = count(usage, "cacheWriteInputTokens")
        given = total(count(usage, "inputTokens"), cached, written)
        details = listed if type(listed := usage.get("cacheDetails")) is list else ()
        writes = {str(d.get("ttl")): n for d in details if (n := count(d, "inputTokens"))}
        output = count(usage, "outputTokens")
        return Usage(given, output, cached, written, cache_writes=writes or None)


def _joined_bytes(fragments: list[str]) -> str:
    """Join pieces of base64, each of which has its own padding."""
    if len(fragments) == 1:
        return fragments[0]
    try:
        return b64encode(b"".join(map(b64decode, fragments))).decode()
    except ValueError:
        raise ShapeError("bytes are not base64") from None
