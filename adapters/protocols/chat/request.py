"""The chat completions request, apart from its messages."""

from collections.abc import Sequence
from typing import Any, ClassVar

from tailrace.adapters.protocols import openai_common as openai
from tailrace.adapters.protocols.chat import messages
from tailrace.adapters.protocols.codec import (
    Originals,
    RequestCodec,
    level_for_budget,
    with_native_tools,
)
from tailrace.adapters.protocols.fields import lookup, merged, without
from tailrace.adapters.protocols.markers import with_marked_text
from tailrace.adapters.protocols.parts import PHASES, has_part_of, shows_no_protocol
from tailrace.pipeline.messages import Block, Json, Message
from tailrace.pipeline.profile import Profile, Target
from tailrace.pipeline.request import OutputFormat, ThinkingLevel, Tool, ToolChoice

_PARTS = ("image_url", "file", "input_audio")
# Fields that only the messages of other protocols have.
_OTHERS_FIELDS = frozenset(("parts", "clear_at", "output_config"))
# The places in which vendors take a thinking level, and those in which they take on or off.
_EFFORTS = ("reasoning_effort", "reasoning.effort")
_FLAGS = (
    "enable_thinking",
    "chat_template_kwargs.enable_thinking",
    "chat_template_kwargs.thinking",
    "reasoning.enabled",
)
_BUDGETS = ("reasoning.max_tokens", "thinking.budget_tokens", "thinking_budget")


class ChatCodec(RequestCodec):
    protocol = "chat"
    history_key = "messages"
    paths: ClassVar[dict[str, tuple[str, ...]]] = {
        "max_tokens": ("max_completion_tokens", "max_tokens"),
        "seed": ("seed", "random_seed"),
        "choices": ("n",),
        **{name: (name,) for name in ("temperature", "top_p", "top_k", "stop", "user")},
        **{n: (n,) for n in ("presence_penalty", "frequency_penalty", "parallel_tool_calls")},
    }
    effect_keys = (
        "web_search_options",
        "search_parameters",
        "enable_search",
        "plugins",
        "compound_custom",
        "mcp_servers",
        "tool_ids",
        "chat_id",
        "agent_id",
    )
    tool_lists = ("tools", "functions")
    tool_names = (
        *("tools[].function.name", "tool_choice.function.name"),
        "tool_choice.allowed_tools.tools[].function.name",
        *("messages[].tool_calls[].function.name", "messages[tool].name"),
        *("functions[].name", "function_call.name"),
        *("messages[].function_call.name", "messages[function].name"),
    )

    def recognises_item(self, item: Json) -> bool:
        if "role" not in item or not _OTHERS_FIELDS.isdisjoint(item):
            return False
        if item["role"] == "tool" or "tool_calls" in item:
            return True
        content = item.get("content")
        if type(content) is not list:
            if item.get("phase") in PHASES and shows_no_protocol(without(item, "phase")):
                return False  # Responses' short form of a message, which needs no type.
            return "type" not in item  # Others spell it alike, and mean the same.
        return has_part_of(content, _PARTS)

    def recognises_body(self, body: Json) -> bool:
        items = given if isinstance(given := body.get("messages"), list) else ()
        return any(lookup(m, "role") == "tool" or lookup(m, "tool_calls") for m in items)

    def recognises_tool(self, definition: Json) -> bool:
        return "function" in definition

    read_item = staticmethod(messages.read)
    read_plain = staticmethod(messages.read_plain)

    def write_items(
        self, history: Sequence[Message], originals: Originals, target: Target, /
    ) -> list[Json]:
        return messages.write(history, originals, self, target.profile)

    def mark_blocks(self, message: Message, marker: Json) -> tuple[Block, ...] | None:
        return with_marked_text(message.blocks, marker, self)

    def new_body(self, target: Target) -> Json:
        body: Json = {"model": target.model, "stream": True}
        if "stream_options" not in target.profile.refused_fields:
            body["stream_options"] = {"include_usage": True}
        return body

    def write_value(self, body: Json, name: str, value: Any, profile: Profile) -> Json | None:
        if name == "max_tokens" and self.read_value(body, name) is None:
            return self.set(body, profile.max_tokens_field, value)
        return super().write_value(body, name, value, profile)

    def read_tools(self, body: Json) -> tuple[list[Tool], list[Json]]:
        return self.split_tools(body.get("functions" if _is_legacy(body) else "tools"))

    def write_tools(self, body: Json, tools: Sequence[Tool], native: Sequence[Json]) -> Json:
        key = "functions" if _is_legacy(body) else "tools"
        functions = [self.unchanged_tool(t) or self._write_tool(t, key == "tools") for t in tools]
        return self.set(body, key, with_native_tools(body.get(key), functions, native) or None)

    def _write_tool(self, tool: Tool, is_wrapped: bool) -> Json:
        own = self.own(tool.wire)
        if not is_wrapped:
            return openai.function_fields(tool, without(own, "type", "function"))
        function = openai.function_fields(tool, self.get_object(own, "function"))
        outer = own if "function" in own else {}
        return {**outer, "type": "function", "function": function}

    def read_tool_choice(self, body: Json) -> ToolChoice | None:
        return openai.read_tool_choice(body.get("tool_choice") or body.get("function_call"))

    def write_tool_choice(self, body: Json, choice: ToolChoice | None) -> Json:
        if choice is None:
            return without(body, "tool_choice", "function_call")
        named = choice.forced_name and {"name": choice.forced_name}
        if _is_legacy(body):
            return {**body, "function_call": named or choice.mode}
        forced = {"type": "function", "function": named}
        return {**body, "tool_choice": forced if named else choice.mode}

    def read_thinking(self, body: Json) -> tuple[ThinkingLevel | None, int | None]:
        if (is_on := self.thinking_switch(body)) is False:
            return "off", None
        budget = next((n for path in _BUDGETS if type(n := self.get(body, path)) is int), None)
        for path in _EFFORTS:
            if level := openai.read_effort(self.get(body, path)):
                return level, budget
        return (level_for_budget(budget) if budget else "high" if is_on else None), budget

    def thinking_switch(self, body: Json) -> bool | None:
        """Say whether a body turns thinking on or off, in any vendor's spelling."""
        for path in _FLAGS:
            if type(flag := self.get(body, path)) is bool:
                return flag
        if type(switch := body.get("thinking")) is dict:
            return switch.get("type") != "disabled"
        return False if body.get("reasoning_effort") == "none" else None

    def write_thinking(
        self, body: Json, level: ThinkingLevel | None, budget: int | None, profile: Profile
    ) -> Json:
        """Use the spellings that the caller used. If there are none, use the profile's."""
        is_on = None if level is None else level != "off"
        values = {
            **dict.fromkeys(_EFFORTS, openai.write_effort(level)),
            **dict.fromkeys(_FLAGS, is_on),
            **dict.fromkeys(_BUDGETS, budget if is_on else None),
            "thinking.type": None if level is None else "enabled" if is_on else "disabled",
        }
        used = [path for path in values if self.get(body, path) is not None]
        for path in used:
            body = self.set(body, path, values[path])
        if level is None or (used and self.read_thinking(body)[0] == level):
            return body
        return merged(body, _thinking(level, profile))

    def read_output(self, body: Json) -> OutputFormat | None:
        return openai.read_output(self.get_object(body, "response_format"))

    def write_output(self, body: Json, output: OutputFormat | None) -> Json:
        if output is None or output.schema is None:
            return self.set(body, "response_format", output and {"type": "json_object"})
        fields = self.get_object(body, "response_format.json_schema") | openai.schema_fields(output)
        return {**body, "response_format": {"type": "json_schema", "json_schema": fields}}


def _is_legacy(body: Json) -> bool:
    return bool(body.get("functions")) and not body.get("tools")


def _thinking(level: ThinkingLevel, profile: Profile) -> Json:
    on = level != "off"
    graded = on and len(set(profile.thinking_levels) - {"off"}) > 1
    effort = {"reasoning_effort": level} if graded else {}
    match profile.thinking_style:
        case "none":
            return {}
        case "effort_object":
            return {"reasoning": {"effort": openai.write_effort(level)}}
        case "effort_off" if on:
            return {}
        case "switch":
            keep = {"clear_thinking": False} if on and profile.thinking_keeps_history else {}
            return {"thinking": {"type": "enabled" if on else "disabled", **keep}, **effort}
        case "flag":
            return {"enable_thinking": on}
        case "template":
            # Templates disagree on the switch's name, and ignore the one they do not know.
            return {"chat_template_kwargs": {"thinking": on, "enable_thinking": on}, **effort}
    return {"reasoning_effort": openai.write_effort(level)}


CODEC = ChatCodec()
