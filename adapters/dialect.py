"""What the four request formats share: turning messages into a body, and a body into messages."""

import base64
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, ClassVar

from tailrace.pipeline.arguments import parse_arguments
from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import (
    Block,
    Json,
    Media,
    Message,
    Opaque,
    Text,
    ToolCall,
    ToolResult,
    Wire,
    type_name,
)
from tailrace.pipeline.profile import Target
from tailrace.pipeline.request import Request, Tool
from tailrace.pipeline.turn import Turn

#: A message, and the wire items that it was read from.
Parsed = tuple[Message, list[Json]]
#: The calls of the turn being answered, by id.
Calls = dict[str, ToolCall | Opaque]
NO_PARAMETERS: Json = {"type": "object", "properties": {}}


class Unsendable(Exception):
    """The protocol has no form for a block."""

    def __init__(self, block: Block) -> None:
        self.block = block


class Dialect(ABC):
    """One protocol's request format. It holds no state.

    An item is one entry of the history as the protocol lists it. Where the system prompt has a
    field of its own, it counts as the first item.
    """

    protocol: ClassVar[str]
    history_key: ClassVar[str]
    #: Parameters that a request can do without: the name an error would use, and its path.
    optional: ClassVar[dict[str, tuple[str, ...]]] = {}
    #: Body fields, beside the items, that are part of the conversation.
    context_keys: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def parse_item(self, item: Json) -> Message: ...

    @abstractmethod
    def parse_parameters(self, body: Json) -> Request:
        """All that stages need to know of a body, except its messages."""

    @abstractmethod
    def write(self, message: Message, calls: Calls, target: Target) -> list[Json]: ...

    @abstractmethod
    def parameters(self, request: Request, target: Target) -> Json:
        """The body of a streamed request, without its history."""

    @abstractmethod
    def mend(self, items: list[Json], body: Json, turn: Turn, *, ours: bool) -> list[Json]:
        """Mend faults that exist only in the wire form. Return the same list if there are none.

        `ours` says that Tailrace wrote the items, so there is no original to leave alone.
        """

    def untangle(self, items: list[Json], turn: Turn) -> list[Json]:
        """Like `mend`, for faults that must go before a caller's items are parsed."""
        return items

    def items(self, body: Json) -> list[Json]:
        items = body[self.history_key]
        if type(items) is not list:
            raise TypeError("the history is not a list")
        return items

    def with_items(self, body: Json, items: list[Json]) -> Json:
        return {**body, self.history_key: items}

    def parse(self, items: list[Json]) -> list[Parsed]:
        return [(self.parse_item(item), [item]) for item in items]

    def write_all(self, turn: Turn, originals: Mapping[int, list[Json]]) -> list[Json]:
        """`originals` has, by `id`, the messages that are to go out as they came."""
        items: list[Json] = []
        calls: Calls = {}
        target, write = turn.target, self.write
        try:
            for message in _with_results_together(turn.request.messages, originals):
                if message.role == "assistant":
                    for block in message.blocks:
                        if type(block) is ToolCall:
                            calls.pop(block.id, None)  # Order is that of the latest use.
                            calls[block.id] = block
                        elif type(block) is Opaque and block.call_id:
                            calls[block.call_id] = block
                items += originals.get(id(message)) or write(message, calls, target)
        except Unsendable as error:
            raise _explain(error.block, turn) from None
        return items

    def own(self, wire: Wire | None) -> Json:
        """A block's or message's own fields, if they are this protocol's."""
        return wire.data if wire is not None and wire.protocol == self.protocol else {}

    def verbatim(self, block: Block) -> Json:
        """A block that only its own protocol can express."""
        if not (data := self.own(block.wire)):
            raise Unsendable(block)
        return data


def _with_results_together(
    messages: Sequence[Message], originals: Mapping[int, list[Json]]
) -> Iterator[Message]:
    for joinable, run in groupby(messages, lambda m: m.role == "tool" and id(m) not in originals):
        if not joinable:
            yield from run
        elif len(results := list(run)) == 1:
            yield results[0]
        else:
            yield Message("tool", tuple(block for message in results for block in message.blocks))


def _walk(blocks: Iterable[Block], path: str) -> Iterator[tuple[str, Block]]:
    for position, block in enumerate(blocks):
        yield f"{path}.blocks[{position}]", block
        if type(block) is ToolResult:
            yield from _walk(block.blocks, f"{path}.blocks[{position}]")


def _explain(culprit: Block, turn: Turn) -> InvalidRequest:
    kind, where, role = type_name(culprit), "a message", "user"
    others = {"text"}
    for position, message in enumerate(turn.given):
        for path, block in _walk(message.blocks, f"messages[{position}]"):
            others.add(type_name(block))
            if block is culprit:
                where, role = path, message.role
    keep = sorted(others - {kind, "tool_result", "tool_call", "reasoning"})
    roles = "" if role in ("user", "tool") else f", roles={[role]}"
    detail = f" ({culprit.media_type})" if isinstance(culprit, Media) and culprit.media_type else ""
    return InvalidRequest(
        f"{where} is a block of type {kind!r}{detail}, which the {turn.target.protocol} protocol"
        f" cannot send there. To drop such blocks, pass"
        f" stages=[Sanitizer(keep_types={keep}{roles})]"
    )


def edited(items: list[Json], edit: Callable[[Json], Json]) -> list[Json]:
    """`edit` applied to each item. The same list if it returned each of them as it was."""
    result = list(map(edit, items))
    return items if all(new is old for new, old in zip(result, items, strict=True)) else result


def without(data: Json, *keys: str) -> Json:
    return {key: value for key, value in data.items() if key not in keys}


def present(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value not in (None, "", (), [], {})}


def merged(base: Json, extra: Json) -> Json:
    """Objects merge in depth, and None removes a field."""
    result = dict(base)
    for key, value in extra.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict) and isinstance(result.get(key), dict):
            result[key] = merged(result[key], value)
        else:
            result[key] = value
    return result


def stored_call(call_id: str, name: str, given: Any, wire: Wire, signature: str = "") -> ToolCall:
    """A call from a protocol whose arguments should be an object."""
    if type(given) is dict:
        return ToolCall(call_id, name, given, "", True, signature, wire)
    raw = given if type(given) is str else dumps(given).decode()
    return ToolCall(call_id, name, {}, raw, False, signature, wire)


def spelled_call(call_id: str, name: str, raw: str, wire: Wire, signature: str = "") -> ToolCall:
    """A call from a protocol whose arguments should be JSON text."""
    arguments = parse_arguments(raw) if raw else {}
    return ToolCall(call_id, name, arguments or {}, raw, arguments is not None, signature, wire)


def arguments_text(call: ToolCall) -> str:
    """The model's own spelling while it still holds, since prompt caches depend on it."""
    if not call.complete or (call.raw and parse_arguments(call.raw) == call.arguments):
        return call.raw
    return dumps(call.arguments).decode()


def data_url(media: Media) -> str:
    return f"data:{media.media_type};base64,{media.data}" if media.data else media.url


def from_url(url: str) -> tuple[str, str, str]:
    """The `data`, `media_type` and `url` of a block."""
    match = re.match(r"data:([^,]*);base64,", url)
    return (url[match.end() :], match[1], "") if match else ("", "", url)


def as_plain_text(media: Media) -> str | None:
    """A text file's content, for protocols whose file parts take only documents."""
    if not media.data or not re.match("text/|application/(json|xml|yaml)", media.media_type):
        return None
    try:
        return base64.b64decode(media.data).decode("utf-8-sig")
    except ValueError:
        return None


def plain_text(blocks: Sequence[Block], separator: str | None) -> str | None:
    """The blocks as one string, if they are only bare text. With no separator, only one may be."""
    if len(blocks) == 1:
        block = blocks[0]
        return block.text if type(block) is Text and block.wire is None else None
    texts = [block.text for block in blocks if type(block) is Text and block.wire is None]
    if len(texts) < len(blocks) or (texts and separator is None):
        return None
    return (separator or "").join(texts)


def as_tool(definition: Json) -> Tool | None:
    """A function tool in any protocol's spelling, or None for a tool of another kind."""
    function = definition.get("function") or definition
    schemas = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")
    schema = next((function[key] for key in schemas if type(function.get(key)) is dict), None)
    kind = definition.get("type")
    is_function = kind in (None, "function") or "input_schema" in function
    if not is_function or type(function.get("name")) is not str:
        return None
    return Tool(function["name"], function.get("description") or "", schema, function.get("strict"))


def split_tools(definitions: Iterable[Json]) -> tuple[tuple[Tool, ...], tuple[Json, ...]]:
    """The function tools, and the rest."""
    pairs = [(as_tool(definition), definition) for definition in definitions]
    return tuple(t for t, _ in pairs if t), tuple(native for t, native in pairs if not t)


def hoist_system(items: list[Json], content_key: str) -> tuple[Any, list[Json]]:
    """The content of the leading system items, and the items after them."""
    lead = next((n for n, item in enumerate(items) if item.get("role") != "system"), len(items))
    contents = [item[content_key] for item in items[:lead]]
    if len(contents) < 2:
        return (contents[0] if contents else None), items[lead:]
    lists = ([{"type": "text", "text": c}] if type(c) is str else c for c in contents)
    return [part for parts in lists for part in parts], items[lead:]
