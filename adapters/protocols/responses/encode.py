"""Encodes events as Responses events."""

import re
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from tailrace.adapters.framing.base import Framer
from tailrace.adapters.protocols.billing import BLANK_COST
from tailrace.adapters.protocols.copies import differences
from tailrace.adapters.protocols.encoder import Encoder
from tailrace.adapters.protocols.fields import (
    count,
    get_index,
    get_object,
    get_objects,
    get_text,
    lookup,
    present,
    total,
    without,
)
from tailrace.adapters.protocols.responses.decode import TERMINAL, ResponsesDecoder
from tailrace.adapters.protocols.responses.messages import write_item
from tailrace.adapters.protocols.responses.request import CODEC
from tailrace.pipeline import events as ev
from tailrace.pipeline.messages import Block, Finish, Json, Message, Text, Thinking, ToolCall, Usage
from tailrace.pipeline.turn import Turn

_NEW_ITEMS: dict[type, tuple[str, Json]] = {
    Text: ("msg", {"type": "message", "role": "assistant", "content": []}),
    Thinking: ("rs", {"type": "reasoning", "summary": []}),
    ToolCall: ("fc", {"type": "function_call"}),
}
# For each kind of part: the name of its text events, of its part events, and of its index.
_PARTS = {
    "output_text": ("output_text", "content_part", "content_index"),
    "summary_text": ("reasoning_summary_text", "reasoning_summary_part", "summary_index"),
    "reasoning_text": ("reasoning_text", "content_part", "content_index"),
}
_WRITTEN_FROM_EVENTS = {
    *(name for names in _PARTS.values() for name in names[:2]),
    *("output_item", "function_call_arguments", "refusal", "reasoning"),
}
# The fields of a response that repeat its request.
_SETTINGS = (
    *("instructions", "prompt", "tools", "tool_choice", "text", "reasoning", "truncation"),
    *("metadata", "user", "safety_identifier", "previous_response_id"),
    *("prompt_cache_key", "prompt_cache_retention"),
)


class _OutputItem:
    """An item that the runtime has seen added. `part` is the type and index of its open part."""

    def __init__(self, position: int, head: Json) -> None:
        self.position = position
        self.head = head
        self.part: tuple[str, int] | None = None
        #: Its position in the provider's stream, unless a stage made it.
        self.source: int | None = None


class ResponsesEncoder(Encoder):
    decoder = ResponsesDecoder
    billing = BLANK_COST
    landmarks = (b"response.created", b"output_item.added", b"_part.added")
    early_copy = re.compile(rb'(?s)\A(?=.*\.added").*"text":\s*"[^"]')
    names_events = True
    needs_id = True
    finish_words: ClassVar[dict[Finish, str]] = {
        "stop": "completed",
        "length": "max_output_tokens",
        "content_filter": "content_filter",
    }

    def __init__(self, turn: Turn, framer: Framer, reasoning_field: str = "") -> None:
        super().__init__(turn, framer, reasoning_field)
        self._items: dict[int, _OutputItem] = {}
        self._unstarted: dict[int, ev.OpaqueStart] = {}
        self._next_position = 0
        self._last_source = 0
        self._by_source: dict[int | None, _OutputItem] = {}
        #: From the provider's frames, waiting for the events that they belong with.
        self._heads: defaultdict[Any, deque[tuple[int, Json]]] = defaultdict(deque)
        self._side_frames: defaultdict[int | None, list[Json]] = defaultdict(list)
        self._finished: dict[int | None, Json] = {}
        self._logprobs: list[Json] = []
        self._response: Json | None = None
        #: The provider's last frame.
        self._final: Json = {}
        self._sequence: int | None = None
        #: The id that the stream began with, if that was before the provider's first frame.
        self._first_id: Json = {}

    def catch_up(
        self, frames: list[Json], starts: list[ev.BlockStart], positions: Mapping[int, int]
    ) -> None:
        added: dict[int, _OutputItem] = {}
        for frame in frames:
            position = get_index(frame, "output_index", len(added) - ("item" not in frame))
            kind = str(lookup(frame, "part", "type"))
            if response := get_object(frame, "response"):
                self._response = response
            elif "item" in frame:
                added[position] = _OutputItem(position, get_object(frame, "item"))
            elif position in added and kind in _PARTS:
                added[position].part = kind, count(frame, _PARTS[kind][2]) or 0
        for start in starts:
            position = positions[start.index]
            item = added.get(position) or _OutputItem(position, self._new_head(start.index))
            item.source = position
            self._items[start.index] = self._by_source[position] = item
            self._next_position = position + 1

    @staticmethod
    def write_usage(usage: Usage) -> Json:
        cached = present(
            cached_tokens=usage.cached_tokens, cache_write_tokens=usage.cache_write_tokens
        )
        return {
            "input_tokens": usage.input_tokens or 0,
            "output_tokens": usage.output_tokens or 0,
            "total_tokens": total(usage.input_tokens, usage.output_tokens) or 0,
            # Clients read these without checking that they are there.
            "input_tokens_details": {"cached_tokens": 0, **cached},
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        }

    def payloads(self, events: list[ev.Event], frames: Sequence[Json]) -> Iterator[Json]:
        if self._sequence is None:
            first = frames[0].get("sequence_number") if frames else None
            self._sequence = first if isinstance(first, int) else 0
        for frame in self._frames(frames, events):
            yield {**frame, "sequence_number": self._sequence}
            self._sequence += 1

    def more_payloads(self, delta: ev.BlockDelta) -> Iterator[Json]:
        return self._delta(delta)

    def encode_more(self, delta: ev.BlockDelta, text: str) -> bytes:
        number = self._sequence or 0
        self._sequence = number + 1
        return b'%b,"sequence_number":%d}' % (super().encode_more(delta, text)[:-1], number)

    def _frames(self, frames: Sequence[Json], events: list[ev.Event]) -> Iterator[Json]:
        for frame in frames:
            yield from self._note_frame(frame)
        if events and self._response is None:
            self._response = self.for_now(self._shell()) | {"status": "in_progress", "output": []}
            self._first_id = {"id": self._response.get("id")}
            yield {"type": "response.created", "response": self._response}
        for event in events:
            if isinstance(event, ev.OpaqueStart) and (
                self.is_vetted or not self._heads[event.kind, None]
            ):
                self._unstarted[event.index] = event  # Its end will show what can be written.
            elif isinstance(event, ev.BlockStart):
                yield from self._start(event)
            elif isinstance(event, ev.BlockDelta):
                yield from self._delta(event)
            elif isinstance(event, ev.BlockEnd):
                start = self._unstarted.pop(event.index, None)
                if start is None or self.can_carry(self.reply.block(event.index)):
                    yield from self._start(start) if start else ()
                    yield from self._end(event.index)
            elif isinstance(event, ev.Done):
                yield from (f for f in self._side_frames[None] if self.vetted(f) == f)
                output = list(map(self._finished_item, self._items))
                shell = self._shell() | self._first_id
                response = self._concluded(shell, output, event.finish, event.raw_finish)
                kind = "completed" if response["status"] == "completed" else "incomplete"
                beside = self.vetted(without(self._final, "type", "response"))
                yield {"type": f"response.{kind}", **beside, "response": response}

    def _note_frame(self, frame: Json) -> Iterator[Json]:
        """Keep or pass on what a provider's frame holds beside the content."""
        kind, source = get_text(frame, "type"), count(frame, "output_index")
        if kind in TERMINAL:
            self._final = frame
        elif kind == "response.output_item.added":
            self._heads[_identity(frame["item"])].append((source or 0, frame["item"]))
        elif kind == "response.output_item.done":
            self._finished[source] = get_object(frame, "item")
        elif kind.removeprefix("response.").rpartition(".")[0] in _WRITTEN_FROM_EVENTS:
            if kind.endswith(".delta") and not self.is_vetted:  # The finished item has them too.
                self._logprobs += get_objects(frame, "logprobs")
        elif response := get_object(frame, "response"):
            if self._response is None or kind != "response.created":  # A stage may emit first.
                yield {**frame, "response": self.for_now(response) | self._first_id}
            self._response = response
        elif source is None:
            if self.for_now(frame) == frame:
                yield frame
            else:  # Such as audio, or its transcript.
                self._side_frames[None].append(frame)
        else:  # A citation, or a built-in tool's progress.
            self._side_frames[source].append(frame)
            yield from self._side_frames_of(self._by_source.get(source))

    def _side_frames_of(self, item: _OutputItem | None, is_intact: bool = False) -> Iterator[Json]:
        """Pass on an item's other frames. A message's wait until it has a part to be about.

        If a user's stage reads it, they wait for its end, and go only if it `is_intact`.
        """
        if item is None or item.source is None:
            return
        if (is_intact or not self.is_vetted) and (item.part or item.head.get("type") != "message"):
            for frame in self._side_frames.pop(item.source, ()):
                place = {"content_index": item.part[1]} if item.part else {}
                yield {**frame, **place, "output_index": item.position}

    def _is_intact(self, item: _OutputItem, own: Json) -> bool:
        """Say whether the stages left a block's fields as the provider finished them."""
        finished = self._finished.get(item.source)
        return bool(own and finished and not differences(finished, own))

    def _new_head(self, index: int, block: Block | None = None) -> Json:
        block = block or self.reply.block(index)
        prefix, head = _NEW_ITEMS.get(type(block), ("item", {"type": getattr(block, "kind", "")}))
        suffix = self.turn.new_call_id(self.reply.id or None, index).partition("_")[2]
        return {"id": f"{prefix}_{suffix}", **head}

    def _start(self, start: ev.BlockStart) -> Iterator[Json]:
        head = self._new_head(start.index)
        call: Json = {}
        if isinstance(start, ev.ToolCallStart):
            call = {"call_id": start.id, "name": start.name, "arguments": ""}
        item = self._items[start.index] = _OutputItem(self._next_position, head | call)
        self._next_position += 1
        given = self._heads[_identity(item.head)]
        while given and given[0][0] < self._last_source:  # The stages left nothing of that item.
            given.popleft()
        if given and not getattr(start, "tags", None):  # Lifted thinking had no item.
            item.source, theirs = given.popleft()
            if not isinstance(start, ev.OpaqueStart):
                theirs = self.for_now(theirs)
            elif self.is_vetted:
                own = CODEC.own(self.reply.block(start.index).wire)
                if not self._is_intact(item, own):
                    theirs = self.for_now(theirs) | {k: own[k] for k in theirs if k in own}
            item.head = head | without(theirs, "content", "summary") | call
            self._by_source[item.source], self._last_source = item, item.source
        added = {"status": "in_progress", **item.head}
        yield {"type": "response.output_item.added", "output_index": item.position, "item": added}
        yield from self._side_frames_of(item)

    def _about(self, item: _OutputItem, name: str, /, **fields: Any) -> Json:
        place = {_PARTS[item.part[0]][2]: item.part[1]} if item.part else {}
        about = {"item_id": item.head.get("id"), "output_index": item.position, **place}
        return {"type": f"response.{name}", **about, **fields}

    def _delta(self, delta: ev.BlockDelta) -> Iterator[Json]:
        item = self._items[delta.index]
        if type(delta) is ev.ToolCallDelta:
            yield self._about(item, "function_call_arguments.delta", delta=delta.text)
            return
        if item.part is None:
            item.part = ("output_text" if type(delta) is ev.TextDelta else "summary_text", 0)
            yield self._about(
                item, f"{_PARTS[item.part[0]][1]}.added", part=_part(item.part[0], "")
            )
        logprobs, self._logprobs = self._logprobs, []
        name = f"{_PARTS[item.part[0]][0]}.delta"
        yield self._about(item, name, delta=delta.text, logprobs=logprobs)
        yield from self._side_frames_of(item)

    def _end(self, index: int) -> Iterator[Json]:
        item, block = self._items[index], self.reply.block(index)
        has_side = self.is_vetted and not isinstance(block, ToolCall)
        if has_side and self._is_intact(item, CODEC.own(block.wire)):
            yield from self._side_frames_of(item, is_intact=True)
        if isinstance(block, ToolCall):
            yield self._about(
                item, "function_call_arguments.done", name=block.name, arguments=block.raw or "{}"
            )
        elif item.part and isinstance(block, Text | Thinking):
            text_name, part_name, _ = _PARTS[item.part[0]]
            yield self._about(item, f"{text_name}.done", text=block.text, logprobs=[])
            yield self._about(item, f"{part_name}.done", part=_part(item.part[0], block.text))
        done = self._finished_item(index)
        yield {"type": "response.output_item.done", "output_index": item.position, "item": done}

    def _finished_item(self, index: int) -> Json:
        """Write an item. A message keeps the id it was added with, if a stage's took its own."""
        item, block = self._items[index], self.reply.block(index)
        written = self._written(block, item.head)
        is_renamed = self.is_relaying and item.source is None and isinstance(block, Text)
        return written | {"id": item.head["id"]} if is_renamed else written

    def _written(self, block: Block, head: Json) -> Json:
        own = {**without(head, "status", "encrypted_content"), **CODEC.own(block.wire)}
        if isinstance(block, Thinking) and not block.wire:
            own["summary"] = [_part("summary_text", block.text)]
        status = {"status": "completed"} if isinstance(block, Text | ToolCall) else {}
        item = {**status, **write_item(block, own, CODEC)}
        if isinstance(block, Text) and item["content"] is not own.get("content"):
            # A request does without these once the text has changed, but the runtime wants them.
            for key in ("annotations", "logprobs"):
                parts = get_objects(own, "content") if type(own.get("content")) is list else []
                if kept := [entry for part in parts for entry in get_objects(part, key)]:
                    item["content"][0][key] = kept
        return item

    def vetted(self, fields: Json) -> Json:
        return super().vetted(fields) | _settings(fields)

    def for_now(self, fields: Json) -> Json:
        return super().for_now(fields) | _settings(fields)

    def _shell(self, given: Json | None = None) -> Json:
        new: Json = {"id": self.reply.id, "object": "response", "model": self.reply.model}
        new["created_at"] = int(time.time())
        response = given or self.vetted(self._final.get("response") or self._response or new)
        return response | present(usage=self.usage_over(response.get("usage")))

    def _concluded(
        self, response: Json, output: list[Json], finish: Finish | None, raw: str | None
    ) -> Json:
        word = self.finish_word(finish, raw)
        if word == "completed":
            return {**response, "output": output, "status": word}
        if word == response.get("status"):  # Queued, in the background.
            return {**response, "output": output}
        return {
            **response,
            "output": output,
            "status": "incomplete",
            "incomplete_details": {"reason": word},
        }

    def as_frames(self, body: Any) -> list[Json]:
        heads = [{"type": "response.output_item.added", "item": item} for item in body["output"]]
        return [*heads, {"type": TERMINAL[0], "response": body}]

    def body(self, message: Message, given: Json | None) -> Json:
        blocks = [block for block in message.blocks if self.can_carry(block)]
        output = [self._written(block, self._new_head(n, block)) for n, block in enumerate(blocks)]
        return self._concluded(self._shell(given), output, message.finish, message.raw_finish)


def _identity(item: Json) -> tuple[Any, Any]:
    """Return what a block has in common with the item that it was read from."""
    kind = get_text(item, "type")
    return kind, get_text(item, "call_id") if kind == "function_call" else None


def _settings(response: Json) -> Json:
    keys = _SETTINGS if "output" in response else ()
    return {key: response[key] for key in keys if key in response}


def _part(kind: str, text: str) -> Json:
    return {"type": kind, "text": text, **({"annotations": []} if kind == "output_text" else {})}
