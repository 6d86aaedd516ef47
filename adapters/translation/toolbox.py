"""Offers a client's tools as plain functions, and remembers the form in which each was declared."""

from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from tailrace.adapters.protocols.edits.tools import alias_for
from tailrace.adapters.protocols.fields import get_object, get_text
from tailrace.pipeline.messages import Json, ToolCall
from tailrace.pipeline.request import Tool

_NAME_PATTERN = ("[A-Za-z_][A-Za-z0-9_-]{0,63}",)
_INPUT = "input"


class Form(NamedTuple):
    """What a client calls a tool, and what kind of call it expects."""

    name: str
    namespace: str = ""
    kind: Literal["function", "freeform", "search"] = "function"


class Toolbox:
    """One request's tools. A deferred one is offered once the history shows that it was found."""

    def __init__(self) -> None:
        #: By the name of the function that stands for each.
        self.forms: dict[str, Form] = {}
        #: The kinds of tool that only the client's own provider can run or describe.
        self.lacking: list[str] = []
        #: Nothing can search for the deferred tools, so they are all offered.
        self.offers_deferred = False
        self._names: dict[Form, str] = {}
        self._declared: dict[str, Tool] = {}
        #: In the order of loading, so that a later turn only adds to the end.
        self._loaded: dict[str, None] = {}

    @property
    def offered(self) -> tuple[Tool, ...]:
        names = self._declared if self.offers_deferred else self._loaded
        return tuple([self._declared[name] for name in names if name in self._declared])

    def name_of(self, form: Form) -> str:
        """Name the function for a tool. Of two that would read the same, the later gets a mark."""
        if (name := self._names.get(form)) is None:
            name = form.name
            if form.namespace not in ("", "functions"):
                name = alias_for(f"{form.namespace.removesuffix('__')}__{name}", _NAME_PATTERN)
            if name in self.forms:
                name = alias_for(" ".join((form.kind, form.namespace, form.name)), _NAME_PATTERN)
            self._names[form], self.forms[name] = name, form
        return name

    def declare(self, tool: Tool, form: Form | None = None, is_deferred: Any = False) -> None:
        name = self.name_of(form or Form(tool.name))
        self._declared[name] = tool if name == tool.name else replace(tool, name=name)
        if not is_deferred:
            self.load(name)

    def load(self, name: str) -> None:
        self._loaded[name] = None

    def withdraw(self, name: str) -> None:
        self._loaded.pop(name, None)


def freeform_tool(definition: Json) -> Tool:
    """Make a function with one string of a tool that takes free text."""
    form = get_object(definition, "format")
    grammar = get_object(form, "grammar") or form
    about = "The tool's whole input, as plain text."
    if rules := get_text(grammar, "definition"):
        about += f" It must match this {get_text(grammar, 'syntax')} grammar:\n{rules}"
    schema = {
        "type": "object",
        "properties": {_INPUT: {"type": "string", "description": about}},
        "required": [_INPUT],
    }
    return Tool(get_text(definition, "name"), get_text(definition, "description"), schema)


def freeform_call(call_id: str, name: str, text: str) -> ToolCall:
    return ToolCall(call_id, name, {_INPUT: text})


def freeform_input(call: ToolCall) -> str:
    """Return the text in a call to `freeform_tool`. One string under another name is that too.

    Other arguments go as the model wrote them, so that the client's tool can tell it what is wrong.
    """
    values = [call.arguments[_INPUT]] if _INPUT in call.arguments else [*call.arguments.values()]
    return values[0] if len(values) == 1 and type(values[0]) is str else call.raw
