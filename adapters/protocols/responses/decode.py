"""Decodes Responses events. Each output item is one block."""

from typing import Any, ClassVar

from msgspec import Struct
from msgspec.json import Decoder as JsonDecoder

from tailrace.adapters.protocols.billing import read_billing
from tailrace.adapters.protocols.blocks import OpenBlock
from tailrace.adapters.protocols.content_filter import CORRECTED, blocking_annotations
from tailrace.adapters.protocols.decoder import Decoder, ReportedFailure
from tailrace.adapters.protocols.fields import (
    as_text,
    count,
    get_index,
    get_object,
    get_objects,
    get_text,
    lookup,
    require_object,
)
from tailrace.adapters.protocols.responses.items import has_refusal, item_text, opaque_item
from tailrace.pipeline import events as ev
from tailrace.pipeline.errors import MalformedStream
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Finish, Json, Usage
from tailrace.pipeline.turn import Turn

TERMINAL = ("response.completed", "response.incomplete", "response.failed")
_ITEM_TYPES = {
    "output_text": "message",
    "refusal": "message",
    "reasoning_summary_text": "reasoning",
    "reasoning_text": "reasoning",
    "reasoning": "reasoning",
    "function_call_arguments": "function_call",
}
_EVENTS = {
    "message": ev.TextDelta,
    "reasoning": ev.ThinkingDelta,
    "function_call": ev.ToolCallDelta,
}
_DELTAS = {f"response.{name}.delta": _EVENTS[item] for name, item in _ITEM_TYPES.items()}
_DETAILS = ("service_tier", "conversation", "incomplete_details", "moderation")


class _ItemDelta(Struct, gc=False):
    type: str
    output_index: int
    delta: str
    # `read_event` acts on these in any event.
    content_filters: None = None
    content_filter_results: None = None
    content_filter_result: None = None
    error: None = None
    response: None = None


_decode_delta = JsonDecoder(_ItemDelta).decode


class ResponsesDecoder(Decoder):
    protocol = "responses"
    call_fields = ("type", "call_id", "name", "arguments")
    finishes: ClassVar[dict[str, Finish]] = {
        "completed": "stop",
        "max_output_tokens": "length",
        "max_tokens": "length",
        "content_filter": "content_filter",
    }

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._items: dict[int, OpenBlock] = {}
        self._seen: set[int | str] = set()
        self._position = -1
        self._transcript: list[str] = []
        self._is_blocked = False

    def read_delta(self, data: bytes) -> ev.BlockDelta | None:
        event = _decode_delta(data)
        block, text, delta = (
            self._items.get(event.output_index),
            event.delta,
            _DELTAS.get(event.type),
        )
        if block is None or block.delta is not delta or not text:
            return None
        if delta is None:  # A provider's own tool at work. Its finished item has all of this.
            is_progress = event.type.startswith("response.") and event.type.endswith(".delta")
            return self.progress("") if is_progress else None
        block.pieces.append(text)
        return delta(block.index, text)

    def read_event(self, event: Json, name: str) -> None:
        kind = get_text(event, "type") or name
        self._read_verdict(event)
        if kind in TERMINAL:
            self._conclude({"status": kind.partition(".")[2], **require_object(event, "response")})
        elif kind == "error" or event.get("error"):
            raise ReportedFailure(event)
        elif kind == "response.output_item.added":
            position = get_index(event, "output_index", self._position + 1)
            self._open_item(position, require_object(event, "item"))
        elif kind == "response.output_item.done":
            self._end_item(self._position_of(event), require_object(event, "item"))
        elif response := get_object(event, "response"):
            self.identify(response.get("id"), response.get("model"))
            self._read_verdict(response)
        else:
            self._read_progress(kind, event)

    def read_whole(self, body: Any) -> None:
        if type(body) is not dict or type(body.get("output")) is not list:
            raise ReportedFailure(body)
        self._conclude(body)

    def _read_verdict(self, holder: Json) -> None:
        if annotations := blocking_annotations(holder):
            self._is_blocked = True
            self.note_details(annotations, ())

    def finish_kind(self) -> Finish:
        return "content_filter" if self._is_blocked else super().finish_kind()

    def _position_of(self, event: Json) -> int:
        return get_index(event, "output_index", max(self._position, 0))

    def _read_progress(self, kind: str, event: Json) -> None:
        subject, _, step = kind.removeprefix("response.").rpartition(".")
        item_type = _ITEM_TYPES.get(subject)
        if item_type is None:
            self.working |= "output_index" in event
            if kind == "response.audio.transcript.delta":
                self._transcript.append(self.blocks.keep(get_text(event, "delta")))
            return
        position = self._position_of(event)
        block = self._items.get(position)
        if block is not None and block.delta is not _EVENTS[item_type]:
            block = None
        # Bridges from other protocols may never add an item, or give two the same position.
        is_new = position not in self._seen or step == "delta"
        if block is None and is_new and item_type != "function_call":
            block = self._open_item(position, {"type": item_type, "id": event.get("item_id")})
        if step == "delta":
            if block is None or "delta" not in event:
                raise MalformedStream("a delta is missing, or came for a call that is not open")
            self.blocks.write(block, get_text(event, "delta"))
        elif step == "done" and block is not None and not block.pieces:
            final = event.get("text") or event.get("refusal") or event.get("arguments")
            self.blocks.write(block, as_text(final, "an item's text"))

    def _open_item(self, position: int, item: Json) -> OpenBlock:
        blocks = self.blocks
        if position in self._items:
            self.close(self._items.pop(position))
        match get_text(item, "type"):
            case "message":
                block = blocks.open_text(item)
            case "reasoning":
                block = blocks.open_thinking(item)
            case "function_call":
                if not (call_id := get_text(item, "call_id")):
                    blocks.mend("a call had no id")
                block = blocks.open_call(call_id, get_text(item, "name"), self.info.id, item)
            case kind:
                block = blocks.open_opaque(kind, item)
        self._items[position] = block
        self._seen.update((position, get_text(item, "id") or position))
        self.positions[block.index] = self._position = position
        return block

    def _end_item(self, position: int, item: Json) -> None:
        block = self._items.get(position)
        if block is None or block.data.get("type") != item.get("type"):
            if position in self._seen and (get_text(item, "id") or position) in self._seen:
                return
            self._open_item(position, item)
        block = self._items.pop(position)
        block.data = self.blocks.keep(item)
        self.close(block)

    def close(self, block: OpenBlock) -> None:
        blocks, item = self.blocks, block.data
        if block.delta is None:
            blocks.end_opaque(block, opaque_item(item))
            return
        is_call = block.delta is ev.ToolCallDelta
        given = item.get("arguments") if is_call else item_text(item)
        final = dumps(given).decode() if type(given) is dict else as_text(given, "arguments")
        streamed = "".join(block.pieces)
        if final.startswith(streamed):
            blocks.write(block, final[len(streamed) :])
        elif is_call and final:
            block.pieces = [final]
        if not is_call:
            if has_refusal(item):
                self.info.details["refusal"] = True
            block.signature = get_text(item, "encrypted_content")
            blocks.end_text(block, blocks.wire(item, "encrypted_content"))
        elif item.get("status") == "incomplete" and not block.pieces:
            blocks.end_call_with(block, None)
        else:
            blocks.end_call(block)

    def _conclude(self, response: Json) -> None:
        self.identify(response.get("id"), response.get("model"))
        self.info.note_usage(response.get("usage"))
        self.info.server_tools = _searches(response)
        self.note_details({key: response.get(key) for key in _DETAILS}, ())
        self.note_details({"transcript": "".join(self._transcript)}, ())
        status = get_text(response, "status") or "completed"
        if status == "failed" or response.get("error"):
            raise ReportedFailure(response.get("error") or {"message": "generation failed"})
        # The final list fills in only what was not streamed; it may be empty or have other ids.
        for position, item in enumerate(get_objects(response, "output")):
            block = self._items.get(position)
            still_open = block is not None and block.data.get("type") == item.get("type")
            if still_open or self._seen.isdisjoint((position, get_text(item, "id"))):
                self._end_item(position, item)
        reason = get_text(get_object(response, "incomplete_details"), "reason")
        self.info.raw_finish = reason or status
        self._read_verdict(response)
        if self._is_blocked and reason != "content_filter":
            self.blocks.mended |= self.turn.repair("finish_corrected", CORRECTED)
        self.finish()

    @staticmethod
    def read_usage(usage: Json) -> Usage:
        return Usage(
            count(usage, "input_tokens"),
            count(usage, "output_tokens"),
            count(usage, "input_tokens_details", "cached_tokens"),
            count(usage, "input_tokens_details", "cache_write_tokens"),
            count(usage, "output_tokens_details", "reasoning_tokens"),
            **read_billing(usage),
        )


def _searches(response: Json) -> dict[str, int]:
    """Count what is billed by the call. Opening a page, or looking in one, is no search."""
    output = response.get("output")
    kinds = [
        lookup(item, "type")
        for item in (output if type(output) is list else ())
        if lookup(item, "action", "type") in (None, "search") and lookup(item, "status") != "failed"
    ]
    uses = {tool: kinds.count(f"{tool}_call") for tool in ("web_search", "file_search")}
    if (stated := count(response, "tool_usage", "web_search", "num_requests")) is not None:
        uses["web_search"] = stated
    return {tool: number for tool, number in uses.items() if number}
