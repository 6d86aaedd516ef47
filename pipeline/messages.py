"""Messages and their blocks: what a history is made of, whichever protocol carried it."""

import base64
import mimetypes
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self, get_args

from msgspec import Struct
from msgspec.structs import astuple, replace

Json = dict[str, Any]
Finish = Literal["stop", "length", "tool_calls", "content_filter", "other", "error"]
#: How long a provider should cache the prompt up to a marker. One that `cache="auto"` placed
#: lasts five minutes, and gives way to the caller's own.
Lifetime = Literal["5m", "1h", "auto"]
LIFETIMES = get_args(Lifetime)
SYSTEM_ROLES = ("system", "developer")


class Value(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """An immutable record. `msgspec.structs.replace` makes an edited copy."""


# A history has these by the thousand. They hold only JSON and each other, which cannot form a
# cycle, so `gc=False` spares the garbage collector from scanning them.


class Wire(Value, frozen=True, gc=False):
    """A provider's own fields for a block, a message, a tool or a request.

    They are written back on the same protocol. The typed fields win over `data`, so what was edited
    never goes out with stale content.
    """

    protocol: str
    data: Json

    def unlinked(self) -> "Wire":
        """Copy this without the id by which the provider would look for its reasoning."""
        return Wire(self.protocol, {key: value for key, value in self.data.items() if key != "id"})


class Text(Value, frozen=True, gc=False, tag="text"):
    text: str
    signature: str = ""
    wire: Wire | None = None


class Thinking(Value, frozen=True, gc=False, tag="thinking"):
    """Reasoning. When `redacted`, the signature holds it in a form only its author can read.

    `channel` names the field that carried it, where a protocol has several. `tags` is the
    opener and closer that it was lifted from, if it came inside the answer.
    """

    text: str
    signature: str = ""
    redacted: bool = False
    channel: str = ""
    tags: tuple[str, str] | None = None
    wire: Wire | None = None


class Media(Value, frozen=True):
    """Base64 `data` with its `media_type`, or a `url`."""

    data: str = ""
    media_type: str = ""
    url: str = ""
    name: str = ""
    wire: Wire | None = None

    @classmethod
    def from_bytes(cls, content: bytes, media_type: str, name: str = "") -> Self:
        return cls(base64.b64encode(content).decode(), media_type, name=name)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        file = Path(path)
        media_type = mimetypes.guess_type(file.name)[0] or "application/octet-stream"
        return cls.from_bytes(file.read_bytes(), media_type, file.name)


class Image(Media, frozen=True, tag="image"):
    pass


class File(Media, frozen=True, tag="file"):
    pass


class ToolCall(Value, frozen=True, gc=False, tag="tool_call"):
    """A function call. `raw` is its argument text as the model wrote it.

    A call that was cut or broken is not `complete`: it has only `raw`, and must not be run.
    """

    id: str
    name: str
    arguments: Json = {}
    raw: str = ""
    complete: bool = True
    signature: str = ""
    wire: Wire | None = None


class ToolResult(Value, frozen=True, gc=False, tag="tool_result"):
    call_id: str
    blocks: tuple["Block", ...] = ()
    is_error: bool = False
    name: str = ""
    wire: Wire | None = None

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.blocks if type(block) is Text)


class Opaque(Value, frozen=True, tag="opaque"):
    """A provider's block that Tailrace carries without reading, such as a server-side tool call.

    `call_id` is set when a tool result may answer it, and `needs_result` when one must.
    """

    kind: str
    wire: Wire
    call_id: str = ""
    needs_result: bool = False


Block = Text | Thinking | Image | File | ToolCall | ToolResult | Opaque

_TYPE_NAMES = {
    Text: "text",
    Thinking: "reasoning",
    Image: "image",
    File: "file",
    ToolCall: "tool_call",
    ToolResult: "tool_result",
}


def type_name(block: Block) -> str:
    """What the sanitizer's options call this block. An opaque one goes by the provider's name."""
    return block.kind if isinstance(block, Opaque) else _TYPE_NAMES[type(block)]


class Usage(Value, frozen=True):
    """Token counts, None where the provider gave none.

    On every protocol, input includes the cached tokens and output includes the reasoning.
    `cost` is in US dollars, where the provider states one. `cache_writes` has the tokens written
    to the cache by their lifetime, such as "1h", and `server_tools` the uses of each tool that the
    provider ran.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost: float | None = None
    cache_writes: dict[str, int] | None = None
    server_tools: dict[str, int] | None = None

    def __add__(self, other: "Usage") -> "Usage":
        if not isinstance(other, Usage):
            return NotImplemented
        return Usage(*map(_sum, astuple(self), astuple(other)))

    def __radd__(self, other: int) -> "Usage":
        """Let `sum` start from its 0."""
        return self if other == 0 else NotImplemented


def _sum(a: Any, b: Any) -> Any:
    if a is None or b is None:
        return b if a is None else a
    return {key: a.get(key, 0) + b.get(key, 0) for key in a | b} if type(a) is dict else a + b


class Origin(Value, frozen=True):
    """Who produced a message, and so who can read its signatures."""

    protocol: str = ""
    endpoint: str = ""
    model: str = ""
    signer: str = ""


class Message(Value, frozen=True, gc=False):
    """One turn. `role` is system, developer, user, assistant or tool.

    A reply's `finish` is None until its stream ends, and stays None if the caller left early.
    `model` is the name that the provider streamed; `origin.model` is the one asked for.
    `details` holds the provider's fields about the whole reply, which are not sent back.
    `request_id` and `rate_limits` are from the response's headers.
    `cache` marks the end of a part of the prompt that the provider should cache.
    """

    role: str
    blocks: tuple[Block, ...] = ()
    origin: Origin | None = None
    finish: Finish | None = None
    raw_finish: str | None = None
    usage: Usage = Usage()
    id: str | None = None
    model: str | None = None
    details: Json | None = None
    wire: Wire | None = None
    request_id: str | None = None
    rate_limits: dict[str, str] | None = None
    cache: Lifetime | None = None

    @classmethod
    def system(cls, *content: str | Block) -> Self:
        return cls("system", _blocks(content))

    @classmethod
    def user(cls, *content: str | Block) -> Self:
        return cls("user", _blocks(content))

    @classmethod
    def assistant(cls, *content: str | Block) -> Self:
        return cls("assistant", _blocks(content))

    @classmethod
    def tool(cls, call: ToolCall | str, *content: str | Block, is_error: bool = False) -> Self:
        """The result of a call, given as the call itself or as its id."""
        call_id, name = (call, "") if isinstance(call, str) else (call.id, call.name)
        return cls("tool", (ToolResult(call_id, _blocks(content), is_error, name),))

    def cached(self, lifetime: Lifetime = "5m") -> Self:
        """Copy this with a marker: the provider should cache the prompt up to its end."""
        if lifetime not in LIFETIMES:
            raise ValueError(f'a cache lifetime must be "5m" or "1h", not {lifetime!r}')
        return replace(self, cache=lifetime)

    @property
    def text(self) -> str:
        return "".join([block.text for block in self.blocks if type(block) is Text])

    @property
    def thinking(self) -> str:
        return "".join([block.text for block in self.blocks if type(block) is Thinking])

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that are safe to run. Cut or broken ones are only in `blocks`."""
        return [block for block in self.blocks if type(block) is ToolCall and block.complete]


def system_prompt_length(messages: Sequence[Message]) -> int:
    """Count the system messages that a history opens with."""
    return next((n for n, m in enumerate(messages) if m.role not in SYSTEM_ROLES), len(messages))


def _blocks(content: tuple[str | Block, ...]) -> tuple[Block, ...]:
    for part in content:
        if not isinstance(part, str | Block):
            raise TypeError(f"content must be a string or a block, not {type(part).__name__}")
    return tuple(Text(part) if isinstance(part, str) else part for part in content)
