"""Reads Gemini contents into typed messages, and writes them back."""

import mimetypes
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from tailrace.adapters.protocols.codec import Originals, RequestCodec, read_role
from tailrace.adapters.protocols.fields import (
    ShapeError,
    as_object,
    get_object,
    get_objects,
    get_text,
    present,
    without,
    wrong_type,
)
from tailrace.adapters.protocols.gemini.parts import SIGNATURE_KEYS, field, other_part, spelling
from tailrace.adapters.protocols.parts import (
    as_json_text,
    by_media_type,
    call_from_object,
    unreadable,
)
from tailrace.pipeline.arguments import parse_arguments
from tailrace.pipeline.messages import (
    Block,
    File,
    Image,
    Json,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Wire,
)

_WIRE_ROLES = {"assistant": "model", "system": "system", "developer": "system"}


def read(item: Json) -> Message:
    role, parts = item.get("role") or "user", item.get("parts") or []
    role = "assistant" if role == "model" else role if role == "user" else read_role(item)
    if type(parts) is not list and not isinstance(parts, list | dict):
        raise wrong_type("parts", "a list", parts)
    blocks = tuple(map(read_part, [parts] if type(parts) is dict else parts))
    if role != "assistant" and len(blocks) > 1:  # Results may stand anywhere in their turn.
        blocks = tuple(sorted(blocks, key=lambda block: type(block) is not ToolResult))
    return Message("tool" if role == "function" else role, blocks, wire=Wire("gemini", item))


def read_part(part: Any) -> Block:
    try:
        return _read_object(part if type(part) is dict else as_object(part, "a part"))
    except ShapeError:
        return unreadable("gemini", part)


def _read_object(part: Json) -> Block:
    wire, signature = Wire("gemini", part), ""
    if "thoughtSignature" in part or "thought_signature" in part:
        signature = get_text(part, spelling(part, "thoughtSignature"))
    if part.get("text") is not None:
        if part.get("thought"):
            return Thinking(get_text(part, "text"), signature, wire=wire)
        return Text(get_text(part, "text"), signature, wire)
    if (call := field(part, "functionCall")) is not None:
        call = as_object(call, "functionCall")
        given = {} if call.get("args") is None else call["args"]
        return call_from_object(
            get_text(call, "id"), get_text(call, "name"), given, wire, signature
        )
    if (result := field(part, "functionResponse")) is not None:
        response = as_object(result, "functionResponse").get("response")
        blocks: tuple[Block, ...] = (Text(_response_text(response)),)
        if "parts" in result:
            blocks += tuple(map(read_part, get_objects(result, "parts")))
        failed = type(response) is dict and "error" in response and len(response) == 1
        return ToolResult(get_text(result, "id"), blocks, failed, get_text(result, "name"), wire)
    return other_part(part) if part else Text("")


def _response_text(response: Any) -> str:
    if type(response) is dict and len(response) == 1:
        response = response.get("output", response.get("error", response))
    return as_json_text(response)


def write(messages: Sequence[Message], originals: Originals, codec: RequestCodec) -> list[Json]:
    """Write contents. A step's results get one of their own, which Vertex needs."""
    items: list[Json] = []
    calls: list[ToolCall] = []
    results: list[ToolResult] = []
    after_reply = False

    def flush() -> None:
        parts = [_write_result(*pair, codec) for pair in _in_call_order(results, calls)]
        items.append({"role": "user", "parts": parts})
        results.clear()

    for message in messages:
        blocks, original = message.blocks, originals.get(id(message))
        if original is None:
            parts = []
            for block in blocks:
                if type(block) is ToolResult:
                    results.append(block)
                else:
                    parts.append(write_part(block, codec))
            if parts or not blocks:
                role = _WIRE_ROLES.get(message.role, "user")
                original = [{**codec.own(message.wire), "role": role, "parts": parts}]
        if original is not None:
            if results:
                flush()
            items += original
        if message.role == "assistant":
            calls = calls if after_reply else []
            calls += [block for block in blocks if type(block) is ToolCall]
        after_reply = message.role == "assistant"
    if results:
        flush()
    return items


def _in_call_order(
    results: list[ToolResult], calls: list[ToolCall]
) -> list[tuple[ToolResult, ToolCall | None]]:
    """Pair each result with its call. Where no ids are sent, order is all that pairs them."""
    if len(results) == len(calls) == 1 and calls[0].id in ("", results[0].call_id):
        return [(results[0], calls[0])]
    slots: defaultdict[str, deque[int]] = defaultdict(deque)
    for slot, call in enumerate(calls):
        slots[call.id].append(slot)
        slots[f"name {call.name}"].append(slot)
    paired: dict[int, ToolResult] = {}
    strays: list[tuple[ToolResult, ToolCall | None]] = []
    for result in results:
        free = (
            (result.call_id and slots[result.call_id]) or slots[f"name {result.name}"] or slots[""]
        )
        while free and free[0] in paired:
            free.popleft()
        if free:
            paired[free.popleft()] = result
        else:
            strays.append((result, None))
    return [*((paired[slot], calls[slot]) for slot in sorted(paired)), *strays]


def _write_result(result: ToolResult, call: ToolCall | None, codec: RequestCodec) -> Json:
    own = codec.own(result.wire)
    if own and read_part(own) == result:
        return own
    key = spelling(own, "functionResponse")
    written = without(get_object(own, key), "parts")
    text = "\n".join(block.text for block in result.blocks if type(block) is Text)
    written["name"] = call.name if call else result.name
    written["response"] = _response(text, result.is_error, written.get("response"))
    if call is not None and codec.get(codec.own(call.wire), "functionCall.id"):
        written["id"] = call.id
    if media := [write_part(block, codec) for block in result.blocks if type(block) is not Text]:
        written["parts"] = media
    return {**own, key: written}


def _response(text: str, is_error: bool, given: Any) -> Json:
    """Write a result's text. One that was read from an object of its own stays one, if it can."""
    if type(given) is dict and not is_error and _response_text(given) == as_json_text(given):
        if (edited := parse_arguments(text)) is not None:
            return edited
    return {"error" if is_error else "output": text}


def write_part(block: Block, codec: RequestCodec) -> Any:
    own = codec.own(block.wire)
    if type(block) is Text and not block.signature and own.keys() <= {"text"}:
        return {"text": block.text}
    if type(block) is ToolCall or type(block) is Text or type(block) is Thinking:
        part = without(own, *SIGNATURE_KEYS) if own else {}
        if isinstance(block, ToolCall):
            key = spelling(own, "functionCall")
            call = without(get_object(part, key), "willContinue", "partialArgs")
            if call.get("id"):  # An id that Tailrace made up is not sent; Vertex refuses the field.
                call["id"] = block.id
            part[key] = call | {
                "name": block.name,
                "args": block.arguments if block.complete else block.raw,
            }
        else:
            part["text"] = block.text
            if type(block) is Thinking:
                part["thought"] = True
        if block.signature:
            part[spelling(own, "thoughtSignature")] = block.signature
        return part
    if isinstance(block, Image | File) and not (own and other_part(own) == block):
        media = by_media_type(block)
        if media.data:
            return {"inlineData": {"mimeType": media.media_type, "data": media.data}}
        media_type = media.media_type or mimetypes.guess_type(media.url.partition("?")[0])[0]
        return {"fileData": present(mimeType=media_type, fileUri=media.url)}
    return codec.verbatim(block)
