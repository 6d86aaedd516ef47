"""Clients that speak Gemini, such as Gemini CLI."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from operator import attrgetter
from typing import ClassVar

from msgspec.structs import replace

from tailrace.adapters.protocols.fields import as_object, present
from tailrace.adapters.protocols.gemini.record import GEMINI
from tailrace.adapters.protocols.gemini.schemas import with_standard_keywords
from tailrace.adapters.translation.client import Client
from tailrace.adapters.translation.failures import FailureReport, Kind
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Block, Json, Message, Text, Thinking, ToolCall, ToolResult
from tailrace.pipeline.request import Request

_GOOGLES_SPELLING = re.compile(rb'"type":\[?"[A-Z]|"nullable":')
_STATUSES: dict[Kind, str] = {
    "rate_limit": "RESOURCE_EXHAUSTED",
    "quota": "RESOURCE_EXHAUSTED",
    "auth": "UNAUTHENTICATED",
    "forbidden": "PERMISSION_DENIED",
    "missing": "NOT_FOUND",
    "busy": "UNAVAILABLE",
    "server": "INTERNAL",
}
_CONFIG = "generationConfig"
_TOO_LONG = "The input token count exceeds the maximum number of tokens allowed"


class GeminiClient(Client):
    protocol = GEMINI
    keeps = "calls"
    takes_media = True
    known_fields = frozenset(
        (
            *("model", "contents", "systemInstruction", "tools", "toolConfig", "labels"),
            *(path for paths in GEMINI.codec.paths.values() for path in paths),
            *(f"{_CONFIG}.response{name}" for name in ("MimeType", "Schema", "JsonSchema")),
            f"{_CONFIG}.thinkingConfig",
        )
    )
    essential_fields: ClassVar[Mapping[str, str]] = {
        "cachedContent": "send the whole conversation",
        f"{_CONFIG}.responseModalities": "ask for text",
    }

    def fields(self) -> Iterator[tuple[str, object]]:
        for name, value in _in_camel_case(self.body):
            if name != _CONFIG or not isinstance(value, dict):
                yield name, value
                continue
            for inner, setting in _in_camel_case(value):
                if setting not in (["TEXT"], ["text"]):
                    yield f"{name}.{inner}", setting

    def simplify(self, request: Request) -> Request:
        for tool in request.tools:
            self.tools.declare(replace(tool, parameters=_standard(tool.parameters)))
        for group in request.native_tools:
            for kind, value in as_object(group, "a tool").items():
                if value not in (None, []):
                    self.lacks(kind)
        if output := request.output:
            request = replace(request, output=replace(output, schema=_standard(output.schema)))
        if self.protocol.codec.get(self.body, f"{_CONFIG}.thinkingConfig.thinkingBudget") == -1:
            request = replace(request, thinking=request.thinking or "medium")
        return replace(request, messages=tuple(_with_call_ids(_joined(request.messages))))

    @classmethod
    def error_body(cls, failure: FailureReport) -> Json:
        message = failure.message
        message = f"{_TOO_LONG}: {message}" if failure.kind == "overflow" else message
        status = _STATUSES.get(failure.kind, "INVALID_ARGUMENT")
        wait = {"@type": "type.googleapis.com/google.rpc.RetryInfo"}
        details = [wait | {"retryDelay": f"{s:g}s"}] if (s := failure.retry_after) else None
        return {
            "error": present(code=failure.status, message=message, status=status, details=details)
        }

    @classmethod
    def error_frames(cls, failure: FailureReport, reply_id: str = "", sent: int = 0) -> bytes:
        """Write bare JSON, as Google does. Its JavaScript SDK ignores an error in an event."""
        return dumps(cls.error_body(failure)) + b"\n"


def _in_camel_case(fields: Json) -> Iterator[tuple[str, object]]:
    for name, value in fields.items():
        yield re.sub("_([a-z])", lambda match: match[1].upper(), name), value


def _standard(schema: Json | None) -> Json | None:
    is_googles = schema is not None and _GOOGLES_SPELLING.search(dumps(schema))
    return with_standard_keywords(schema) if schema and is_googles else schema


def _joined(messages: Iterable[Message]) -> Iterator[Message]:
    """Make one reply of a stream's chunks, which the SDKs keep as they came."""
    for role, run in groupby(messages, attrgetter("role")):
        if role != "assistant":
            yield from run
            continue
        blocks: list[Block] = []
        given = (block for message in run for block in message.blocks)
        for kind, parts in groupby(given, lambda b: getattr(b, "signature", "") or type(b)):
            if kind is Text or kind is Thinking:
                blocks.append(kind("".join([part.text for part in parts])))  # type: ignore[union-attr]
            else:
                blocks += parts
        yield Message(role, tuple(blocks))


def _with_call_ids(messages: Iterable[Message]) -> Iterator[Message]:
    """Give calls and results the ids that this protocol does without. Names and order pair them."""
    waiting: defaultdict[str, deque[str]] = defaultdict(deque)
    ids: set[str] = set()
    for position, message in enumerate(messages):
        if message.role == "assistant":
            waiting.clear()
            ids.clear()
        blocks = list(message.blocks)
        for place, block in enumerate(blocks):
            if type(block) is ToolCall:
                blocks[place] = block = replace(block, id=block.id or f"call_{position}_{place}")
                waiting[block.name].append(block.id)
                ids.add(block.id)
            elif type(block) is ToolResult:
                call_id, queue = block.call_id, waiting[block.name]
                while call_id not in ids and queue:
                    call_id = queue.popleft()
                ids.discard(call_id)
                blocks[place] = replace(block, call_id=call_id)
        yield Message(message.role, tuple(blocks))


CLIENT = GeminiClient
