"""Clients that speak chat completions."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from msgspec.structs import replace

from tailrace.adapters.protocols.chat.record import CHAT
from tailrace.adapters.protocols.fields import as_object, get_object, get_text, lookup
from tailrace.adapters.translation.client import Client
from tailrace.adapters.translation.toolbox import Form, freeform_call, freeform_input, freeform_tool
from tailrace.pipeline.messages import Block, Json, Opaque, Text, ToolCall, Wire
from tailrace.pipeline.request import Request, ToolChoice


class ChatClient(Client):
    protocol = CHAT
    id_prefix = "chatcmpl-"
    keeps = "nothing"
    known_fields = frozenset(
        (
            *("model", "messages", "stream", "stream_options", "tools", "tool_choice"),
            *("response_format", "reasoning_effort", "reasoning", "thinking", "thinking_budget"),
            *("enable_thinking", "chat_template_kwargs", "web_search_options", "modalities"),
            *("store", "metadata", "prompt_cache_key", "safety_identifier"),
            *(path for paths in CHAT.codec.paths.values() for path in paths),
        )
    )
    essential_fields: ClassVar[Mapping[str, str]] = {
        "functions": "declare them in tools",
        "audio": "ask for text",
    }

    def fields(self) -> Iterator[tuple[str, object]]:
        if self.body.get("web_search_options") is not None:
            self.lacks("web_search_options")
        return super().fields()

    def simplify(self, request: Request) -> Request:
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
            for message in request.messages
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


CLIENT = ChatClient
