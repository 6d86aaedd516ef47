"""Puts back the reasoning and signatures that a runtime dropped from a model's own turns."""

import threading
from collections import OrderedDict
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from hashlib import sha256
from operator import attrgetter
from typing import Any, Protocol

import msgspec

from tailrace.pipeline.jsontext import dumps, loads, without_lone_surrogates
from tailrace.pipeline.limits import MIB
from tailrace.pipeline.messages import (
    Block,
    Media,
    Message,
    Opaque,
    Text,
    ToolCall,
    ToolResult,
    Wire,
)
from tailrace.pipeline.request import Request
from tailrace.pipeline.turn import Turn
from tailrace.stages.request.restoring import Reasoned, has_reasoning, with_reasoning

_canonical = msgspec.msgpack.Encoder(order="sorted").encode
_decode_reply = msgspec.json.Decoder(Message).decode
# Images and server-side results can be large, so only their places are stored.
_ANY_OTHER_BLOCK = Opaque("", Wire("", {}))
# Stored too, since such a reply must not be given the reasoning of another that reads the same.
_NO_REASONING = b"none"
#: Stored under a key that different replies have had.
AMBIGUOUS = b"ambiguous"
_RESTORED = "put back reasoning that the runtime dropped"


class ReasoningStore(Protocol):
    """Where replies are kept between requests. For an async transport, the methods may be async."""

    def get(self, keys: list[str]) -> Sequence[bytes | None] | Awaitable[Sequence[bytes | None]]:
        """A value or None for each key, in order."""

    def set(self, key: str, value: bytes) -> object: ...


class MemoryStore:
    """Keeps the most recently used entries, up to `max_bytes`."""

    def __init__(self, max_bytes: int = 64 * MIB) -> None:
        self._max_bytes = self._room = max_bytes
        self._entries: OrderedDict[str, bytes] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, keys: list[str]) -> list[bytes | None]:
        with self._lock:
            for key in filter(self._entries.__contains__, keys):
                self._entries.move_to_end(key)
            return list(map(self._entries.get, keys))

    def set(self, key: str, value: bytes) -> None:
        if _size(value) > self._max_bytes:
            return  # It would push out everything else, and then itself.
        with self._lock:
            if (old := self._entries.pop(key, None)) is not None:
                self._room += _size(old)
            self._entries[key] = value
            self._room -= _size(value)
            while self._room < 0:
                self._room += _size(self._entries.popitem(last=False)[1])


def _size(value: bytes) -> int:
    return len(value) + 256  # With its key and its place in the table.


class Conversation:
    """A history, with a key for each of the model's turns.

    A key covers `owner`, the tools, and everything said up to the end of that turn, except
    reasoning. So a turn's reasoning can be found only by the same owner, in the same conversation.
    """

    def __init__(self, request: Request, owner: object, turn: Turn) -> None:
        self._turn = turn
        self._with_ids = turn.profile.call_ids != "optional"
        self._digest = sha256(_encoded(owner))
        self._digest.update(_tools_of(request))
        self._messages = messages = request.messages
        #: By its key, where each of the model's turns is among the messages.
        self._places: dict[str, slice] = {}
        #: What is not in the digest: the caller's last words, and a turn of the model's after them.
        self._said: list[object] = []
        self._last: list[Message] = []
        said, run = self._said, self._last
        for end, message in enumerate(messages):
            if message.role == "assistant":
                run.append(message)
                continue
            if run:
                self._places[self._key_after(self._digest, run)] = slice(end - len(run), end)
                said.clear()
                run.clear()
            said.append((message.role, _said(message.blocks)))
        if run:
            self._places[self._key_after(self._digest.copy(), run)] = slice(-len(run), None)
        self.keys = list(self._places)

    def _key_after(self, digest: Any, run: list[Message]) -> str:
        """Runtimes trim text and respell arguments, so neither counts."""
        text, calls = "", []
        for message in run:
            for block in message.blocks:
                if type(block) is Text:
                    text += block.text
                elif type(block) is ToolCall:
                    calls.append((block.id * self._with_ids, block.name, block.arguments))
        digest.update(_encoded((self._said, text.strip(), calls)))
        key: str = digest.hexdigest()
        return key

    def entry(self, reply: Message) -> tuple[str, bytes]:
        """Return what to store for the reply that continues this conversation."""
        # After a prefill or a paused turn, the runtime will send both as one turn of the model's.
        key = self._key_after(self._digest.copy(), run := [*self._last, reply])
        if not has_reasoning(blocks := _blocks_of(run)):
            return key, _NO_REASONING
        kept = tuple(b if isinstance(b, Reasoned) else _ANY_OTHER_BLOCK for b in blocks)
        return key, dumps(Message("assistant", kept, wire=reply.wire))

    def read(self, values: Sequence[bytes | None]) -> dict[str, Message | None]:
        """Return the replies that a store has for `keys`. One that had no reasoning is None."""
        return {
            key: None if value == _NO_REASONING else _stored_reply(value)
            for key, value in zip(self.keys, values, strict=True)
            if value is not None and value != AMBIGUOUS
        }

    def restored(self, replies: Mapping[str, Message | None]) -> list[Message]:
        turn, missed, messages = self._turn, 0, list(self._messages)
        for key, place in reversed(self._places.items()):  # An edit moves only what follows it.
            if (original := replies.get(key)) is not None:
                whole = with_reasoning(messages[place], original)
                if whole is not None and turn.repair("reasoning_restored", _RESTORED):
                    messages[place] = [whole]
                    if place.stop is None:
                        self._last = [whole]
            elif turn.profile.needs_reasoning and key not in replies:
                blocks = _blocks_of(messages[place])
                matters = ToolCall in map(type, blocks) or not turn.request.tools
                missed += matters and not has_reasoning(blocks)
        if missed:
            said = f"the model needs the reasoning of {missed} turns, which is not stored"
            turn.notify_once("reasoning_missing", said)
        return messages


def _stored_reply(value: bytes) -> Message:
    try:
        return _decode_reply(value)
    except ValueError:  # It may hold half of a surrogate pair.
        return msgspec.convert(loads(value), Message)


def _blocks_of(run: list[Message]) -> list[Block]:
    return [block for message in run for block in message.blocks]


def _tools_of(request: Request) -> bytes:
    """Runtimes reorder tools and move cache marks among them, so neither counts."""
    tools = sorted(request.tools, key=attrgetter("name"))
    functions = [(tool.name, tool.description, tool.parameters) for tool in tools]
    return dumps([functions, request.native_tools])


def _encoded(value: object) -> bytes:
    try:
        return _canonical(value)
    except UnicodeEncodeError:
        return ascii(without_lone_surrogates(value)).encode()
    except OverflowError:  # MessagePack's integers have 64 bits.
        return msgspec.json.encode(without_lone_surrogates(value), order="sorted")


def _said(blocks: Iterable[Block]) -> list[object]:
    said: list[object] = []
    for block in blocks:
        if type(block) is Text:
            said.append(block.text)
        elif type(block) is ToolResult:
            said.append([block.call_id, block.name, _said(block.blocks)])
        elif isinstance(block, Media) and (block.data or block.url):
            said.append([block.data, block.url])
        else:
            said.append(block)
    return said
