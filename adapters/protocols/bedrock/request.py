"""The Converse request, apart from its messages."""

from collections.abc import Sequence
from typing import Any, ClassVar

from msgspec.structs import replace

from tailrace.adapters.protocols.anthropic.request import CODEC as CLAUDE
from tailrace.adapters.protocols.bedrock import messages
from tailrace.adapters.protocols.bedrock.cache_points import can_precede_point, with_points_fitted
from tailrace.adapters.protocols.bedrock.content import (
    OWN_KINDS,
    SERVER_CALL,
    SERVER_RESULT,
    is_cache_point,
    write_block,
)
from tailrace.adapters.protocols.codec import (
    NO_PARAMETERS,
    TOOL_FIELDS,
    Originals,
    RequestCodec,
    leading_system,
    with_native_tools,
)
from tailrace.adapters.protocols.fields import lookup, present, without
from tailrace.adapters.protocols.markers import may_refit, with_marked_block
from tailrace.adapters.protocols.openai_common import read_effort, write_effort
from tailrace.adapters.protocols.parts import SystemField, shows_no_protocol
from tailrace.adapters.protocols.unsendable import Unsendable
from tailrace.pipeline.arguments import parse_arguments
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Block, Json, Message, Opaque
from tailrace.pipeline.profile import Profile, Target
from tailrace.pipeline.request import OutputFormat, ThinkingLevel, Tool, ToolChoice
from tailrace.pipeline.turn import Turn

#: The object whose fields go to the model as its maker defined them.
VENDOR = "additionalModelRequestFields"
_TOOLS = "toolConfig.tools"
_CHOICE = "toolConfig.toolChoice"
_FORMAT = "outputConfig.textFormat"
_LIMIT = "inferenceConfig.maxTokens"
_USUAL_LIMIT = 4096
#: For each way to switch thinking but Claude's, the vendor field that takes the level.
_EFFORTS = {
    "effort": "reasoning_effort",
    "effort_object": "reasoning.effort",
    "config": "reasoning_config",
    "config_object": "reasoningConfig.maxReasoningEffort",
}
_OWN_FIELDS = ("inferenceConfig", "toolConfig", "guardrailConfig", "outputConfig", VENDOR)


class ConverseCodec(RequestCodec):
    protocol = "bedrock"
    history_key = "messages"
    system_key = "system"
    paths: ClassVar[dict[str, tuple[str, ...]]] = {
        "max_tokens": (_LIMIT,),
        "temperature": ("inferenceConfig.temperature",),
        "top_p": ("inferenceConfig.topP",),
        "stop": ("inferenceConfig.stopSequences",),
        "top_k": (f"{VENDOR}.top_k", f"{VENDOR}.inferenceConfig.topK"),
    }
    tool_lists = (_TOOLS,)
    tool_names = (
        *(f"{_TOOLS}[].toolSpec.name", f"{_CHOICE}.tool.name"),
        "messages[].content[].toolUse.name",
    )
    context_keys = ("promptVariables",)
    server_call = f"{SERVER_CALL}|{SERVER_RESULT}"

    def recognises_item(self, item: Json) -> bool:
        content = item.get("content") if len(item) == 2 else None
        return type(content) is list and bool(content) and all(map(_is_own_block, content))

    def adopts_item(self, item: Json) -> bool:
        content = item.get("content") if shows_no_protocol(item) else None
        return type(content) is list and bool(content) and all(map(_has_own_form, content))

    def recognises_body(self, body: Json) -> bool:
        items = given if isinstance(given := body.get("messages"), list) else None
        if items is None:
            return False
        has_own_fields = not body.keys().isdisjoint((*_OWN_FIELDS, "modelId"))
        return has_own_fields or bool(items and all(map(_is_own_message, items)))

    def recognises_tool(self, definition: Json) -> bool:
        return "toolSpec" in definition

    def items(self, body: Json) -> list[Json]:
        # A stored prompt brings messages of its own.
        items = super().items({"messages": [], **body} if "promptVariables" in body else body)
        system = body.get("system")
        return [SystemField(role="system", content=system), *items] if system else items

    def with_items(self, body: Json, items: list[Json]) -> Json:
        system, items = leading_system(items, "content")
        if system or body.get("system"):
            body = self.set(body, "system", system or None)
        return super().with_items(body, items)

    read_item = staticmethod(messages.read)

    def write_items(
        self, history: Sequence[Message], originals: Originals, target: Target, /
    ) -> list[Json]:
        return messages.write(history, originals, self)

    def mark_blocks(self, message: Message, marker: Json) -> tuple[Block, ...] | None:
        for place, block in reversed(list(enumerate(message.blocks))):
            if type(block) is not Opaque and can_precede_point(_form_of(block, self)):
                return with_marked_block(message.blocks, place, marker, self)
        return None

    def mark_tool(self, definition: Json, marker: Json) -> list[Json]:
        return [definition, marker]

    def with_markers_fitted(self, body: Json, turn: Turn) -> Json:
        fitted = with_points_fitted(body, turn.profile)
        return fitted if fitted is not body and may_refit(turn) else body

    def new_body(self, target: Target) -> Json:
        return {}

    def write_value(self, body: Json, name: str, value: Any, profile: Profile) -> Json | None:
        if name == "top_k" and self.read_value(body, name) is None:
            field = profile.top_k_field
            return self.set(body, f"{VENDOR}.{field}", value) if field else None
        written = super().write_value(body, name, value, profile)
        if written and name == "max_tokens" and value and self.get(body, f"{VENDOR}.thinking"):
            fields = CLAUDE.write_value(self.get_object(body, VENDOR), name, value, profile)
            return self._with_vendor_fields(written, fields or {})
        return written

    def _with_vendor_fields(self, body: Json, fields: Json) -> Json:
        """Put in fields that Claude's own codec has written, beside a limit that it needed."""
        return self.set(body, VENDOR, without(fields, "max_tokens") or None)

    def plain_tool(self, entry: Any) -> Any:
        if type(spec := lookup(entry, "toolSpec")) is not dict:
            return entry
        schema = lookup(spec, "inputSchema", "json")
        fields = without(entry, "toolSpec") | without(spec, "inputSchema")
        return fields if schema is None else fields | {"parameters": schema}

    def own_tool(self, entry: Any) -> Any:
        if lookup(entry, "name") is None:
            return entry
        schema = entry.get("parameters") or NO_PARAMETERS
        return {"toolSpec": without(entry, "parameters") | {"inputSchema": {"json": schema}}}

    def read_tools(self, body: Json) -> tuple[list[Tool], list[Json]]:
        return self.split_tools(self.get(body, _TOOLS))

    def write_tools(self, body: Json, tools: Sequence[Tool], native: Sequence[Json]) -> Json:
        functions = [self.unchanged_tool(tool) or self._write_tool(tool) for tool in tools]
        entries = with_native_tools(self.get(body, _TOOLS), functions, native)
        return self.set(body, _TOOLS, None if all(map(is_cache_point, entries)) else entries)

    def _write_tool(self, tool: Tool) -> Any:
        fields = present(name=tool.name, description=tool.description, strict=tool.strict)
        rest = without(self.plain_tool(self.own(tool.wire)), *TOOL_FIELDS)
        return self.own_tool(fields | rest | {"parameters": tool.parameters})

    def is_run_by_caller(self, tool: Json) -> bool:
        return is_cache_point(tool)

    def read_tool_choice(self, body: Json) -> ToolChoice | None:
        given = self.get_object(body, _CHOICE)
        if name := lookup(given, "tool", "name"):
            return ToolChoice("required", (str(name),))
        if "any" in given or "auto" in given:
            return ToolChoice("required" if "any" in given else "auto")
        return CLAUDE.read_tool_choice(self.get_object(body, VENDOR))

    def write_tool_choice(self, body: Json, choice: ToolChoice | None) -> Json:
        """Converse cannot forbid calls, so that is said in Claude's own field."""
        if (choice and choice.mode == "none") or self.get(body, f"{VENDOR}.tool_choice"):
            fields = CLAUDE.write_tool_choice(self.get_object(body, VENDOR), choice)
            return self.set(self.set(body, VENDOR, fields or None), _CHOICE, None)
        form: Json | None = None
        if choice and choice.forced_name:
            form = {"tool": {"name": choice.forced_name}}
        elif choice:
            form = {choice.mode.replace("required", "any"): {}}
        return self.set(body, _CHOICE, form)

    def read_thinking(self, body: Json) -> tuple[ThinkingLevel | None, int | None]:
        fields = self.get_object(body, VENDOR)
        if self.get(fields, "reasoningConfig.type") == "disabled":
            return "off", None
        for path in _EFFORTS.values():
            if type(effort := self.get(fields, path)) is str:
                return read_effort(effort), None
        return CLAUDE.read_thinking(fields)

    def write_thinking(
        self, body: Json, level: ThinkingLevel | None, budget: int | None, profile: Profile
    ) -> Json:
        fields = self.get_object(body, VENDOR)
        given = (path for path in _EFFORTS.values() if type(self.get(fields, path)) is str)
        if path := next(given, _EFFORTS.get(profile.thinking_style)):
            if path == _EFFORTS["config_object"]:
                config = {"type": "enabled", "maxReasoningEffort": level}
                is_off = level in (None, "off")
                return self.set(body, f"{VENDOR}.reasoningConfig", None if is_off else config)
            return self.set(body, f"{VENDOR}.{path}", write_effort(level))
        if profile.thinking_style not in ("budget", "adaptive"):
            if "thinking" not in fields:
                return body
            # The caller's own field shows whose model this is.
            profile = replace(profile, thinking_style="budget", thinking_off="disabled")
        limit = self.get(body, _LIMIT)
        fields = CLAUDE.write_thinking(fields | {"max_tokens": limit}, level, budget, profile)
        spent = self.get(fields, "thinking.budget_tokens")
        if limit is None and type(spent) is int and spent >= _USUAL_LIMIT:
            body = self.set(body, _LIMIT, profile.default_max_tokens)
        return self._with_vendor_fields(body, fields)

    def read_output(self, body: Json) -> OutputFormat | None:
        form = self.get_object(body, f"{_FORMAT}.structure.jsonSchema")
        schema = parse_arguments(text) if type(text := form.get("schema")) is str else None
        return None if schema is None else OutputFormat(schema, str(form.get("name") or "answer"))

    def write_output(self, body: Json, output: OutputFormat | None) -> Json:
        if output is None or output.schema is None:
            return self.set(body, _FORMAT, None)
        given = self.get_object(body, f"{_FORMAT}.structure.jsonSchema")
        schema = given | {"schema": dumps(output.schema).decode(), "name": output.name}
        return self.set(body, _FORMAT, {"type": "json_schema", "structure": {"jsonSchema": schema}})


def _form_of(block: Block, codec: RequestCodec) -> Any:
    try:
        return write_block(block, codec)
    except Unsendable:  # That is explained when the history is written.
        return None


def _has_own_form(block: Any) -> bool:
    return isinstance(block, dict) and len(block) == 1 and "type" not in block


def _is_own_block(block: Any) -> bool:
    if not _has_own_form(block):
        return False
    return "text" in block or any(isinstance(block.get(kind), dict) for kind in OWN_KINDS)


def _is_own_message(item: Any) -> bool:
    return isinstance(item, dict) and CODEC.recognises_item(item)


CODEC = ConverseCodec()
