"""The forms in which callers give messages and tools."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from tailrace.adapters.decoder import SHAPE_ERRORS
from tailrace.adapters.dialect import as_tool
from tailrace.adapters.protocols import dialect_for
from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.messages import Json, Message, Text
from tailrace.pipeline.request import THINKING_LEVELS, Request, ThinkingLevel, Tool, ToolChoice

Messages = str | Message | Iterable[Message | Mapping[str, Any] | str]
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "image", "document", "redacted_thinking")
_RESPONSES_PARTS = ("input_text", "input_image", "input_file", "output_text")


class Parameters(TypedDict, total=False):
    """`tool_choice` is auto, none, required or a tool's name. `extra` is merged into the body."""

    system: str | None
    tools: Iterable[Tool | Mapping[str, Any]] | None
    tool_choice: str | ToolChoice | None
    thinking: ThinkingLevel | None
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    stop: str | Iterable[str] | None
    extra: Json | None


def build_request(messages: Messages, parameters: Parameters) -> Request:
    if unknown := parameters.keys() - Parameters.__annotations__.keys():
        raise TypeError(
            f"unexpected keyword argument {min(unknown)!r}; a body field goes in extra="
        )
    thinking, stop, extra = (
        parameters.get("thinking"),
        parameters.get("stop"),
        parameters.get("extra"),
    )
    if thinking is not None and thinking not in THINKING_LEVELS:
        raise InvalidRequest(
            f"thinking must be one of {', '.join(THINKING_LEVELS)}, not {thinking!r}"
        )
    history = read_messages(messages)
    if not history:
        raise InvalidRequest("there are no messages to send")
    if system := parameters.get("system"):
        history.insert(0, Message("system", (Text(system),)))
    tools, native_tools = _read_tools(parameters.get("tools") or ())
    return Request(
        messages=tuple(history),
        tools=tools,
        native_tools=native_tools,
        tool_choice=_read_choice(parameters.get("tool_choice"), tools),
        thinking=thinking,
        max_tokens=parameters.get("max_tokens"),
        temperature=parameters.get("temperature"),
        top_p=parameters.get("top_p"),
        stop=(stop,) if isinstance(stop, str) else tuple(stop or ()),
        extra=extra,
        continues=bool(extra and (extra.get("previous_response_id") or extra.get("conversation"))),
    )


def read_messages(messages: Messages) -> list[Message]:
    given = [messages] if isinstance(messages, str | Message | Mapping) else messages
    return [m if type(m) is Message else _read_message(m, n) for n, m in enumerate(given)]


def _read_message(given: Any, position: int) -> Message:
    if isinstance(given, str):
        return Message("user", (Text(given),))
    try:
        item = dict(given)
        return dialect_for(_protocol_of(item)).parse_item(item)
    except SHAPE_ERRORS as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else type(given).__name__
        raise InvalidRequest(f"messages[{position}] is not a message: {cause}") from None


def _protocol_of(item: Json) -> str:
    """A dict may be a message in any of the four protocols' spelling."""
    if "parts" in item:
        return "gemini"
    content = item.get("content")
    parts = (
        [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    )
    if any(part.get("type") in _ANTHROPIC_BLOCKS or "signature" in part for part in parts):
        return "anthropic"
    is_item = "type" in item and "role" not in item
    return (
        "responses"
        if is_item or any(part.get("type") in _RESPONSES_PARTS for part in parts)
        else "chat"
    )


def _read_tools(given: Iterable[Any]) -> tuple[tuple[Tool, ...], tuple[Json, ...]]:
    tools, native = [], []
    for position, definition in enumerate(given):
        if not isinstance(definition, Tool | Mapping):
            raise InvalidRequest(
                f"tools[{position}] must be a Tool or a dict, not {type(definition).__name__}"
            )
        tool = definition if isinstance(definition, Tool) else as_tool(dict(definition))
        if tool is not None:
            tools.append(tool)
        elif isinstance(definition, Mapping):
            native.append(dict(definition))
    return tuple(tools), tuple(native)


def _read_choice(given: str | ToolChoice | None, tools: tuple[Tool, ...]) -> ToolChoice | None:
    match given:
        case "auto" | "none" | "required":
            return ToolChoice(given)
        case str():
            given = ToolChoice("required", (given,))
    if given is not None and not isinstance(given, ToolChoice):
        raise InvalidRequest(
            "tool_choice must be auto, none, required, a tool's name or a ToolChoice"
        )
    if given and (missing := set(given.names) - {tool.name for tool in tools}):
        raise InvalidRequest(f"tool_choice names {min(missing)!r}, which is not one of the tools")
    return given
