"""Puts back the reasoning and signatures that a runtime dropped from a model's own turns."""

import threading
from collections import OrderedDict
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import groupby
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace

from tailrace.pipeline.history import dump_history, parse_history
from tailrace.pipeline.jsontext import without_lone_surrogates
from tailrace.pipeline.limits import MIB
from tailrace.pipeline.messages import (
    Block,
    Media,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Wire,
)
from tailrace.pipeline.turn import Turn

_canonical = msgspec.json.Encoder(order="sorted").encode


class ReasoningStore(Protocol):
    """Where replies are kept between requests. For an async transport, the methods may be async."""

    def get(self, keys: list[str]) -> Sequence[bytes | None] | Awaitable[Sequence[bytes | None]]:
        """A value or None for each key, in order."""

    def set(self, key: str, value: bytes) -> object: ...


class MemoryStore:
    """Keeps the most recently used entries, up to `max_bytes`."""

    def __init__(self, max_bytes: int = 64 * MIB) -> None:
        self._room = max_bytes
        self._entries: OrderedDict[str, bytes] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, keys: list[str]) -> list[bytes | None]:
        with self._lock:
            for key in filter(self._entries.__contains__, keys):
                self._entries.move_to_end(key)
            return list(map(self._entries.get, keys))

    def set(self, key: str, value: bytes) -> None:
        with self._lock:
            if (old := self._entries.pop(key, None)) is not None:
                self._room += _size(old)
            self._entries[key] = value
            self._room -= _size(value)
            while self._room < 0 and self._entries:
                self._room += _size(self._entries.popitem(last=False)[1])


def _size(value: bytes) -> int:
    return len(value) + 256  # With its key and its place in the table.


class Conversation:
    """A history, with a key for each of the model's turns.

    A key covers `owner` and everything said up to the end of that turn, except reasoning. So a
    turn's reasoning can be found only by the same owner, holding the same conversation.
    """

    def __init__(self, messages: Sequence[Message], owner: object, turn: Turn) -> None:
        self._turn = turn
        self._with_ids = turn.profile.call_ids != "optional"
        self._digest = sha256(_encoded(owner))
        self._before_last = self._digest
        self._runs: list[tuple[str, list[Message]]] = []
        for by_model, group in groupby(messages, lambda message: message.role == "assistant"):
            run = list(group)
            if by_model:
                self._before_last = self._digest.copy()
                self._runs.append((self._key_after(self._digest, run), run))
            else:
                self._digest.update(_encoded([(m.role, list(_said(m.blocks))) for m in run]))
                self._runs.append(("", run))
        self.keys = [key for key, _ in self._runs if key]

    def _key_after(self, digest: Any, run: list[Message]) -> str:
        """Runtimes trim text and respell arguments, so neither counts."""
        text = "".join(message.text for message in run).strip()
        calls = [b for message in run for b in message.blocks if type(b) is ToolCall]
        digest.update(
            _encoded([text, [(c.id * self._with_ids, c.name, c.arguments) for c in calls]])
        )
        return str(digest.hexdigest())

    def entry(self, reply: Message) -> tuple[str, bytes] | None:
        """What to store for the reply that continues this conversation."""
        if not (_reasoning(reply.blocks) or self._turn.profile.needs_reasoning):
            return None
        key, run = self._runs[-1] if self._runs else ("", [])
        digest = self._before_last.copy() if key else self._digest.copy()
        blocks = reply.blocks if _reasoning(reply.blocks) else ()
        kept = Message(
            "assistant",
            tuple(b for b in blocks if not isinstance(b, Media | Opaque)),
            wire=reply.wire,
        )
        return self._key_after(digest, [*run, reply] if key else [reply]), dump_history(
            [kept]
        ).encode()

    def restored(self, stored: Sequence[bytes | None]) -> list[Message]:
        turn, found = self._turn, dict(zip(self.keys, stored, strict=True))
        messages: list[Message] = []
        missed = 0
        for key, run in self._runs:
            if key:
                blocks = [block for message in run for block in message.blocks]
                if (value := found[key]) is None:
                    missed += not _reasoning(blocks) and (
                        ToolCall in map(type, blocks) or not turn.request.tools
                    )
                elif _lacks(run, original := parse_history(value)[0]):
                    if turn.repair(
                        "reasoning_restored", "put back reasoning that the runtime dropped"
                    ):
                        run = [_with_reasoning(run[0], blocks, original)]
            messages += run
        if missed and turn.profile.needs_reasoning:
            turn.notify(
                "reasoning_missing",
                f"the model needs the reasoning of {missed} turns, which is not stored",
            )
        return messages


def _encoded(value: object) -> bytes:
    try:
        return _canonical(value)
    except UnicodeEncodeError:
        return ascii(without_lone_surrogates(value)).encode()


def _said(blocks: Iterable[Block]) -> Iterator[object]:
    for block in blocks:
        if isinstance(block, Text):
            yield block.text
        elif isinstance(block, ToolResult):
            yield [block.call_id, block.name, list(_said(block.blocks))]
        elif isinstance(block, Media) and (block.data or block.url):
            yield [block.data, block.url]
        else:
            yield block


def _reasoning(blocks: Iterable[Block]) -> set[str]:
    """The signatures among these blocks, and a mark if there is thinking."""
    marks = set()
    for block in blocks:
        if isinstance(block, Text | Thinking | ToolCall) and block.signature:
            marks.add(block.signature)
        if isinstance(block, Thinking) and (
            block.text or block.tags or block.channel or block.wire
        ):
            # Inline and nested thinking is of no use to the model in any other form.
            marks.add(
                "tags" if block.tags else "nested" if block.channel == "content" else "thinking"
            )
    return marks


def _lacks(run: list[Message], original: Message) -> bool:
    """Some protocols keep signed reasoning in the message's own fields, so those count too."""
    blocks = [block for message in run for block in message.blocks]
    given = [
        b
        for b in blocks
        if not isinstance(b, Thinking) or b.text or b.wire or not original.thinking
    ]
    fields = original.wire.data if original.wire else {}
    kept = run[0].wire.data if run[0].wire else {}
    signed_fields = {name for name in fields if "reasoning" in name or "thinking" in name}
    return not (_reasoning(original.blocks) <= _reasoning(given) and signed_fields <= kept.keys())


def _with_reasoning(first: Message, blocks: list[Block], original: Message) -> Message:
    """The runtime's blocks in the original's order, with the original's reasoning."""
    calls = iter([block for block in blocks if isinstance(block, ToolCall)])
    texts: list[Block] = [block for block in blocks if isinstance(block, Text)]
    keeps_own_text = not any(
        isinstance(b, Text) and (b.signature or b.wire) for b in original.blocks
    )
    merged: list[Block] = []
    for block in original.blocks:
        if isinstance(block, ToolCall):
            call = next(calls, block)
            merged.append(
                replace(call, signature=block.signature, wire=_both(block.wire, call.wire))
            )
        elif isinstance(block, Text) and keeps_own_text:
            merged, texts = merged + texts, []
        else:
            merged.append(block)
    others = [block for block in blocks if not isinstance(block, Text | Thinking | ToolCall)]
    lead = next(
        (n for n, block in enumerate(merged) if not isinstance(block, Thinking)), len(merged)
    )
    merged[lead:lead] = others
    return replace(first, blocks=tuple(merged), wire=_both(original.wire, first.wire))


def _both(original: Wire | None, given: Wire | None) -> Wire | None:
    return (
        Wire(given.protocol, original.data | given.data)
        if original and given
        else original or given
    )
