"""Clients that speak Gemini, such as Gemini CLI."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby, pairwise
from operator import attrgetter
from typing import ClassVar

from msgspec.structs import replace

from tailrace.adapters.protocols.fields import as_object, get_objects, present
from tailrace.adapters.protocols.gemini.record import GEMINI
from tailrace.adapters.protocols.gemini.schemas import with_standard_keywords
from tailrace.adapters.protocols.web_search import WebSearch
from tailrace.adapters.translation.client import Client, Conclusion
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
    cites_in_blocks = False
    known_fields = frozenset(
        (
            *("model", "contents", "systemInstruction", "tools", "toolConfig", "labels"),
            *(path for paths in GEMINI.codec.paths.values() for path in paths),
            *(f"{_CONFIG}.response{name}" for name in ("Schema", "JsonSchema")),
            f"{_CONFIG}.thinkingConfig",
        )
    )
    essential_fields: ClassVar[Mapping[str, str]] = {
        "cachedContent": "send the whole conversation",
        f"{_CONFIG}.responseModalities": "ask for text",
        f"{_CONFIG}.responseMimeType": "ask for text/plain or application/json",
        f"{_CONFIG}.responseFormat": "use responseMimeType and responseJsonSchema",
    }

    def fields(self) -> Iterator[tuple[str, object]]:
        for name, value in _in_camel_case(self.body):
            if name != _CONFIG or not isinstance(value, dict):
                yield name, value
                continue
            for inner, setting in _in_camel_case(value):
                if setting not in (["TEXT"], ["text"], "text/plain", "application/json"):
                    yield f"{name}.{inner}", setting

    def simplify(self, request: Request) -> Request:
        for tool in request.tools:
            self.tools.declare(replace(tool, parameters=_standard(tool.parameters)))
        for group in request.native_tools:
            for kind, value in _in_camel_case(as_object(group, "a tool")):
                if kind in ("googleSearch", "googleSearchRetrieval") and value == {}:
                    self.search = WebSearch(kind)
                elif value not in (None, []):
                    self.lacks(kind)
        if output := request.output:
            request = replace(request, output=replace(output, schema=_standard(output.schema)))
        self.sees_thoughts = bool(self._thinking("includeThoughts"))
        if self._thinking("thinkingBudget") == -1:
            request = replace(request, thinking=request.thinking or "medium")
        return replace(request, messages=tuple(_with_call_ids(_joined(request.messages))))

    def _thinking(self, setting: str) -> object:
        return self.protocol.codec.get(self.body, f"{_CONFIG}.thinkingConfig.{setting}")

    def conclude(self, payload: Json, ending: Conclusion) -> None:
        for candidate in get_objects(payload, "candidates"):
            if candidate.get("finishReason") and (ending.citations or ending.searches):
                candidate["groundingMetadata"] = _grounding(ending)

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


def _grounding(ending: Conclusion) -> Json:
    text, citations = ending.text, ending.citations
    pages = [c.page for c in citations] or [p for search in ending.searches for p in search.pages]
    numbers = {page: number for number, page in enumerate(dict.fromkeys(pages))}
    spans: dict[tuple[int, int], list[int]] = {}
    for page, start, end in citations:
        spans.setdefault((start, end), []).append(numbers[page])
    in_bytes = {0: 0}
    for before, place in pairwise(sorted({0}.union(*spans))):
        in_bytes[place] = in_bytes[before] + len(text[before:place].encode(errors="replace"))
    supports = [
        {
            "segment": {
                "startIndex": in_bytes[start],
                "endIndex": in_bytes[end],
                "text": text[start:end],
            },
            "groundingChunkIndices": list(dict.fromkeys(cited)),
        }
        for (start, end), cited in spans.items()
        if start < end
    ]
    return present(
        webSearchQueries=[query for search in ending.searches for query in search.queries],
        groundingChunks=[{"web": {"uri": page.url, "title": page.title}} for page in numbers],
        groundingSupports=supports,
    )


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
