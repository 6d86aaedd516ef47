"""Clients that speak chat completions."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar

from msgspec.structs import replace

from tailrace.adapters.protocols.chat.record import CHAT
from tailrace.adapters.protocols.fields import as_object, get_object, get_objects, get_text, lookup
from tailrace.adapters.protocols.parts import as_json_text, call_from_text
from tailrace.adapters.protocols.web_search import WebSearch
from tailrace.adapters.translation.client import Client, Conclusion, url_citation
from tailrace.adapters.translation.toolbox import Form, freeform_call, freeform_input, freeform_tool
from tailrace.pipeline.events import Event, ToolCallStart
from tailrace.pipeline.messages import (
    Block,
    Json,
    Message,
    Opaque,
    Text,
    ToolCall,
    ToolResult,
    Wire,
)
from tailrace.pipeline.request import Request, ToolChoice
from tailrace.pipeline.stage import Processor


class ChatClient(Client):
    protocol = CHAT
    id_prefix = "chatcmpl-"
    splits_replies = False
    keeps = "nothing"
    cites_in_blocks = False
    known_fields = frozenset(
        (
            *("model", "messages", "stream", "stream_options", "tools", "tool_choice"),
            *("response_format", "reasoning_effort", "reasoning", "thinking", "thinking_budget"),
            *("enable_thinking", "chat_template_kwargs", "web_search_options", "modalities"),
            *("store", "metadata", "prompt_cache_key", "safety_identifier"),
            *("functions", "function_call"),
            *(path for paths in CHAT.codec.paths.values() for path in paths),
        )
    )
    essential_fields: ClassVar[Mapping[str, str]] = {"audio": "ask for text"}

    def fields(self) -> Iterator[tuple[str, object]]:
        yield from super().fields()
        form = lookup(self.body, "response_format", "json_schema")
        yield "response_format.json_schema.description", lookup(form, "description")

    def simplify(self, request: Request) -> Request:
        if (options := self.body.get("web_search_options")) is not None:
            place = lookup(options, "user_location", "approximate")
            location = {"type": "approximate", **place} if type(place) is dict else None
            self.search = WebSearch("web_search_options", location=location)
        if self.body.get("functions") and not self.body.get("tools"):
            self.takes_one_call = True
            self.stages.append(_CallNamer(_old_call_id(len(request.messages))))
            request = replace(request, parallel_tool_calls=False)
        if any(m.role == "user" and m.wire and m.wire.data.get("name") for m in request.messages):
            self.notes.append("left out the names of the messages' authors")
        for tool in request.tools:
            self.tools.declare(tool)
        for definition in request.native_tools:
            if custom := get_object(as_object(definition, "a tool"), "custom"):
                tool = freeform_tool(custom)
                self.tools.declare(tool, Form(tool.name, kind="freeform"))
            else:
                self.lacks(definition.get("type"))
        if isinstance(name := lookup(self.body, "tool_choice", "custom", "name"), str):
            request = replace(request, tool_choice=ToolChoice("required", (name,)))
        messages = [
            replace(message, blocks=tuple(map(self._block, message.blocks)))
            if Opaque in map(type, message.blocks)
            else message
            for message in _with_old_calls(request.messages)
        ]
        return replace(request, messages=tuple(messages))

    def _block(self, block: Block) -> Block:
        if type(block) is not Opaque:
            return block
        if block.kind == "refusal":
            return Text(get_text(block.wire.data, "refusal"))
        if block.kind != "custom":
            return block
        call = get_object(block.wire.data, "custom")
        name = self.tools.name_of(Form(get_text(call, "name"), kind="freeform"))
        return freeform_call(block.call_id, name, get_text(call, "input"))

    def own_call(self, call: ToolCall, form: Form) -> ToolCall | Opaque:
        if form.kind == "function":
            return call
        custom: Json = {"name": form.name, "input": freeform_input(call)}
        return Opaque(
            "custom", Wire(self.protocol.name, {"id": call.id, "type": "custom", "custom": custom})
        )

    def announcing(self, call: ToolCall | Opaque) -> list[Json]:
        old = {"delta": {"function_call": {"name": "any"}}}
        return [self._in_old_form(old)] if self.takes_one_call else []

    def shell(self, reply: Message) -> Json | None:
        if not (self.takes_one_call and ToolCall in map(type, reply.blocks)):
            return None
        body = self._in_old_form({"message": {"function_call": {"name": "any"}}})
        return body | {
            "object": "chat.completion",
            "usage": self.protocol.encoder.write_usage(reply.usage),
        }

    def _in_old_form(self, choice: Json) -> Json:
        """Make a reply that shows the encoder where calls go. It writes the call itself."""
        head = {"id": self.reply_id, "created": int(time.time()), "model": self.model}
        return {**head, "choices": [{"index": 0, **choice}]}

    def conclude(self, payload: Json, ending: Conclusion) -> None:
        for choice in get_objects(payload, "choices"):
            if choice.get("finish_reason") and ending.citations:
                choice["message" if "message" in choice else "delta"]["annotations"] = [
                    {"type": "url_citation", "url_citation": url_citation(citation)}
                    for citation in ending.citations
                ]


class _CallNamer(Processor):
    """Gives a call the id that it will have in the history, so that its reasoning is found."""

    idle = True

    def __init__(self, call_id: str) -> None:
        self._call_id = call_id

    def push(self, event: Event) -> Event:
        if type(event) is ToolCallStart and self._call_id:
            event, self._call_id = replace(event, id=self._call_id), ""
        return event


def _old_call_id(position: int) -> str:
    return f"call_{position}"


def _with_old_calls(messages: Iterable[Message]) -> Iterator[Message]:
    """Make calls and results of `function_call` and the role `function`, which have no ids."""
    call_id = ""
    for position, message in enumerate(messages):
        fields = message.wire.data if message.wire else {}
        if message.role == "function":
            result = ToolResult(call_id, message.blocks, name=get_text(fields, "name"))
            message = Message("tool", (result,))
        elif message.wire and (function := get_object(fields, "function_call")):
            call_id, raw = _old_call_id(position), as_json_text(function.get("arguments") or "")
            call = call_from_text(call_id, get_text(function, "name"), raw, message.wire)
            blocks = [b for b in message.blocks if getattr(b, "kind", "") != "function_call"]
            message = Message(message.role, (*blocks, call))
        yield message


CLIENT = ChatClient
