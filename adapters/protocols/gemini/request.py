"""The Gemini request, apart from its contents."""

from collections.abc import Sequence
from typing import Any, ClassVar

from msgspec.structs import replace

from tailrace.adapters.protocols.codec import (
    TOOL_FIELDS,
    Originals,
    RequestCodec,
    leading_system,
    level_for_budget,
    read_tool,
)
from tailrace.adapters.protocols.fields import get_object, present, without
from tailrace.adapters.protocols.gemini import messages
from tailrace.adapters.protocols.gemini.parts import field, spelling
from tailrace.adapters.protocols.gemini.schemas import (
    as_json_schema,
    fits_openapi,
    with_standard_keywords,
)
from tailrace.adapters.protocols.parts import SystemField
from tailrace.pipeline.messages import Json, Message
from tailrace.pipeline.profile import Profile, Target
from tailrace.pipeline.request import (
    THINKING_BUDGETS,
    THINKING_LEVELS,
    OutputFormat,
    ThinkingLevel,
    Tool,
    ToolChoice,
)

_SETTINGS = {
    "max_tokens": "maxOutputTokens",
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "seed": "seed",
    "presence_penalty": "presencePenalty",
    "frequency_penalty": "frequencyPenalty",
    "stop": "stopSequences",
    "choices": "candidateCount",
}
_CALLING = "toolConfig.functionCallingConfig"
_THINKING = "generationConfig.thinkingConfig"
_MIME_TYPE = "generationConfig.responseMimeType"
_SCHEMA = "generationConfig.responseJsonSchema"
_OPENAPI_SCHEMA = "generationConfig.responseSchema"
_DECLARATIONS = "functionDeclarations"


class GeminiCodec(RequestCodec):
    protocol = "gemini"
    history_key = "contents"
    system_key = "systemInstruction"
    paths: ClassVar[dict[str, tuple[str, ...]]] = {
        name: (f"generationConfig.{key}",) for name, key in _SETTINGS.items()
    }
    context_keys = ("cachedContent", "cached_content")
    server_call = r"executableCode|toolCall"
    tool_lists = (f"tools[].{_DECLARATIONS}",)
    tool_names = (
        *(f"tools[].{_DECLARATIONS}[].name", f"{_CALLING}.allowedFunctionNames"),
        *("contents[].parts[].functionCall.name", "contents[].parts[].functionResponse.name"),
    )

    def spelling(self, holder: Json, key: str) -> str:
        return spelling(holder, key)

    def recognises_item(self, item: Json) -> bool:
        return "parts" in item

    def claims_item(self, item: Json) -> bool:
        return "parts" in item and "content" not in item

    def recognises_tool(self, definition: Json) -> bool:
        return field(definition, "parametersJsonSchema") is not None

    def implied_model(self, body: Json) -> str:
        return "gemini-3" if self.get(body, f"{_THINKING}.thinkingLevel") else ""

    def items(self, body: Json) -> list[Json]:
        given = body.get("contents")
        items = [given] if type(given) is dict else super().items(body)
        system = get_object(body, spelling(body, self.system_key))
        return [SystemField(role="system", parts=system.get("parts")), *items] if system else items

    def with_items(self, body: Json, items: list[Json]) -> Json:
        parts, items = leading_system(items, "parts")
        if (given := self.get_object(body, self.system_key)) or parts:
            body = self.set(body, self.system_key, {**given, "parts": parts} if parts else None)
        return super().with_items(body, items)

    read_item = staticmethod(messages.read)

    def write_items(
        self, history: Sequence[Message], originals: Originals, target: Target, /
    ) -> list[Json]:
        return messages.write(history, originals, self)

    def is_run_by_caller(self, tool: Json) -> bool:
        callers = (spelling(tool, _DECLARATIONS), spelling(tool, "computerUse"))
        return all(key in callers or value is None for key, value in tool.items())

    def new_body(self, target: Target) -> Json:
        return {}

    def read_tools(self, body: Json) -> tuple[list[Tool], list[Json]]:
        tools: list[Tool] = []
        native: list[Json] = []
        given = body.get("tools")
        for group in [given] if type(given) is dict else given if type(given) is list else ():
            declared = self.get(group, _DECLARATIONS)
            functions = list(map(self._read_tool, declared)) if type(declared) is list else []
            if not functions or None in functions:
                native.append(group)
                continue
            tools += filter(None, functions)
            if rest := without(group, spelling(group, _DECLARATIONS)):
                native.append(rest)
        return tools, native

    def _read_tool(self, declaration: Any) -> Tool | None:
        tool = read_tool(declaration, self.protocol)
        if tool is None or tool.parameters is not declaration.get("parameters"):
            return tool
        return replace(tool, parameters=as_json_schema(tool.parameters))

    def write_tools(self, body: Json, tools: Sequence[Tool], native: Sequence[Json]) -> Json:
        functions = [{_DECLARATIONS: list(map(self._write_tool, tools))}] if tools else []
        return self.set(body, "tools", [*functions, *native] or None)

    def _write_tool(self, tool: Tool) -> Json:
        own = self.own(tool.wire)
        if own and (given := self._read_tool(own)) and given.parameters == tool.parameters:
            return without(own, "description") | present(
                name=tool.name, description=tool.description
            )
        fields = present(name=tool.name, description=tool.description)
        return without(own, *TOOL_FIELDS) | fields | present(parametersJsonSchema=tool.parameters)

    def with_json_schema(self, function: Json) -> Json:
        schema = function.get("parameters")
        if not isinstance(schema, dict) or fits_openapi(schema):
            return function
        moved = {"parametersJsonSchema": with_standard_keywords(schema)}
        return without(function, "parameters") | moved

    def read_tool_choice(self, body: Json) -> ToolChoice | None:
        if not (calling := self.get_object(body, _CALLING)):
            return None
        mode, allowed = str(calling.get("mode")).upper(), field(calling, "allowedFunctionNames")
        names = tuple(map(str, allowed)) if type(allowed) is list else ()
        return ToolChoice(
            "none" if mode == "NONE" else "required" if mode == "ANY" else "auto", names
        )

    def write_tool_choice(self, body: Json, choice: ToolChoice | None) -> Json:
        if choice is None or not self.read_tools(body)[0]:
            return self.set(body, _CALLING, None)
        mode = "ANY" if choice.mode == "required" else choice.mode.upper()
        names = [choice.forced_name] if choice.forced_name else None
        body = self.set(body, f"{_CALLING}.mode", mode)
        return self.set(body, f"{_CALLING}.allowedFunctionNames", names)

    def read_thinking(self, body: Json) -> tuple[ThinkingLevel | None, int | None]:
        config = self.get_object(body, _THINKING)
        budget, named = field(config, "thinkingBudget"), str(field(config, "thinkingLevel")).lower()
        if type(budget) is int and budget >= 0:  # Below 0, the model chooses.
            return (level_for_budget(budget), budget) if budget else ("off", None)
        return next((level for level in THINKING_LEVELS if level == named), None), None

    def write_thinking(
        self, body: Json, level: ThinkingLevel | None, budget: int | None, profile: Profile
    ) -> Json:
        given = self.get_object(body, _THINKING)
        if profile.thinking_style == "none" and not given:
            return body
        takes_budget = profile.thinking_style == "budget" or field(given, "thinkingBudget")
        if level == "off":
            budget = 0
            body = self.set(body, f"{_THINKING}.includeThoughts", None)
        elif level and not budget and takes_budget:
            budget = min(THINKING_BUDGETS[level], profile.max_thinking_budget)
        if not given and level not in (None, "off"):
            body = self.set(body, f"{_THINKING}.includeThoughts", True)
        named = level.upper() if level and budget is None else None
        body = self.set(body, f"{_THINKING}.thinkingBudget", budget)
        return self.set(body, f"{_THINKING}.thinkingLevel", named)

    def read_output(self, body: Json) -> OutputFormat | None:
        if self.get(body, _MIME_TYPE) != "application/json":
            return None
        schema = self.get_object(body, _SCHEMA) or as_json_schema(self.get(body, _OPENAPI_SCHEMA))
        return OutputFormat(schema)

    def write_output(self, body: Json, output: OutputFormat | None) -> Json:
        body = self.set(body, _MIME_TYPE, output and "application/json")
        return self.set(self.set(body, _OPENAPI_SCHEMA, None), _SCHEMA, output and output.schema)


CODEC = GeminiCodec()
