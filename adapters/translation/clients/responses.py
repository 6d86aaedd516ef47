"""Clients that speak Responses, such as Codex."""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from secrets import token_hex
from typing import Any, ClassVar

from msgspec.structs import replace

from tailrace.adapters.protocols.codec import read_tool
from tailrace.adapters.protocols.fields import (
    get_object,
    get_objects,
    get_text,
    lookup,
    present,
)
from tailrace.adapters.protocols.openai_common import read_effort
from tailrace.adapters.protocols.parts import as_json_text, call_from_text
from tailrace.adapters.protocols.responses.messages import is_reference
from tailrace.adapters.protocols.responses.record import RESPONSES
from tailrace.adapters.protocols.web_search import WebSearch
from tailrace.adapters.translation.capsules import MARK
from tailrace.adapters.translation.client import Client, framed, url_citation
from tailrace.adapters.translation.failures import FailureReport
from tailrace.adapters.translation.sources import Citation, SearchMade
from tailrace.adapters.translation.toolbox import Form, freeform_call, freeform_input, freeform_tool
from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.messages import (
    Block,
    Json,
    Message,
    Opaque,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    Wire,
)
from tailrace.pipeline.request import Request, ThinkingLevel, Tool, ToolChoice

_SEARCH = Form("tool_search", kind="search")
_WHOLE = "send the whole conversation in input"


class ResponsesClient(Client):
    protocol = RESPONSES
    id_prefix = "resp_"
    known_fields = frozenset(
        (
            *("model", "input", "instructions", "stream", "stream_options", "tools", "tool_choice"),
            *("reasoning", "text", "store", "include", "metadata", "client_metadata"),
            *("prompt_cache_key", "safety_identifier", "max_tool_calls"),
            *(path for paths in RESPONSES.codec.paths.values() for path in paths),
        )
    )
    essential_fields: ClassVar[Mapping[str, str]] = {
        "previous_response_id": _WHOLE,
        "conversation": _WHOLE,
        "prompt": "send its text in instructions",
        "background": "wait for the reply",
    }
    _effort: ThinkingLevel | None = None

    # The request

    def fields(self) -> Iterator[tuple[str, object]]:
        yield from super().fields()
        yield "text.verbosity", lookup(self.body, "text", "verbosity")
        yield "text.format.description", lookup(self.body, "text", "format", "description")

    def references(self) -> list[str]:
        return [name for item in self._items() if (name := _reference(item))]

    def resolved(self, items: Mapping[str, Json]) -> Json:
        return {**self.body, "input": [items.get(_reference(i), i) for i in self._items()]}

    def may_refer(self) -> bool:
        return self.body.get("store") is not False

    def _items(self) -> list[Any]:
        return items if type(items := self.body.get("input")) is list else []

    def simplify(self, request: Request) -> Request:
        self._declare(self.body)
        messages: list[Message] = []
        for message in request.messages:
            if message.role not in ("assistant", "tool"):
                messages.append(message)
            elif blocks := tuple(filter(None, map(self._block, message.blocks))):
                messages.append(Message(message.role, blocks))
        self.tools.offers_deferred = _SEARCH not in self.tools.forms.values()
        if choice := request.tool_choice:
            request = replace(request, tool_choice=self._choice(choice))
        return replace(request, messages=tuple(messages), thinking=self._effort or request.thinking)

    def _declare(self, holder: Json, namespace: str = "", is_found: bool = False) -> list[str]:
        """Declare the tools that a body, an item or a namespace lists, and return their names."""
        names, about = [], get_text(holder, "description") if namespace else ""
        for definition in get_objects(holder, "tools"):
            if definition.get("type") == "namespace":
                names += self._declare(definition, get_text(definition, "name"), is_found)
            elif (declared := self._clients_tool(definition, namespace)) is None:
                self._note_providers_tool(definition)
            else:
                tool, form = declared
                if about:  # A namespace is described once, with its first tool.
                    tool, about = replace(tool, description=f"{about}\n\n{tool.description}"), ""
                self.tools.declare(tool, form, definition.get("defer_loading") and not is_found)
                names.append(self.tools.name_of(form))
        return names

    def _clients_tool(self, definition: Json, namespace: str) -> tuple[Tool, Form] | None:
        """Read a tool that the client runs itself. Return None for any other."""
        if (kind := definition.get("type")) == "custom":
            tool = freeform_tool(definition)
            return tool, Form(tool.name, namespace, "freeform")
        if kind == "tool_search" and definition.get("execution") == "client":
            schema = get_object(definition, "parameters") or None
            return Tool(_SEARCH.name, get_text(definition, "description"), schema), _SEARCH
        function = read_tool(definition, self.protocol.name)
        return (function, Form(function.name, namespace)) if function else None

    def _note_providers_tool(self, definition: Json) -> None:
        kind = str(definition.get("type"))
        # No other provider can keep a search to its own copy of the web.
        if kind.startswith("web_search") and definition.get("external_web_access") is not False:
            filters = get_object(definition, "filters")
            allowed, blocked = map(filters.get, ("allowed_domains", "blocked_domains"))
            place, most = definition.get("user_location"), self.body.get("max_tool_calls")
            self.search = WebSearch(kind, allowed, blocked, place, most)
        elif kind == "tool_search":
            self.lacks_tool_search()
        else:
            self.lacks(kind)

    def _block(self, block: Block) -> Block | None:
        if block.wire is None or not isinstance(block, ToolCall | Opaque):
            return block
        item, name_of = block.wire.data, self.tools.name_of
        form = Form(get_text(item, "name"), get_text(item, "namespace"))
        if isinstance(block, ToolCall):
            self.tools.load(name := name_of(form))
            return block if name == block.name else replace(block, name=name)
        call_id = get_text(item, "call_id")
        match block.kind:
            case "custom_tool_call":
                self.tools.load(name := name_of(form._replace(kind="freeform")))
                return freeform_call(call_id, name, get_text(item, "input"))
            case "tool_search_call" if call_id:
                raw = as_json_text(item.get("arguments") or {})
                return call_from_text(call_id, name_of(_SEARCH), raw, block.wire)
            case "tool_search_output":
                found = ", ".join(self._declare(item, is_found=True))
                said = (
                    f"These tools are now available: {found}" if found else "No tools were found."
                )
                return ToolResult(call_id, (Text(said),)) if call_id else None
            case "additional_tools" | "configuration_update":
                self._declare(item)
                self._effort = read_effort(lookup(item, "reasoning", "effort")) or self._effort
                return None
            case "compaction" | "compaction_trigger":
                raise InvalidRequest(f"only its own provider can compact a conversation; {_WHOLE}")
        if not (name := _reference(item)):
            return block
        if not name.startswith("rs_"):
            raise InvalidRequest("an item_reference is not stored here; set store to false")
        self.notes.append("left out reasoning that was referred to, and is not stored")
        return None

    def _choice(self, choice: ToolChoice) -> ToolChoice:
        given = self.body["tool_choice"]
        if not choice.names:
            return choice
        names: list[str] = []
        named: dict[str, list[tuple[str, str | None]]] = {}
        for upstream_name, form in self.tools.forms.items():
            named.setdefault(form.name, []).append((upstream_name, form.namespace))
        for tool in get_objects(given, "tools") or [given]:
            name, namespace = str(tool.get("name") or tool.get("type")), tool.get("namespace")
            found = [n for n, its in named.get(name, ()) if namespace in (None, its)]
            names += [name] if name in found or not found else found
        return replace(choice, names=tuple(names))

    # The reply

    @cached_property
    def _shell(self) -> Json:
        return {
            "id": self.reply_id,
            "object": "response",
            "created_at": int(time.time()),
            "model": self.model,
            "status": "in_progress",
            "output": [],
            "error": None,
            "incomplete_details": None,
            "parallel_tool_calls": self.body.get("parallel_tool_calls") is not False,
            "tool_choice": self.body.get("tool_choice") or "auto",
            "tools": [],
            "usage": self.protocol.encoder.write_usage(Usage()),  # Some clients fail without it.
        }

    def shell(self, reply: Message) -> Json:
        return self._shell

    def opening(self) -> list[Json]:
        names = ("response.created", "response.in_progress")
        return [{"type": name, "response": self._shell} for name in names]

    def own_call(self, call: ToolCall, form: Form) -> ToolCall | Opaque:
        place = present(namespace=form.namespace)
        if form.kind == "function":
            return replace(call, name=form.name, wire=Wire(self.protocol.name, place))
        item: Json = {"call_id": call.id, "status": "completed"}
        if form.kind == "freeform":
            kind, prefix = "custom_tool_call", "ctc"
            item |= {"name": form.name, "input": freeform_input(call), **place}
        else:
            kind, prefix = "tool_search_call", "tsc"
            item |= {"execution": "client", "arguments": call.arguments}
        item_id = f"{prefix}_{token_hex(12)}"
        return Opaque(
            kind, Wire(self.protocol.name, {"type": kind, "id": item_id, **item}), call.id
        )

    def announcing(self, call: ToolCall | Opaque) -> list[Json]:
        assert call.wire is not None
        head = {"type": "function_call", "call_id": call.id} if isinstance(call, ToolCall) else {}
        item = head | call.wire.data | {"status": "in_progress"}
        return [{"type": "response.output_item.added", "item": item}]

    def search_blocks(self, search: SearchMade) -> list[Opaque]:
        sources = [{"type": "url", "url": page.url} for page in search.pages]
        query = "; ".join(search.queries)
        action = {"type": "search", "query": query, "queries": search.queries, "sources": sources}
        item = {"type": "web_search_call", "id": f"ws_{MARK}{token_hex(8)}", "status": "completed"}
        return [Opaque(item["type"], Wire(self.protocol.name, {**item, "action": action}))]

    def cited(self, text: str, citations: list[Citation]) -> Wire:
        annotations = [{"type": "url_citation", **url_citation(cited)} for cited in citations]
        part = {"type": "output_text", "text": text, "annotations": annotations}
        return Wire(self.protocol.name, {"content": [part]})

    def note_reply(self, body: Callable[[], Json]) -> None:
        if self.may_refer():
            reply = body()
            self.stored |= {item["id"]: item for item in reply.get("response", reply)["output"]}

    @classmethod
    def error_frames(cls, failure: FailureReport, reply_id: str = "", sent: int = 0) -> bytes:
        """Write an error event, on which SDKs raise, and the failed response that Codex reads."""
        error = cls.error_body(failure)["error"]
        error["code"] = error["code"] or "invalid_prompt"
        response: Json = {"id": reply_id, "object": "response", "model": ""}
        response |= {"created_at": int(time.time()), "status": "failed", "output": []}
        frames: list[Json] = [
            {**error, "type": "error", "error": error},
            {"type": "response.failed", "response": {**response, "error": error}},
        ]
        return b"".join(framed(f | {"sequence_number": n}) for n, f in enumerate(frames, sent))


def _reference(item: Any) -> str:
    return str(item.get("id")) if isinstance(item, dict) and is_reference(item) else ""


CLIENT = ResponsesClient
