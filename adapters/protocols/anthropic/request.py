"""The Anthropic Messages request, apart from its messages."""

from collections.abc import Sequence
from typing import Any, ClassVar

from tailrace.adapters.protocols.anthropic import messages
from tailrace.adapters.protocols.codec import (
    NO_PARAMETERS,
    TOOL_FIELDS,
    Originals,
    RequestCodec,
    leading_system,
    level_for_budget,
    with_native_tools,
)
from tailrace.adapters.protocols.fields import lookup, present, without
from tailrace.adapters.protocols.markers import with_marked_block
from tailrace.adapters.protocols.parts import (
    SystemField,
    has_new_part,
    has_part_of,
    shows_no_protocol,
)
from tailrace.pipeline.messages import Block, Json, Message, Opaque, Text, Thinking
from tailrace.pipeline.profile import Profile, Target
from tailrace.pipeline.request import (
    THINKING_BUDGETS,
    THINKING_LEVELS,
    OutputFormat,
    Request,
    ThinkingLevel,
    Tool,
    ToolChoice,
)

_CURRENT_VERSION = "2026-10-21"
_FIRST_VERSION = "2023-06-01"
_BLOCKS = (
    *("tool_use", "tool_result", "image", "document", "redacted_thinking", "search_result"),
    *("compaction", "container_upload", "mcp_tool_listing", "fallback"),
)
_SERVER_BLOCKS = ("_tool_use", "_tool_result")
_SYSTEM_BLOCKS = ("tool_addition", "tool_removal")
_SERIAL = "tool_choice.disable_parallel_tool_use"
_CALLERS_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "memory_", "tool_search_")
_SYSTEM_SETTINGS = ("clear_at", "output_config")
_LEAST_BUDGET = 1024


def api_version(body: Json, profile: Profile, first: str = _FIRST_VERSION) -> str:
    """Choose the API version. The current one has no sampling, and other vendors lack it."""
    sampled = not body.keys().isdisjoint(("temperature", "top_p", "top_k"))
    return first if sampled or not profile.signer else _CURRENT_VERSION


class AnthropicCodec(RequestCodec):
    protocol = "anthropic"
    history_key = "messages"
    system_key = "system"
    paths: ClassVar[dict[str, tuple[str, ...]]] = {
        "stop": ("stop_sequences",),
        "user": ("metadata.user_id",),
        **{name: (name,) for name in ("max_tokens", "temperature", "top_p", "top_k")},
    }
    tool_names = (
        *("tools[].name", "tool_choice.name", "messages[].content[tool_use].name"),
        "messages[].content[tool_result].content[tool_reference].tool_name",
    )
    effect_keys = ("mcp_servers", "container", "thread", "resumption")
    server_call = r"mcp_tool_use|(web|\w*code)_\w+_tool_result"
    portable_fields = ("cache_control",)

    def recognises_item(self, item: Json) -> bool:
        content = item.get("content")
        if item.get("role") == "system":
            has_settings = not item.keys().isdisjoint(_SYSTEM_SETTINGS)
            return has_settings or has_part_of(content, _SYSTEM_BLOCKS)
        for part in content if type(content) is list else ():
            if isinstance(part, dict):
                kind = part.get("type")
                if kind in _BLOCKS or "signature" in part or "citations" in part:
                    return True
                has_fields = "input" in part or "tool_use_id" in part  # LangChain's have neither.
                if has_fields and str(kind).endswith(_SERVER_BLOCKS):
                    return True
        return messages.is_whole_reply(item)

    adopts_item = staticmethod(has_new_part)

    def claims_item(self, item: Json) -> bool:
        if len(item) == 2 or item.get("role") not in ("user", "assistant"):
            return False
        return shows_no_protocol(item) and all(lookup(p, "type") == "text" for p in _content(item))

    def recognises_body(self, body: Json) -> bool:
        items = given if isinstance(given := body.get("messages"), list) else ()
        parts = [part for item in items for part in _content(item)]
        if parts and all(isinstance(p, dict) and "type" not in p for p in parts):
            return False
        has_blocks = any(lookup(p, "type") == "tool_result" or lookup(p, "source") for p in parts)
        return has_blocks or "system" in body or "anthropic_version" in body

    def recognises_tool(self, definition: Json) -> bool:
        return "input_schema" in definition

    def implied_model(self, body: Json) -> str:
        return "claude-sonnet-4" if "anthropic_version" in body else ""

    def items(self, body: Json) -> list[Json]:
        items, system = super().items(body), body.get("system")
        return [SystemField(role="system", content=system), *items] if system else items

    def with_items(self, body: Json, items: list[Json]) -> Json:
        end = next((n for n, item in enumerate(items) if not _is_plain_system(item)), len(items))
        system, items = leading_system(items[:end], "content")[0], items[end:]
        if system or body.get("system"):
            body = self.set(body, "system", system or None)
        return super().with_items(body, items)

    read_item = staticmethod(messages.read)
    read_plain = staticmethod(messages.read_plain)

    def write_items(
        self, history: Sequence[Message], originals: Originals, target: Target, /
    ) -> list[Json]:
        return messages.write(history, originals, self)

    def is_run_by_caller(self, tool: Json) -> bool:
        return str(tool.get("type")).startswith(_CALLERS_TOOLS)

    def continues(self, body: Json, request: Request) -> bool:
        return bool(self.get(body, "thread.previous_message_id"))

    def mark_blocks(self, message: Message, marker: Json) -> tuple[Block, ...] | None:
        for place, block in reversed(list(enumerate(message.blocks))):
            is_blank = type(block) is Text and not block.text.strip()
            if not (is_blank or isinstance(block, Thinking | Opaque)):
                return with_marked_block(message.blocks, place, marker, self)
        return None

    def new_body(self, target: Target) -> Json:
        limit = present(max_tokens=target.profile.default_max_tokens)
        return {"model": target.model, "stream": True, **limit}

    def read_value(self, body: Json, name: str) -> Any:
        if name == "parallel_tool_calls":
            return not serial if type(serial := self.get(body, _SERIAL)) is bool else None
        return super().read_value(body, name)

    def write_value(self, body: Json, name: str, value: Any, profile: Profile) -> Json | None:
        if name == "parallel_tool_calls":
            if value is None or self.get(body, "tool_choice.type") == "none":
                return self.set(body, _SERIAL, None)
            choice = self.get_object(body, "tool_choice") or {"type": "auto"}
            return self.set({**body, "tool_choice": choice}, _SERIAL, not value)
        if name == "max_tokens":  # It is required, and thinking is spent from it.
            return self._with_budget_inside({**body, name: value or profile.default_max_tokens})
        return super().write_value(body, name, value, profile)

    def write_tools(self, body: Json, tools: Sequence[Tool], native: Sequence[Json]) -> Json:
        functions = [self.unchanged_tool(tool) or self._write_tool(tool) for tool in tools]
        return self.set(
            body, "tools", with_native_tools(body.get("tools"), functions, native) or None
        )

    def _write_tool(self, tool: Tool) -> Json:
        fields = present(name=tool.name, description=tool.description, strict=tool.strict)
        fields["input_schema"] = tool.parameters or NO_PARAMETERS
        return fields | without(self.own(tool.wire), *TOOL_FIELDS) if tool.wire else fields

    def read_tool_choice(self, body: Json) -> ToolChoice | None:
        given = self.get_object(body, "tool_choice")
        if (kind := given.get("type")) not in ("auto", "none", "any", "tool"):
            return None
        names = (str(given["name"]),) if given.get("name") else ()
        return ToolChoice(kind if kind in ("auto", "none") else "required", names)

    def write_tool_choice(self, body: Json, choice: ToolChoice | None) -> Json:
        rest = without(self.get_object(body, "tool_choice"), "type", "name")
        if choice is None:
            return self.set(body, "tool_choice", {"type": "auto", **rest} if rest else None)
        kind = "tool" if choice.forced_name else choice.mode.replace("required", "any")
        rest = {} if kind == "none" else rest
        return {**body, "tool_choice": present(type=kind, name=choice.forced_name) | rest}

    def read_thinking(self, body: Json) -> tuple[ThinkingLevel | None, int | None]:
        kind, effort = self.get(body, "thinking.type"), self.get(body, "output_config.effort")
        if kind in ("disabled", "between_tools"):
            return "off", None
        if type(budget := self.get(body, "thinking.budget_tokens")) is int:
            return level_for_budget(budget), budget
        if kind != "adaptive":
            return None, None
        return (effort if effort in THINKING_LEVELS else "high"), None

    def write_thinking(
        self, body: Json, level: ThinkingLevel | None, budget: int | None, profile: Profile
    ) -> Json:
        given = self.get_object(body, "thinking")
        is_adaptive = given.get("type") == "adaptive" or (
            profile.thinking_style == "adaptive" and given.get("type") != "enabled"
        )
        if given.get("type") == "adaptive":
            body = self.set(body, "output_config.effort", None)
        if level == "off" or not (level or budget):
            return self.set(
                body, "thinking", level and (present(type=profile.thinking_off) or None)
            )
        rest = without(given, "type", "budget_tokens")
        if level and is_adaptive:
            display = "summarized" if profile.thinking_summary else None
            body = {**body, "thinking": present(type="adaptive", display=display) | rest}
            return self.set(body, "output_config.effort", "low" if level == "minimal" else level)
        if budget is None and level:
            if profile.thinking_style == "none":
                return body
            budget = min(THINKING_BUDGETS[level], profile.max_thinking_budget)
        thinking = {"type": "enabled", "budget_tokens": budget, **rest}
        return self._with_budget_inside({**body, "thinking": thinking})

    def _with_budget_inside(self, body: Json) -> Json:
        """Lower a thinking budget that the token limit has no room for, where a valid one fits."""
        limit, budget = body.get("max_tokens"), self.get(body, "thinking.budget_tokens")
        if type(limit) is int and type(budget) is int and _LEAST_BUDGET < limit <= budget:
            return self.set(body, "thinking.budget_tokens", max(limit * 3 // 4, _LEAST_BUDGET))
        return body

    def read_output(self, body: Json) -> OutputFormat | None:
        schema = self.get(body, f"{_format_path(body)}.schema")
        return OutputFormat(schema) if isinstance(schema, dict) else None

    def write_output(self, body: Json, output: OutputFormat | None) -> Json:
        form = None
        if output and output.schema is not None:
            form = {"type": "json_schema", "schema": output.schema}
        return self.set(body, _format_path(body), form)


def _is_plain_system(item: Json) -> bool:
    return item.get("role") == "system" and not messages.has_settings(item)


def _content(item: Any) -> list[Any]:
    return content if type(content := lookup(item, "content")) is list else []


def _format_path(body: Json) -> str:
    return "output_format" if body.get("output_format") else "output_config.format"


CODEC = AnthropicCodec()
