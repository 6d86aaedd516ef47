"""The forms in which callers give messages and tools."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from msgspec.structs import replace

from tailrace.adapters.protocols.codec import TOOL_FIELDS, RequestCodec, read_tool
from tailrace.adapters.protocols.fields import ShapeError, without
from tailrace.adapters.protocols.parts import with_json_fields
from tailrace.adapters.protocols.registry import codec_for_item, recognise
from tailrace.adapters.protocols.sdk_values import dump, holds_only_json
from tailrace.adapters.protocols.unsendable import UNNUMBERED
from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.messages import Json, Message, Text, Wire
from tailrace.pipeline.request import THINKING_LEVELS, Request, ThinkingLevel, Tool, ToolChoice
from tailrace.pipeline.turn import CacheMode

Messages = str | Message | Iterable[Message | Mapping[str, Any] | str]
_SPEAKERS = ("user", "assistant", "system")
# A framework's messages and a lone part have a type and no role, as Responses' items do.
_NOT_ITEMS = (*_SPEAKERS, "human", "ai", "AIMessageChunk", "tool", "function", "text")


class Parameters(TypedDict, total=False):
    """A call's parameters. `tool_choice` may be a tool's name; `extra` is merged into the body."""

    system: str | Message | None
    tools: Iterable[Tool | Mapping[str, Any]] | None
    tool_choice: str | ToolChoice | Mapping[str, Any] | None
    thinking: ThinkingLevel | None
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    stop: str | Iterable[str] | None
    extra: Json | None
    headers: Mapping[str, str] | None
    cache: CacheMode | None


def build_request(messages: Messages, parameters: Parameters, codec: RequestCodec) -> Request:
    """Read the arguments of a call to a model that speaks the codec's protocol."""
    if unknown := parameters.keys() - Parameters.__annotations__.keys():
        raise TypeError(
            f"unexpected keyword argument {min(unknown)!r}; a body field goes in extra="
        )
    thinking, stop = parameters.get("thinking"), parameters.get("stop")
    extra = parameters.get("extra")
    if thinking is not None and thinking not in THINKING_LEVELS:
        raise InvalidRequest(
            f"thinking must be one of {', '.join(THINKING_LEVELS)}, not {thinking!r}"
        )
    history = read_messages(messages, codec)
    if not history:
        raise InvalidRequest("there are no messages to send")
    if extra is not None and not isinstance(extra, dict):
        raise InvalidRequest(f"extra must be a dict, not {type(extra).__name__}")
    if system := parameters.get("system"):
        prompt = Message.system(system) if isinstance(system, str) else system
        if not isinstance(prompt, Message) or prompt.role != "system":
            raise InvalidRequest("system must be a string, or a Message.system(...) for parts")
        history.insert(0, replace(prompt, id=UNNUMBERED))
    if extra and extra.get(key := codec.spelling(extra, codec.system_key)):
        history.insert(0, _read_system_field(codec, key, extra))
        extra = without(extra, key)
    tools, native_tools = _read_tools(parameters.get("tools") or ())
    # Call recovery must know the choice, however it was given.
    in_extra = codec.read_tools(extra or {})
    declared = in_extra if any(in_extra) else (tools, native_tools)
    choice = _read_choice(parameters.get("tool_choice") or _choice_in(extra, codec), declared[0])
    if choice and choice.mode == "required" and not any(declared):
        raise InvalidRequest("tool_choice requires a call, but there are no tools")
    return Request(
        messages=tuple(history),
        tools=tools,
        native_tools=native_tools,
        tool_choice=choice,
        thinking=thinking,
        max_tokens=parameters.get("max_tokens"),
        temperature=parameters.get("temperature"),
        top_p=parameters.get("top_p"),
        stop=tuple(filter(None, [stop] if isinstance(stop, str) else stop or ())),
        extra=extra,
        continues=bool(extra and any(map(extra.get, codec.context_keys))),
    )


def read_messages(messages: Messages, codec: RequestCodec | None = None) -> list[Message]:
    """Read a history. `codec` is that of the only protocol in which it will be written."""
    given = [messages] if isinstance(messages, str | Message | Mapping) else messages
    if not isinstance(given, Iterable):
        raise InvalidRequest(f"messages must be a string or a list, not {type(given).__name__}")
    history: list[Any] = list(given)
    if set(map(type, history)) == {Message}:
        return history
    read_plain = codec.read_plain if codec else None
    unread: list[int] = []
    for position, m in enumerate(history):
        if type(m) is not Message:
            if read_plain and type(m) is dict and (plain := read_plain(m)):
                history[position] = plain
            else:
                unread.append(position)
    is_json = holds_only_json([m for n in unread if type(m := history[n]) is dict])
    for position in unread:
        history[position] = _read_message(history[position], position, codec, is_json)
    return history


def _read_message(given: Any, position: int, codec: RequestCodec | None, is_json: bool) -> Message:
    """Read a string, an official SDK's message, or a dict in any protocol's form."""
    if isinstance(given, str):
        return Message("user", (Text(given),))
    try:
        item = given.copy() if is_json and type(given) is dict else _as_dict(given)
        if len(item) == 2 and type(text := item.get("content")) is str and text:
            if (role := item.get("role")) in _SPEAKERS:  # It has no protocol's own form to keep.
                return Message(role, (Text(text),))
        if "role" not in item and item.get("type") in _NOT_ITEMS:
            raise ShapeError("it has no 'role'")
        return codec_for_item(item, codec).read_item(item)
    except (ShapeError, TypeError, ValueError, RecursionError) as error:  # It may not be JSON.
        raise InvalidRequest(f"messages[{position}] is not a message: {error}") from error


def _as_dict(given: Any) -> Json:
    if hasattr(given, "model_dump"):
        given = dump(given, exclude_none=True)
    elif isinstance(given, Mapping) and not holds_only_json([item := dict(given)]):
        given = with_json_fields(item)
    if not isinstance(given, Mapping):
        raise ShapeError(f"it is a {type(given).__name__}")
    return dict(given)


def _read_system_field(codec: RequestCodec, key: str, extra: Json) -> Message:
    """Make a message of a system prompt in `extra`, so that request stages see it as one."""
    try:
        (item,) = codec.items({codec.history_key: [], key: extra[key]})
        return replace(codec.read_item(item), id=UNNUMBERED)
    except ShapeError as error:
        raise InvalidRequest(f"extra[{key!r}] is not a system prompt: {error}") from error


def _read_tools(given: Iterable[Any]) -> tuple[tuple[Tool, ...], tuple[Json, ...]]:
    tools, native = [], []
    for position, definition in enumerate([given] if isinstance(given, Tool | Mapping) else given):
        if isinstance(definition, Tool):
            tools.append(definition)
        elif not isinstance(definition, Mapping):
            raise InvalidRequest(
                f"tools[{position}] must be a Tool or a dict, not {type(definition).__name__}"
            )
        elif tool := _read_function(dict(definition)):
            tools.append(tool)
        else:
            native.append(dict(definition))
    return tuple(tools), tuple(native)


def _read_function(definition: Json) -> Tool | None:
    """Read a function in any protocol's form. Its `wire` has only what has no typed field."""
    plain = definition
    if (tool := read_tool(plain, "")) is None:
        owner = recognise(lambda protocol: protocol.codec.recognises_tool(definition))
        if owner is None or not (tool := read_tool(plain := owner.codec.plain_tool(plain), "")):
            return None
    rest = without(plain, "type", "function", *TOOL_FIELDS)
    if isinstance(function := definition.get("function"), dict):
        function = without(function, *TOOL_FIELDS)
    if not (rest or function):
        return replace(tool, wire=None)
    protocol = recognise(lambda protocol: protocol.codec.recognises_tool(definition))
    rest |= {"function": function} if isinstance(function, dict) else {}
    return replace(tool, wire=Wire(protocol.name if protocol else "", rest))


def _choice_in(body: Json | None, codec: RequestCodec) -> ToolChoice | None:
    """Read a choice that is in a protocol's own form. One that names no function is not ours."""
    choice = codec.read_tool_choice(body) if body else None
    return choice if choice and all(choice.names) else None


def _read_choice(given: object, tools: Iterable[Tool]) -> ToolChoice | None:
    match given:
        case Mapping():
            body = {"tool_choice": dict(given)}
            if protocol := recognise(lambda protocol: _choice_in(body, protocol.codec)):
                given = _choice_in(body, protocol.codec)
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
