"""Clients that speak Anthropic Messages, such as Claude Code."""

from collections.abc import Iterable, Iterator, Mapping
from secrets import token_hex
from typing import ClassVar

from msgspec.structs import replace

from tailrace.adapters.protocols.anthropic import messages
from tailrace.adapters.protocols.anthropic.record import ANTHROPIC
from tailrace.adapters.protocols.codec import read_tool
from tailrace.adapters.protocols.fields import get_object, get_text, lookup
from tailrace.adapters.protocols.web_search import WebSearch
from tailrace.adapters.translation.capsules import MARK
from tailrace.adapters.translation.client import Client, Conclusion
from tailrace.adapters.translation.failures import FailureReport, Kind
from tailrace.adapters.translation.sources import Citation, SearchMade
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import (
    Block,
    File,
    Json,
    Message,
    Opaque,
    Text,
    ToolCall,
    ToolResult,
    Wire,
)
from tailrace.pipeline.request import THINKING_LEVELS, Request

# Claude Code's first system block. It differs between conversations, which would spoil a cache.
_BILLING = "x-anthropic-billing-header:"
_ERRORS: dict[Kind, str] = {
    "rate_limit": "rate_limit_error",
    "quota": "billing_error",
    "auth": "authentication_error",
    "forbidden": "permission_error",
    "missing": "not_found_error",
    "busy": "overloaded_error",
    "server": "api_error",
}


class AnthropicClient(Client):
    protocol = ANTHROPIC
    id_prefix = "msg_"
    takes_late_reasoning = False  # Claude Code takes the last block for the answer.
    known_fields = frozenset(
        (
            *("model", "messages", "system", "stream", "tools", "tool_choice", "thinking"),
            *("max_tokens", "temperature", "top_p", "top_k", "stop_sequences", "metadata"),
            *("output_config", "output_format", "anthropic_version", "cache_control"),
        )
    )
    essential_fields: ClassVar[Mapping[str, str]] = {
        "mcp_servers": "run those tools in the client",
        "container": "run the code in the client",
        "thread": "send the whole conversation",
    }

    def simplify(self, request: Request) -> Request:
        for definition in (*(t.wire.data for t in request.tools if t.wire), *request.native_tools):
            self._declare(definition)
        history = [self._message(message) for message in request.messages]
        effort = lookup(self.body, "output_config", "effort")
        if request.thinking is None and effort in THINKING_LEVELS:
            request = replace(request, thinking=effort)
        if request.thinking not in (None, "off") and request.thinking_budget is None:
            for message in request.messages:  # A system message may set the effort from there on.
                effort = message.wire and lookup(message.wire.data, "output_config", "effort")
                if effort in THINKING_LEVELS:
                    request = replace(request, thinking=effort)
        if lookup(self.body, "thinking", "type") not in ("enabled", "adaptive"):
            self._hide_thoughts(request)
        return replace(request, messages=tuple(history))

    def _hide_thoughts(self, request: Request) -> None:
        """Show no thinking: a client that asked for none may take it for the answer."""
        self.sees_thoughts = self.takes_early_reasoning = False
        if request.tool_choice and request.tool_choice.mode == "required" and not self.search:
            self.keeps = "nothing"  # Its answer is then the call.

    def _declare(self, definition: Json) -> None:
        if tool := read_tool(definition, self.protocol.name):
            if examples := definition.get("input_examples"):
                about = f"{tool.description}\n\nExample inputs: {dumps(examples).decode()}"
                tool = replace(tool, description=about.lstrip())
            self.tools.declare(tool, is_deferred=definition.get("defer_loading"))
        elif str(kind := lookup(definition, "type")).startswith("web_search_"):
            terms = ("allowed_domains", "blocked_domains", "user_location", "max_uses")
            self.search = WebSearch("web_search", *map(definition.get, terms))
        elif str(kind).startswith("tool_search_"):
            self.tools.offers_deferred = True
            self.lacks_tool_search()
        else:
            self.lacks(kind)

    def _message(self, message: Message) -> Message:
        blocks = self._blocks(message.blocks)
        if message.role == "system":
            blocks = filter(None, map(_without_billing, blocks))
        return Message(message.role, tuple(blocks))

    def _blocks(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            if type(block) is Opaque:
                yield self._special(block)
            elif type(block) is File and block.wire:
                yield from self._document(block, block.wire.data)
            elif type(block) is ToolResult and any(type(b) is not Text for b in block.blocks):
                yield replace(block, blocks=tuple(self._blocks(block.blocks)))
            else:
                if type(block) is ToolCall:  # The search that found it may be gone by now.
                    self.tools.load(block.name)
                yield block

    def _document(self, file: File, fields: Json) -> Iterator[Block]:
        if lookup(fields, "citations", "enabled"):
            self.notes.append("the model cannot be asked to cite a document")
        if context := get_text(fields, "context"):
            yield Text(context)
        if (content := lookup(fields, "source", "content")) is None:
            yield file
        else:
            yield from [Text(f"{file.name}:")] if file.name else []
            yield from messages.read({"role": "user", "content": content}).blocks

    def _special(self, block: Opaque) -> Block:
        fields = block.wire.data
        if block.kind == "compaction":
            return Text(get_text(fields, "content"))
        if block.kind not in ("tool_reference", "tool_addition", "tool_removal"):
            return block
        tool = get_object(fields, "tool")
        if definition := get_object(tool, "definition"):
            self._declare(tool := definition)
        name = get_text(fields, "tool_name") or get_text(tool, "name")
        if block.kind == "tool_removal":
            self.tools.withdraw(name)
            return Text(f"The tool {name} is no longer available.")
        self.tools.load(name)
        return Text(f"The tool {name} is now available.")

    def search_blocks(self, search: SearchMade) -> list[Opaque]:
        call_id, query = f"srvtoolu_{MARK}{token_hex(8)}", "; ".join(search.queries)
        call = {"id": call_id, "name": "web_search", "input": {"query": query}}
        results = [
            {"type": "web_search_result", **page._asdict(), "encrypted_content": MARK}
            for page in search.pages
        ]
        answer = {"tool_use_id": call_id, "content": results}
        blocks: Json = {"server_tool_use": call, "web_search_tool_result": answer}
        return [Opaque(k, Wire(self.protocol.name, {"type": k, **v})) for k, v in blocks.items()]

    def cited(self, text: str, citations: list[Citation]) -> Wire:
        # `cited_text` would be the page's own words, which other upstreams do not give.
        blank = {"type": "web_search_result_location", "cited_text": "", "encrypted_index": MARK}
        pages = dict.fromkeys(citation.page for citation in citations)
        return Wire(self.protocol.name, {"citations": [blank | page._asdict() for page in pages]})

    def conclude(self, payload: Json, ending: Conclusion) -> None:
        holder = payload.get("delta", payload)
        if holder.get("stop_reason") == "end_turn" and ending.stop_sequence:
            holder.update(stop_reason="stop_sequence", stop_sequence=ending.stop_sequence)
        is_counted = lookup(payload, "usage", "server_tool_use", "web_search_requests")
        if holder.get("stop_reason") and ending.searches and not is_counted:
            uses = {"web_search_requests": len(ending.searches), "web_fetch_requests": 0}
            payload["usage"]["server_tool_use"] = uses

    @classmethod
    def error_body(cls, failure: FailureReport) -> Json:
        kind = _ERRORS.get(failure.kind, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": failure.message}}


def _without_billing(block: Block) -> Block | None:
    if type(block) is not Text or not block.text.startswith(_BILLING):
        return block
    rest = block.text.partition("\n")[2].lstrip("\n")
    return Text(rest) if rest else None


CLIENT = AnthropicClient
