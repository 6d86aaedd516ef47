"""The Responses request, apart from its items."""

from collections.abc import Sequence
from typing import Any, ClassVar

from tailrace.adapters.protocols import openai_common as openai
from tailrace.adapters.protocols.codec import Originals, RequestCodec, with_native_tools
from tailrace.adapters.protocols.fields import lookup, without
from tailrace.adapters.protocols.markers import with_marked_text
from tailrace.adapters.protocols.parts import (
    PHASES,
    SystemField,
    has_new_part,
    has_part_of,
    known_fields,
    shows_no_protocol,
)
from tailrace.adapters.protocols.responses import messages
from tailrace.pipeline.messages import Block, Json, Message
from tailrace.pipeline.profile import Profile, Target
from tailrace.pipeline.request import OutputFormat, Request, ThinkingLevel, Tool, ToolChoice

_PARTS = ("input_text", "input_image", "input_file", "output_text")
_SPEAKERS = ("user", "assistant", "system", "developer")
# A request with one of these needs no input.
_STAND_INS = ("previous_response_id", "conversation", "instructions", "prompt")
_CALLERS_TOOLS = (
    "function",
    "custom",
    "namespace",
    "computer",
    "computer_use_preview",
    "local_shell",
    "apply_patch",
    "tool_search",
)


class ResponsesCodec(RequestCodec):
    protocol = "responses"
    history_key = "input"
    system_key = "instructions"
    paths: ClassVar[dict[str, tuple[str, ...]]] = {
        "max_tokens": ("max_output_tokens",),
        **{name: (name,) for name in ("temperature", "top_p", "user", "parallel_tool_calls")},
    }
    context_keys = ("previous_response_id", "conversation")
    # A stored prompt or agent brings its own tools.
    effect_keys = (*context_keys, "background", "prompt", "agent", "agent_reference")
    server_call = r"(mcp|web_search|file_search|code_interpreter|image_generation)_call"
    tool_names = (
        *("tools[function].name", "tools[custom].name", "tool_choice.name"),
        *("tool_choice.tools[].name", "input[function_call].name", "input[custom_tool_call].name"),
    )

    def recognises_item(self, item: Json) -> bool:
        if "role" not in item:
            return ("type" in item and "parts" not in item) or messages.is_reference(item)
        kind, content = item.get("type"), item.get("content")
        if has_part_of(content, _PARTS):
            return True
        if kind != "message":
            return kind == "additional_tools" or ("phase" in item and type(content) is str)
        # Anthropic's replies have this type and such ids too, but always a list of blocks.
        has_own_id = type(content) is str and str(item.get("id")).startswith("msg_")
        return "phase" in item or has_own_id or has_part_of(content, ("refusal",))

    def claims_item(self, item: Json) -> bool:
        if "role" not in item:
            return self.recognises_item(item)
        if len(item) == 2 or item["role"] not in _SPEAKERS or type(item.get("content")) is not str:
            return False
        untyped = without(item, "type") if item.get("type") == "message" else item
        return shows_no_protocol(untyped) or _is_stored_with_phase(item)

    def adopts_item(self, item: Json) -> bool:
        if item.get("type") == "message":
            return has_new_part(without(item, "type", "id"))
        return has_new_part(item) or (bool(item.get("type")) and "content" not in item)

    def recognises_body(self, body: Json) -> bool:
        return "input" in body or "previous_response_id" in body

    def recognises_tool(self, definition: Json) -> bool:
        return definition.get("type") == "function"

    def items(self, body: Json) -> list[Json]:
        given, system = body.get("input"), body.get("instructions")
        if type(given) is str:
            items = [{"role": "user", "content": given}]
        elif given is None and any(map(body.get, _STAND_INS)):
            items = []
        else:
            items = super().items(body)
        return [SystemField(role="system", content=system), *items] if system else items

    def with_items(self, body: Json, items: list[Json]) -> Json:
        """Keep the caller's forms: `instructions` for the first system text, `input` as text."""
        if body.get("instructions"):
            text, items = _split_instructions(items)
            body = self.set(body, "instructions", text)
        if type(body.get("input")) is str and len(items) == 1:
            if (text := _bare_text(items[0], "user")) is not None:
                return {**body, "input": text}
        is_left_out = not (items or body.get("input")) and any(map(body.get, _STAND_INS))
        return body if is_left_out else super().with_items(body, items)

    def with_system_field(self, body: Json) -> Json:
        return {**body, "instructions": body.get("instructions") or "..."}

    def read_item(self, item: Json) -> Message:
        if _is_stored_with_phase(item):
            item = {key: item[key] for key in ("role", "content", "phase")}
        parsed = messages.read_item(item)
        return parsed if isinstance(parsed, Message) else Message("assistant", (parsed,))

    read_plain = staticmethod(messages.read_plain)

    def read_items(self, items: list[Json]) -> list[Message]:
        return messages.read(items)

    def originals(self, history: Sequence[Message], items: list[Json], /) -> Originals:
        found, end = {}, 0
        for message in history:
            start, end = end, end + (len(message.blocks) if message.role == "assistant" else 1)
            found[id(message)] = items[start:end]
        return found

    def write_items(
        self, history: Sequence[Message], originals: Originals, target: Target, /
    ) -> list[Json]:
        return messages.write(history, originals, self)

    def continues(self, body: Json, request: Request) -> bool:
        items = given if type(given := body.get("input")) is list else ()
        return super().continues(body, request) or any(map(messages.is_reference, items))

    def has_side_effects(self, body: Json) -> bool:
        """An item of the input can declare tools too, or approve a call for the server to make."""
        items = given if type(given := body.get("input")) is list else ()
        return super().has_side_effects(body) or any(
            lookup(item, "approve") or self._lists_server_tools(item) for item in items
        )

    def _lists_server_tools(self, holder: Any) -> bool:
        tools = given if type(given := lookup(holder, "tools")) is list else ()
        return not all(self.is_run_by_caller(tool) for tool in tools if isinstance(tool, dict))

    def is_run_by_caller(self, tool: Json) -> bool:
        if tool.get("type") == "shell":
            return lookup(tool, "environment", "type") in (None, "local")
        return tool.get("type") in _CALLERS_TOOLS and not self._lists_server_tools(tool)

    def mark_blocks(self, message: Message, marker: Json) -> tuple[Block, ...] | None:
        is_input = message.role != "assistant"
        return with_marked_text(message.blocks, marker, self) if is_input else None

    def new_body(self, target: Target) -> Json:
        body: Json = {"model": target.model, "stream": True, "store": False}
        if target.profile.thinking_style != "none":
            body["include"] = ["reasoning.encrypted_content"]
        return body

    def write_value(self, body: Json, name: str, value: Any, profile: Profile) -> Json | None:
        if name == "stop" and value:  # Leaving them out would change where the reply ends.
            raise self.lacks("stop sequences")
        return super().write_value(body, name, value, profile)

    def write_tools(self, body: Json, tools: Sequence[Tool], native: Sequence[Json]) -> Json:
        functions = [self.unchanged_tool(tool) or self._write_tool(tool) for tool in tools]
        return self.set(
            body, "tools", with_native_tools(body.get("tools"), functions, native) or None
        )

    def _write_tool(self, tool: Tool) -> Json:
        own = self.own(tool.wire)
        # This protocol makes tools strict unless told otherwise, which rewrites their schemas.
        lax = {} if "name" in own else {"strict": False}
        return {"type": "function", **lax} | openai.function_fields(tool, without(own, "function"))

    def read_tool_choice(self, body: Json) -> ToolChoice | None:
        return openai.read_tool_choice(body.get("tool_choice"))

    def write_tool_choice(self, body: Json, choice: ToolChoice | None) -> Json:
        if choice and choice.forced_name:
            return {**body, "tool_choice": {"type": "function", "name": choice.forced_name}}
        return self.set(body, "tool_choice", choice and choice.mode)

    def read_thinking(self, body: Json) -> tuple[ThinkingLevel | None, int | None]:
        return openai.read_effort(self.get(body, "reasoning.effort")), None

    def write_thinking(
        self, body: Json, level: ThinkingLevel | None, budget: int | None, profile: Profile
    ) -> Json:
        if body.get("reasoning"):
            return self.set(body, "reasoning.effort", openai.write_effort(level))
        if level is None or profile.thinking_style == "none":
            return body
        summary = {} if level == "off" else {"summary": "auto"}
        return {**body, "reasoning": {"effort": openai.write_effort(level), **summary}}

    def read_output(self, body: Json) -> OutputFormat | None:
        return openai.read_output(self.get_object(body, "text.format"))

    def write_output(self, body: Json, output: OutputFormat | None) -> Json:
        if output is None or output.schema is None:
            return self.set(body, "text.format", output and {"type": "json_object"})
        form = {**self.get_object(body, "text.format"), "type": "json_schema"}
        return self.set(body, "text.format", form | openai.schema_fields(output))


def _split_instructions(items: list[Json]) -> tuple[str | None, list[Json]]:
    """Join the caller's instructions with the system text that stages put in or before them.

    They must stay out of `input`, which a stored conversation keeps for every later turn.
    """
    texts: list[str] = []
    for place, item in enumerate(items):
        content = item.get("content")
        parts = content if type(content) is list else [{"text": content}]
        texts += [lookup(part, "text") for part in parts]
        if item.get("role") != "system" or set(map(type, texts)) != {str}:
            break
        if isinstance(item, SystemField):
            return "\n\n".join(texts), items[place + 1 :]
    text = _bare_text(items[0], "system") if items else None
    return text, items[text is not None :]


def _bare_text(item: Json, role: str) -> str | None:
    is_bare = item.keys() == {"role", "content"} and item["role"] == role
    return item["content"] if is_bare and type(item["content"]) is str else None


CODEC = ResponsesCodec()


def _is_stored_with_phase(item: Json) -> bool:
    """Recognise a message in the short form, with a phase, beside a store's own id or objects."""
    if item.get("phase") not in PHASES or type(item.get("content")) is not str:
        return False
    filled = {key for key in known_fields(item) if item[key] is not None}  # A row has every column.
    is_short = "role" in item and filled <= {"id", "phase"}
    return is_short and not shows_no_protocol(without(item, "phase"))
