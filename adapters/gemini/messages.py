"""Gemini contents to and from typed messages."""

import mimetypes
from itertools import islice
from typing import Any

from tailrace.adapters.decoder import text_of
from tailrace.adapters.dialect import Calls, Dialect, Unsendable, present, stored_call, without
from tailrace.adapters.gemini.parts import SIGNATURE_KEYS, field, other_part, spelling
from tailrace.pipeline.jsontext import dumps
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

_ROLES = {"model": "assistant", "function": "tool", "": "user"}
_WIRE_ROLES = {"assistant": "model", "system": "system", "developer": "system"}


def parse(item: Json) -> Message:
    role, parts = text_of(item.get("role")), item.get("parts") or ()
    blocks = tuple(map(_parse_part, [parts] if type(parts) is dict else parts))
    return Message(_ROLES.get(role, role), blocks, wire=Wire("gemini", item))


def _parse_part(part: Json) -> Block:
    wire, signature = Wire("gemini", part), text_of(field(part, "thoughtSignature"))
    if type(text := part.get("text")) is str:
        return (
            Thinking(text, signature, wire=wire)
            if part.get("thought")
            else Text(text, signature, wire)
        )
    if (call := field(part, "functionCall")) is not None:
        given = {} if call.get("args") is None else call["args"]
        return stored_call(
            text_of(call.get("id")), text_of(call.get("name")), given, wire, signature
        )
    if (result := field(part, "functionResponse")) is not None:
        response = result.get("response")
        blocks = (Text(_response_text(response)), *map(other_part, result.get("parts") or ()))
        failed = type(response) is dict and response.keys() == {"error"}
        return ToolResult(
            text_of(result.get("id")), blocks, failed, text_of(result.get("name")), wire
        )
    return other_part(part) if part else Text("")


def _response_text(response: Any) -> str:
    if type(response) is dict and response.keys() in ({"output"}, {"error"}):
        (response,) = response.values()
    return response if type(response) is str else dumps(response).decode()


def write(message: Message, calls: Calls, dialect: Dialect) -> list[Json]:
    """Results get a content of their own: Vertex misreads one that also has text."""
    role = _WIRE_ROLES.get(message.role, "user")
    results = [block for block in message.blocks if type(block) is ToolResult]
    parts = [write_part(b, dialect) for b in message.blocks if type(b) is not ToolResult]
    if len(results) > 1:  # Without ids, order is all that pairs them.
        recent = {call_id: -n for n, call_id in enumerate(islice(reversed(calls), len(results)))}
        results.sort(key=lambda result: recent.get(result.call_id, 1))
    answers = [_write_result(result, calls, dialect) for result in results]
    groups = [group for group in (answers, parts) if group] or [[]]
    return [{**dialect.own(message.wire), "role": role, "parts": group} for group in groups]


def _write_result(result: ToolResult, calls: Calls, dialect: Dialect) -> Json:
    own, call = dialect.own(result.wire), calls.get(result.call_id)
    if own and _parse_part(own) == result:
        return own
    key = spelling(own, "functionResponse")
    written = without(own.get(key) or {}, "parts")
    text = "\n".join(block.text for block in result.blocks if type(block) is Text)
    written["name"] = call.name if type(call) is ToolCall and result.call_id else result.name
    written["response"] = {"error" if result.is_error else "output": text}
    if call is not None and (field(dialect.own(call.wire), "functionCall") or {}).get("id"):
        written["id"] = result.call_id
    if media := [write_part(block, dialect) for block in result.blocks if type(block) is not Text]:
        written["parts"] = media
    return {**own, key: written}


def write_part(block: Block, dialect: Dialect) -> Json:
    own = dialect.own(block.wire)
    if isinstance(block, Text | Thinking | ToolCall):
        part = without(own, *SIGNATURE_KEYS) if own else {}
        if isinstance(block, ToolCall):
            key = spelling(own, "functionCall")
            call = without(part.get(key) or {}, "willContinue", "partialArgs")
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
        if block.data:
            return {"inlineData": {"mimeType": block.media_type, "data": block.data}}
        if not block.url:
            raise Unsendable(block)
        media_type = block.media_type or mimetypes.guess_type(block.url.partition("?")[0])[0]
        return {"fileData": present(mimeType=media_type, fileUri=block.url)}
    return dialect.verbatim(block)
