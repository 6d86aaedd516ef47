"""Decodes Gemini chunks. Only the first candidate is read."""

import re
from typing import Any, ClassVar, Literal

from msgspec import Struct
from msgspec.json import Decoder as JsonDecoder

from tailrace.adapters.protocols.blocks import OpenBlock
from tailrace.adapters.protocols.decoder import ChunkDecoder, ReportedFailure
from tailrace.adapters.protocols.fields import (
    as_object,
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
from tailrace.adapters.protocols.gemini.partial import PartialArguments
from tailrace.adapters.protocols.gemini.parts import other_part
from tailrace.pipeline import events as ev
from tailrace.pipeline.errors import MalformedStream
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Finish, Json, Usage
from tailrace.pipeline.turn import Turn

ENVELOPE = {"candidates", "usageMetadata", "modelVersion", "responseId", "createTime"}
_CANDIDATE = {"content", "index", "finishReason"}
_FILTERS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")
_MALFORMED = ("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL")


class _Part(Struct, gc=False, forbid_unknown_fields=True):
    text: str
    thought: bool = False


class _Content(Struct, gc=False):
    parts: tuple[_Part]


class _Candidate(Struct, gc=False, forbid_unknown_fields=True, rename="camel"):
    content: _Content
    index: Literal[0] = 0


class _UsageMetadata(Struct, gc=False, rename="camel"):
    total_token_count: int | None = None


class _GeminiChunk(Struct, gc=False, forbid_unknown_fields=True, rename="camel"):
    candidates: tuple[_Candidate]
    usage_metadata: _UsageMetadata | None = None


_decode_chunk = JsonDecoder(_GeminiChunk).decode
_find_tail = re.compile(rb',\s*"(modelVersion|createTime|responseId)"').search


def _envelope_of(data: bytes) -> tuple[bytes, bytes]:
    """Return the bytes before and after a chunk's content. Raises ValueError for other chunks."""
    start = data.index(b'"candidates"')
    end = found.start() if (found := _find_tail(data, start)) else len(data) - 1
    _decode_chunk(b"{%b}" % data[start:end])
    head, tail = data[:start], data[end:]
    if b'"usageMetadata"' in head + tail:
        raise ValueError("the usage is in the envelope")
    return head, tail


class GeminiDecoder(ChunkDecoder[tuple[bytes, bytes]]):
    protocol = "gemini"
    usage_key = "usageMetadata"
    finishes: ClassVar[dict[str, Finish]] = {
        "STOP": "stop",
        "UNEXPECTED_TOOL_CALL": "stop",
        "MAX_TOKENS": "length",
        "CONTINUATION": "length",
        **dict.fromkeys(_FILTERS, "content_filter"),
        **dict.fromkeys((f"IMAGE_{reason}" for reason in _FILTERS), "content_filter"),
    }

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._prose: OpenBlock | None = None
        self._call: tuple[OpenBlock, PartialArguments] | None = None
        self._blocked = False
        self._queries: set[str] = set()

    @property
    def undecided(self) -> bool:
        # A call that comes in pieces is written as one part.
        return super().undecided or self._call is not None

    def read_delta(self, data: bytes) -> ev.BlockDelta | None:
        data, envelope = data.rstrip(), self.envelope
        head, tail = envelope or (data, data)
        inside = data.removeprefix(head).removesuffix(tail)
        if envelope is None or len(inside) + len(head) + len(tail) != len(data):
            return self.decline(_envelope_of(data))
        chunk = _decode_chunk(b"{" + inside + b"}")
        part, usage = chunk.candidates[0].content.parts[0], chunk.usage_metadata
        block, text = self._prose, part.text
        delta = ev.ThinkingDelta if part.thought else ev.TextDelta
        if block is None or block.delta is not delta or not text or self.complete:
            return self.decline(envelope)
        if usage is not None and usage.total_token_count is not None:
            self.info.usage_frame = data
        elif usage is not None and not (self.info.usage_frame or self.info.usage):
            return self.decline(envelope)
        block.pieces.append(text)
        return delta(block.index, text)

    def read_event(self, event: Json, name: str) -> None:
        self.accept_envelope()
        if event.get("error"):
            raise ReportedFailure(event)
        if count(event, "usageMetadata", "totalTokenCount") is not None or not self.info.usage:
            self.info.note_usage(event.get("usageMetadata"))
        self.identify(event.get("responseId"), event.get("modelVersion"))
        self.note_details(event, ENVELOPE)
        for position, candidate in enumerate(get_objects(event, "candidates")):
            if index := get_index(candidate, "index", 0 if "index" in candidate else position):
                self.note_other_choice(index, bool(candidate.get("finishReason")))
            else:
                self._read_candidate(candidate)
        if reason := get_text(get_object(event, "promptFeedback"), "blockReason"):
            self.info.raw_finish, self.complete, self._blocked = reason, True, True

    def read_whole(self, body: Any) -> None:
        # Without alt=sse, a stream is one array of chunks.
        for chunk in body if type(body) is list else [body]:
            self.read_event(as_object(chunk, "a chunk"), "")
        if type(body) is dict:
            if not (self.complete or body.get("candidates")):
                raise MalformedStream("no candidates came")
            self.finish()

    def finish_kind(self) -> Finish:
        return "content_filter" if self._blocked else super().finish_kind()

    def _read_candidate(self, candidate: Json) -> None:
        blocks = self.blocks
        self.note_details(candidate, _CANDIDATE)
        self._count_searches(lookup(candidate, "groundingMetadata", "webSearchQueries"))
        before = len(blocks.events)
        for part in get_objects(get_object(candidate, "content"), "parts"):
            self._read_part(part)
        blocks.mended |= self.complete and len(blocks.events) > before
        reason = get_text(candidate, "finishReason")
        # A whole call to a tool that was not declared is the runtime's to answer.
        if reason in _MALFORMED and not (reason == "UNEXPECTED_TOOL_CALL" and blocks.has_call):
            raw = (said,) if (said := get_text(candidate, "finishMessage")) else ()
            self.failed_as = reason
            raise MalformedStream(f"the model's output could not be used ({reason})", raw)
        if reason == "MISSING_THOUGHT_SIGNATURE":
            message = candidate.get("finishMessage") or "a thought signature is missing"
            raise ReportedFailure({"message": message, "code": reason})
        if reason and reason != "FINISH_REASON_UNSPECIFIED":
            self.info.raw_finish, self.complete = reason, True

    def _count_searches(self, queries: Any) -> None:
        """Count the distinct queries that are not empty. Later chunks may repeat them."""
        for query in queries if type(queries) is list else ():
            if query and type(query) is str and query not in self._queries:
                self._queries.add(self.blocks.keep(query))
                self.info.server_tools["web_search"] = len(self._queries)

    def _read_part(self, part: Json) -> None:
        signature = self.blocks.keep(get_text(part, "thoughtSignature"))
        if part.get("functionCall") is not None:
            self._end_prose()
            self._read_call(part, signature)
        elif "text" in part or part.keys() <= {"thought", "thoughtSignature"}:
            self._read_text(part, signature)
        else:
            self._end_prose()
            content = other_part(part)
            self.blocks.end_opaque(self.blocks.open_opaque(next(iter(part)), part), content)

    def _read_text(self, part: Json, signature: str) -> None:
        """Read text or thinking. A signed part is a block of its own, to go back as it came."""
        blocks = self.blocks
        wire = blocks.wire(part, "text", "thought", "thoughtSignature")
        if not (part.get("text") or signature):
            return
        delta = ev.ThinkingDelta if part.get("thought") else ev.TextDelta
        if signature or wire or (self._prose and self._prose.delta is not delta):
            self._end_prose()
        opener = blocks.open_thinking if part.get("thought") else blocks.open_text
        block = self._prose = self._prose or opener(wire.data if wire else None)
        blocks.write(block, get_text(part, "text"))
        if signature or wire:
            block.signature, self._prose = signature, None
            blocks.end_text(block, wire)

    def _read_call(self, part: Json, signature: str) -> None:
        blocks, call = self.blocks, require_object(part, "functionCall")
        if name := get_text(call, "name"):
            if self._call:
                self._end_call(is_whole=True)
            data = without(part, "functionCall", "thoughtSignature")
            if call_id := get_text(call, "id"):
                data["functionCall"] = {"id": call_id}
            block = blocks.open_call(call_id, name, self.info.id, data)
            if not (call.get("willContinue") or call.get("partialArgs")):
                block.signature, given = signature, call.get("args") or {}
                blocks.write(block, given if type(given) is str else dumps(given).decode())
                blocks.end_call(block)
                return
            self._call = block, PartialArguments(blocks.limits.json_depth)
        if self._call:
            block, partial = self._call
            block.signature = signature or block.signature
            self.working = True
            for piece in get_objects(call, "partialArgs"):
                partial.add(blocks.keep(piece))
            if not call.get("willContinue"):
                self._end_call(is_whole=True)
        elif call:
            raise MalformedStream("a function call has no name")

    def _end_call(self, is_whole: bool) -> None:
        assert self._call is not None
        (block, partial), self._call = self._call, None
        arguments = partial.result() if is_whole else None
        if arguments is not None:
            self.blocks.write(block, dumps(arguments).decode())
        self.blocks.end_call_with(block, arguments)

    def _end_prose(self) -> None:
        block, self._prose = self._prose, None
        if block is not None:
            self.blocks.end_text(block)

    def close(self, block: OpenBlock) -> None:
        if block is self._prose:
            self._end_prose()
        else:
            self._end_call(is_whole=self.finish_kind() == "stop")

    @staticmethod
    def read_usage(usage: Json) -> Usage:
        thoughts = count(usage, "thoughtsTokenCount")
        return Usage(
            total(count(usage, "promptTokenCount"), count(usage, "toolUsePromptTokenCount")),
            total(count(usage, "candidatesTokenCount"), thoughts),
            count(usage, "cachedContentTokenCount"),
            None,
            thoughts,
        )
