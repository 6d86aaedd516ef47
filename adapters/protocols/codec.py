"""What all request codecs share. A codec turns a body into a `Request`, and back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from msgspec.structs import replace

from tailrace.adapters.protocols.fields import as_object, lookup, without, wrong_type
from tailrace.adapters.protocols.parts import UNREADABLE
from tailrace.adapters.protocols.unsendable import Unsendable
from tailrace.pipeline.errors import InvalidRequest
from tailrace.pipeline.messages import Block, Json, Message, Wire
from tailrace.pipeline.profile import Profile, Target
from tailrace.pipeline.request import (
    THINKING_BUDGETS,
    OutputFormat,
    Request,
    ThinkingLevel,
    Tool,
    ToolChoice,
)
from tailrace.pipeline.turn import Turn

#: By a message's `id`, the wire items that it was read from.
Originals = Mapping[int, Sequence[Json]]
NO_PARAMETERS: Json = {"type": "object", "properties": {}}
ROLES = frozenset(("system", "developer", "user", "assistant", "tool", "function"))
_ROLE_ALIASES = {"human": "user", "ai": "assistant", "bot": "assistant", "model": "assistant"}
SCHEMA_KEYS = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")
#: The fields of a tool's definition that have typed homes.
TOOL_FIELDS = ("name", "description", "strict", *SCHEMA_KEYS)


class RequestCodec(ABC):
    """One protocol's request format. It holds no state, and never mutates what it is given.

    An item is one entry of the history as the protocol lists it. Where the system prompt has a
    field of its own, it counts as the first item. Readers raise `ShapeError`.
    """

    protocol: ClassVar[str]
    history_key: ClassVar[str]
    system_key: ClassVar[str] = ""
    #: For each simple field of `Request` that the protocol has, its dotted paths, the usual first.
    paths: ClassVar[dict[str, tuple[str, ...]]]
    #: The paths of the lists that declare functions, and of every field that names one.
    tool_lists: ClassVar[tuple[str, ...]] = ("tools",)
    tool_names: ClassVar[tuple[str, ...]] = ()
    #: Body fields that name a part of the conversation which the server holds.
    context_keys: ClassVar[tuple[str, ...]] = ()
    #: Body fields with which the server keeps state, or acts on its own, while it answers.
    effect_keys: ClassVar[tuple[str, ...]] = ()
    #: A pattern for the kinds of block in which a reply reports a tool that the server ran.
    server_call: ClassVar[str] = r"(?!)"
    #: Fields of a part or a tool that mean the same here when another protocol's form has them.
    portable_fields: ClassVar[tuple[str, ...]] = ()

    # Recognising

    def recognises_item(self, item: Json) -> bool:
        """Say whether a message has something that only this protocol's messages have."""
        return False

    def claims_item(self, item: Json) -> bool:
        """Say whether a message for a model of this protocol is its own, whoever else has its form.

        If not, the first protocol that recognises it reads it.
        """
        return False

    def adopts_item(self, item: Json) -> bool:
        """Say whether a message for a model of this protocol is its own, if none recognises it.

        Providers add kinds of part, and one that is read as another protocol's is not sent.
        """
        return False

    def recognises_body(self, body: Json) -> bool:
        """Say whether a body, whose URL is not known, can only be in this protocol."""
        return self.history_key in body

    def recognises_tool(self, definition: Json) -> bool:
        """Say whether a function's definition is in this protocol's form."""
        return False

    def implied_model(self, body: Json) -> str:
        """Name the family of a body that gives it away, where the model is in the URL."""
        return ""

    # Messages

    @abstractmethod
    def read_item(self, item: Json) -> Message:
        """Read one item. A part of it that cannot be read becomes an `Opaque` block."""

    def read_plain(self, item: Json) -> Message | None:
        """Read an item that has nothing but its typed fields, in their proper form. Else None.

        Most of a history is such, and with no `wire` to keep it costs every later step less.
        Where it matters that the caller wrote a thing, or wrote it as a part, it has an empty one.
        """
        return None

    @abstractmethod
    def write_items(
        self, messages: Sequence[Message], originals: Originals, target: Target, /
    ) -> list[Json]:
        """Write the history. Messages in `originals` go out as they came. Raises `Unsendable`."""

    def items(self, body: Json) -> list[Json]:
        """Return a body's history, with its system prompt."""
        items = body.get(self.history_key)
        if type(items) is not list:
            raise wrong_type(self.history_key, "a list", items)
        return items

    def with_items(self, body: Json, items: list[Json]) -> Json:
        """Return a body with this history in place of any that it has."""
        return {**body, self.history_key: items}

    def with_system_field(self, body: Json) -> Json:
        """Make `with_items` use the system prompt's own field, where the protocol has a choice."""
        return body

    def read_items(self, items: list[Json]) -> list[Message]:
        plain, read = self.read_plain, self.read_item
        return [(type(i) is dict and plain(i)) or read(as_object(i, "a message")) for i in items]

    def originals(self, messages: Sequence[Message], items: list[Json], /) -> Originals:
        """Match the messages that `read_items` returned with the items that it was given."""
        return dict(zip(map(id, messages), zip(items), strict=True))

    # Prompt-cache markers. Each is given as an object with one field.

    def mark_blocks(self, message: Message, marker: Json) -> tuple[Block, ...] | None:
        """Return a message's blocks with a marker as late as it can go. None if it takes none."""
        return None

    def mark_tool(self, definition: Json, marker: Json) -> list[Json]:
        """Return what stands in the list of tools for one that is marked."""
        return [definition | marker]

    def with_markers_fitted(self, body: Json, turn: Turn) -> Json:
        """Mend the markers of a written body, where the protocol itself has rules for them."""
        return body

    # Parameters. One that cannot be read counts as absent, and stays in the body.

    @abstractmethod
    def new_body(self, target: Target) -> Json:
        """Return the fields that every streamed request starts with."""

    # A protocol that lacks one of the next four need not override its pair of methods.

    def read_tools(self, body: Json) -> tuple[list[Tool], list[Json]]:
        """Return the function tools, and the others."""
        return self.split_tools(body.get("tools"))

    def write_tools(self, body: Json, tools: Sequence[Tool], native: Sequence[Json]) -> Json:
        raise self.lacks("tools")

    def read_tool_choice(self, body: Json) -> ToolChoice | None:
        return None

    def write_tool_choice(self, body: Json, choice: ToolChoice | None) -> Json:
        raise self.lacks("choice of tools")

    def read_thinking(self, body: Json) -> tuple[ThinkingLevel | None, int | None]:
        """Return the level and the budget."""
        return None, None

    def write_thinking(
        self, body: Json, level: ThinkingLevel | None, budget: int | None, profile: Profile
    ) -> Json:
        return body

    def read_output(self, body: Json) -> OutputFormat | None:
        return None

    def write_output(self, body: Json, output: OutputFormat | None) -> Json:
        raise self.lacks("response format")

    def lacks(self, what: str) -> InvalidRequest:
        return InvalidRequest(f"the {self.protocol} protocol has no {what}")

    def read_value(self, body: Json, name: str) -> Any:
        """Return a simple parameter, by its name in `Request`."""
        for path in self.paths.get(name, ()):
            if (value := self.get(body, path) if "." in path else body.get(path)) is not None:
                return value
        return None

    def write_value(self, body: Json, name: str, value: Any, profile: Profile) -> Json | None:
        """Set a simple parameter, in the caller's spelling. None if the protocol lacks it."""
        if not (paths := self.paths.get(name)):
            return None
        for path in [p for p in paths if self.get(body, p) is not None] or paths[:1]:
            body = self.set(body, path, value)
        return body

    def plain_tool(self, entry: Any) -> Any:
        """Take an entry of a list of tools out of any wrapping that only this protocol has."""
        return entry

    def own_tool(self, entry: Any) -> Any:
        """Undo `plain_tool`."""
        return entry

    def with_json_schema(self, function: Json) -> Json:
        """Move a function's schema to the field that takes all of JSON Schema, if it needs one."""
        return function

    def continues(self, body: Json, request: Request) -> bool:
        """Say whether the server holds earlier turns."""
        return any(map(body.get, self.context_keys))

    def has_side_effects(self, body: Json) -> bool:
        """Say whether answering a body may do more than generate. An unknown tool may."""
        if any(self.get(body, key) not in (None, False, "", []) for key in self.effect_keys):
            return True
        tools = [tool for tool in self.read_tools(body)[1] if isinstance(tool, dict)]
        return not all(map(self.is_run_by_caller, tools))

    def is_run_by_caller(self, tool: Json) -> bool:
        """Say whether the server only passes on the calls of a tool that is not a function."""
        return tool.get("type") == "custom"

    # For subclasses

    def spelling(self, holder: Json, key: str) -> str:
        """Return a key as an object spells it, in a protocol that allows several ways."""
        return key

    def get(self, body: Json, path: str) -> Any:
        """Return what is at a dotted path, or None."""
        holder: Any = body
        for key in path.split("."):
            if not isinstance(holder, dict):
                return None
            holder = holder.get(self.spelling(holder, key))
        return holder

    def get_object(self, body: Json, path: str) -> Json:
        return value if isinstance(value := self.get(body, path), dict) else {}

    def set(self, body: Json, path: str, value: Any) -> Json:
        """Return a body with a value at a dotted path. None removes it, and parents left empty."""
        key, _, rest = path.partition(".")
        key = self.spelling(body, key)
        if rest:
            inner = given if isinstance(given := body.get(key), dict) else {}
            if (value := self.set(inner, rest, value)) is inner:
                return body
            value = value or None
        if value is None:
            return without(body, key) if key in body else body
        return {**body, key: value}

    def own(self, wire: Wire | None) -> Json:
        """Return those of a block's, message's or tool's own fields that this protocol takes."""
        if wire is None:
            return {}
        if wire.protocol == self.protocol:
            return wire.data
        return {key: wire.data[key] for key in self.portable_fields if key in wire.data}

    def loses(self, wire: Wire) -> bool:
        """Say whether another protocol's definition of a tool has fields that cannot be carried."""
        carried = {"type", "function", *TOOL_FIELDS, *self.portable_fields}
        function = inner if isinstance(inner := wire.data.get("function"), dict) else {}
        return not carried.issuperset([*wire.data, *function])

    def verbatim(self, block: Block) -> Any:
        """Return a block that only its own protocol can express. Raises `Unsendable`."""
        wire = block.wire
        if wire is None or wire.protocol != self.protocol:
            raise Unsendable(block)
        return wire.data[UNREADABLE] if wire.data.keys() == {UNREADABLE} else wire.data

    def split_tools(self, definitions: Any) -> tuple[list[Tool], list[Json]]:
        """Read a list of tools into the functions and the others."""
        tools, native = [], []
        for definition in definitions if isinstance(definitions, list) else ():
            if (tool := self._read_tool(definition)) is None:
                native.append(definition)
            else:
                tools.append(tool)
        return tools, native

    def unchanged_tool(self, tool: Tool) -> Json | None:
        """Return the definition that a tool was read from, if the tool is still the same."""
        own = self.own(tool.wire)
        return own if own and self._read_tool(own) == tool else None

    def _read_tool(self, definition: Any) -> Tool | None:
        tool = read_tool(plain := self.plain_tool(definition), self.protocol)
        is_wrapped = tool is not None and plain is not definition
        return replace(tool, wire=Wire(self.protocol, definition)) if tool and is_wrapped else tool


def read_role(item: Json) -> str:
    """Read a message's role, which a store or a framework may spell its own way, as "Human"."""
    if type(role := item.get("role")) is not str:
        raise wrong_type("role", "a string", role)
    if role in ROLES:
        return role
    word = role.strip().lower()
    return word if word in ROLES else _ROLE_ALIASES.get(word, role)


def read_tool(definition: Any, protocol: str) -> Tool | None:
    """Read a function in any protocol's form. Return None for a tool of another kind."""
    if not isinstance(definition, dict):
        return None
    function = inner if isinstance(inner := definition.get("function"), dict) else definition
    is_function = definition.get("type") in (None, "function") or "input_schema" in function
    if not is_function or type(name := function.get("name")) is not str:
        return None
    for key in SCHEMA_KEYS:
        if type(schema := function.get(key)) is dict:
            break
    else:
        schema = None
    description = text if type(text := function.get("description")) is str else ""
    return Tool(name, description, schema, function.get("strict"), Wire(protocol, definition))


def with_native_tools(given: Any, functions: list[Json], native: Sequence[Json]) -> list[Json]:
    """Merge the two kinds of tool. Native ones keep their places, for the sake of prompt caches."""
    places = {id(tool): n for n, tool in enumerate(given if isinstance(given, list) else ())}
    tools = list(functions)
    for tool in native:
        tools.insert(places.get(id(tool), len(tools)), tool)
    return tools


def level_for_budget(budget: int) -> ThinkingLevel:
    """Return the lowest level whose budget is at least this one."""
    return next((level for level, most in THINKING_BUDGETS.items() if budget <= most), "max")


def leading_system(items: list[Json], content_key: str) -> tuple[Any, list[Json]]:
    """Return the content of the system items that lead a history, and the items after them."""
    contents = []
    for item in items:
        if item.get("role") != "system":
            break
        contents.append(lookup(item, content_key))
    if len(contents) < 2:
        return (contents[0], items[1:]) if contents else (None, items)
    lists = ([{"type": "text", "text": c}] if type(c) is str else c for c in contents)
    return [part for parts in lists if type(parts) is list for part in parts], items[
        len(contents) :
    ]
