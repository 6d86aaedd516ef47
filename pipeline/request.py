"""A request, as stages see it."""

from typing import Literal, get_args

from tailrace.pipeline.messages import Json, Lifetime, Message, Value, Wire

ThinkingLevel = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
THINKING_LEVELS: tuple[ThinkingLevel, ...] = get_args(ThinkingLevel)
#: The tokens that a level stands for, where a model takes a budget.
THINKING_BUDGETS: dict[ThinkingLevel, int] = {
    "minimal": 1024,
    "low": 2048,
    "medium": 8192,
    "high": 16_384,
    "xhigh": 24_576,
    "max": 32_768,
}


class Tool(Value, frozen=True):
    """A function that the model may call. `parameters` is a JSON Schema."""

    name: str
    description: str = ""
    parameters: Json | None = None
    strict: bool | None = None
    wire: Wire | None = None
    #: Marks the end of the tools that the provider should cache.
    cache: Lifetime | None = None


class ToolChoice(Value, frozen=True):
    """Whether the model must, may or may not call a tool. `names`, if any, narrows which."""

    mode: Literal["auto", "none", "required"] = "auto"
    names: tuple[str, ...] = ()

    @property
    def forced_name(self) -> str:
        """The one tool that must be called, if it comes to that."""
        return self.names[0] if self.mode == "required" and len(self.names) == 1 else ""


class OutputFormat(Value, frozen=True):
    """Asks for JSON that fits `schema`, which is sent as it stands; None asks for any JSON."""

    schema: Json | None
    name: str = "answer"
    strict: bool = True


class Request(Value, frozen=True):
    """What is asked of a model. The system prompt is the first of the messages.

    The rest is in the protocol's own form. `native_tools` are those that are not plain functions.
    `wire` is the body that the request was read from, without its messages, and the typed fields
    win over it. `extra` is merged into the body last. `continues` says that the server holds
    earlier turns.
    """

    messages: tuple[Message, ...] = ()
    tools: tuple[Tool, ...] = ()
    native_tools: tuple[Json, ...] = ()
    tool_choice: ToolChoice | None = None
    thinking: ThinkingLevel | None = None
    thinking_budget: int | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    stop: tuple[str, ...] = ()
    output: OutputFormat | None = None
    extra: Json | None = None
    continues: bool = False
    top_k: int | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    parallel_tool_calls: bool | None = None
    #: How many replies to generate. Stages read the first.
    choices: int | None = None
    #: The end user's id, which providers use to detect abuse.
    user: str | None = None
    wire: Wire | None = None

    @property
    def offered_tools(self) -> tuple[Tool, ...]:
        """The tools to declare. Few servers can narrow a choice to several, so the list is cut."""
        choice = self.tool_choice
        if choice is None or not choice.names or choice.forced_name:
            return self.tools
        names = set(choice.names)
        return tuple(tool for tool in self.tools if tool.name in names)

    @property
    def callable_tools(self) -> dict[str, Tool]:
        """The declared tools that `tool_choice` allows, by name."""
        choice = self.tool_choice or ToolChoice()
        if choice.mode == "none":
            return {}
        names = set(choice.names)
        return {tool.name: tool for tool in self.tools if not names or tool.name in names}
