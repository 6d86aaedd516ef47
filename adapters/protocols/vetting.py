"""Finds out what a user's stages change in a reply, and drops its copies from their events."""

import logging
from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec.structs import replace

from tailrace.adapters.protocols import copies
from tailrace.adapters.protocols.copies import wire_without_copies, without_copies
from tailrace.adapters.protocols.fields import lookup
from tailrace.pipeline import events as ev
from tailrace.pipeline.accumulator import Accumulator
from tailrace.pipeline.arguments import parse_arguments
from tailrace.pipeline.errors import MalformedStream
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.log import log
from tailrace.pipeline.messages import Block, Json, Message, Opaque, Text, Thinking, ToolCall, Wire
from tailrace.pipeline.outcome import Outcome
from tailrace.pipeline.stage import AnyStage, Processor, Stage, is_built_in, reads_replies
from tailrace.pipeline.turn import Turn

#: A block's type, its text, and a call's arguments.
_Content = tuple[type, str, bytes]


def with_vetting(stages: list[AnyStage]) -> Iterator[AnyStage]:
    """Put each run of a user's reply stages between two that compare its input and output."""
    for is_ours, group in groupby(stages, lambda s: is_built_in(s) and reads_replies(s)):
        run = list(group)
        if is_ours or not any(map(_may_change, run)):
            yield from run
        else:
            before = _Before(list(filter(_may_change, run)))
            yield from (before, *run, _After(before))


def is_vetted(turn: Turn) -> bool:
    """Say whether a user's stage reads the reply, and so may yet change it."""
    return _Input in turn.state


def is_changed(turn: Turn) -> bool:
    """Say whether a reply that is over must not be passed on as it came."""
    return any(given.changed for given in _inputs(turn))


def vetted_fields(turn: Turn, fields: Json) -> Json:
    """Return what may be kept of a provider's fields, now that the reply is over."""
    if changed := {kind for given in _inputs(turn) for kind in given.changed}:
        return without_copies(fields, Thinking not in changed)
    return fields


def clearance(turn: Turn, fields: Json) -> bool | None:
    """Say whether all of a user's stages clear these fields. None if one of them cannot tell."""
    stages = (stage for before in turn.state.get(_Input, ()) for stage in before.stages)
    return _clearance(stages, fields)


def note_change(turn: Turn) -> None:
    """Count the reply as changed, since a stage objects to fields that are in no event."""
    turn.attempt.holds_secret = True
    for given in _inputs(turn):
        given.changed.add(ev.Metadata)


def _inputs(turn: Turn) -> "Iterable[_Input]":
    inputs: dict[_Before, _Input] = turn.state.get(_Input, {})
    return inputs.values()


def _may_change(stage: AnyStage) -> bool:
    return reads_replies(stage) and not getattr(stage, "only_watches", False)


def _clearance(stages: Iterable[AnyStage], fields: Json) -> bool | None:
    answers = {stage.clears(fields) if isinstance(stage, Stage) else None for stage in stages}
    return False if False in answers else None if None in answers else True


class _Before(Stage):
    def __init__(self, stages: list[AnyStage]) -> None:
        self.stages = stages

    def processor(self, turn: Turn) -> Processor:
        given = turn.state.setdefault(_Input, {})[self] = _Input(turn)
        return given


class _After(Stage):
    def __init__(self, before: _Before) -> None:
        self.before = before

    def processor(self, turn: Turn) -> Processor:
        return _Output(turn, self.before)

    def on_end(self, turn: Turn, outcome: Outcome) -> None:
        if isinstance(error := outcome.error, MalformedStream) and is_changed(turn):
            calls = [block for block in outcome.message.blocks if isinstance(block, ToolCall)]
            raw = tuple(call.raw for call in calls if not call.complete)
            error.raw_arguments, error.frame = error.raw_arguments and raw, None


class _Recorder(Processor):
    """Keeps the events that pass, and folds them late, so that a delta costs little."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self._events: list[ev.Event] = []
        self._reply = Accumulator()

    def push_deltas(self, deltas: list[ev.BlockDelta]) -> list[ev.BlockDelta]:
        self._events += deltas
        return deltas

    def reply(self) -> Accumulator:
        self._reply.add(self._events)
        self._events.clear()
        return self._reply


class _Input(_Recorder):
    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        #: The types of block that were changed or dropped, and `Metadata` if its fields were.
        self.changed: set[type] = set()
        self.wires: dict[_Content, list[Json]] = {}
        #: The place of each block that has ended, and of those that have not come out yet.
        self.places: dict[_Content, int] = {}
        self.missing: dict[_Content, int] = {}
        #: The text and the arguments of each call.
        self.calls: set[str | bytes] = set()

    def push(self, event: ev.Event) -> ev.Event:
        self._events.append(event)
        if isinstance(event, ev.BlockEnd):
            block = self.reply().block(event.index)
            if (content := _content(block)) not in self.places:
                self.places[content] = len(self.places)
                # Thinking that had a field of its own is in no other block's wire.
                if not isinstance(block, Thinking) or block.tags:
                    self.missing[content] = self.places[content]
            self.wires.setdefault(content, []).append(_data(block.wire))
            if isinstance(block, ToolCall):
                self.calls.update(content[1:])
        return event


class _Output(_Recorder):
    def __init__(self, turn: Turn, before: _Before) -> None:
        super().__init__(turn)
        self._before = before
        self._held: list[ev.Metadata] = []
        #: The blocks that may quote others. Their ends wait for the reply's.
        self._quoting: set[int] = set()
        self._waiting: list[ev.BlockEvent] = []
        #: A protocol cannot put off a source alone, so all that follows it waits too.
        self._holds_all = False

    @property
    def _given(self) -> _Input:
        """An async stage starts before its input does, and may never read it."""
        return self.turn.state.get(_Input, {}).get(self._before) or _Input(self.turn)

    def push(self, event: ev.Event) -> ev.Event | list[ev.Event] | None:
        if type(event) is ev.Done:
            return [*self._release(event), event]
        if type(event) is ev.Metadata and (self._held or event.details or event.wire):
            given = self._given.reply().message
            if given.details or given.wire:  # It may have overtaken text that a stage holds.
                self._held.append(event)
                return None
        self._events.append(event)
        if not isinstance(event, ev.BlockEvent):
            return event
        if isinstance(event, ev.BlockEnd):
            block = self.reply().block(event.index)
            event = self._ended(event, block)
            if self._has_sources(block):
                self._quoting.add(event.index)
                self._hold_what_follows()
            elif isinstance(block, Text | Thinking) and _says_more(event, block):
                self._quoting.add(event.index)
        if not (self._holds_all or event.index in self._quoting):
            return event
        self._waiting.append(event)
        return None

    def push_deltas(self, deltas: list[ev.BlockDelta]) -> list[ev.BlockDelta]:
        self._events += deltas
        if not self._holds_all:
            return deltas
        self._waiting += deltas
        return []

    def _hold_what_follows(self) -> None:
        if self.turn.keeps_order and not self._holds_all:
            self._holds_all = True
            said = "the rest waits behind a source, for a stage without `only_watches` or `clears`"
            log(logging.INFO, "reply_held", detail=said, turn_id=self.turn.id)

    def _has_sources(self, block: Block) -> bool:
        """Say whether a block may quote text that the stages have yet to change."""
        fields = _data(block.wire)
        if isinstance(block, Opaque):  # One with a `call_id` is for the caller to run.
            is_source = not block.call_id and copies.may_quote(fields)
        else:
            is_source = type(block) is Text and bool(copies.sources_in(fields))
        return is_source and not _clearance(self._before.stages, fields)

    def _ended(self, end: ev.BlockEnd, block: Block) -> ev.BlockEnd:
        given = self._given
        given.missing.pop(content := _content(block), None)
        if (place := given.places.get(content)) is not None:
            if all(copies.differences(old, _data(block.wire)) for old in given.wires[content]):
                given.changed.add(ev.Metadata)
            # A text's citations may quote what was changed in an earlier block.
            if type(block) is not Text or next(iter(given.missing.values()), place) >= place:
                return end
            if _says_more(end, block):
                return end
        if isinstance(end, ev.ToolCallEnd) and isinstance(block, ToolCall):
            end = _reconciled(end, block.raw, given.calls)
        if isinstance(end, ev.TextEnd | ev.ThinkingEnd | ev.ToolCallEnd):
            return replace(end, wire=wire_without_copies(end.wire))
        return end

    def finish(self) -> Iterator[ev.Event] | None:
        return self._release(None) if self.ending == "error" else None

    def _release(self, done: ev.Done | None) -> Iterator[ev.Event]:
        given = self._given
        was, now = given.reply().message, self.reply().message
        lost = set(map(_content, was.blocks)) - set(map(_content, now.blocks))
        changed = {content[0] for content in lost}
        if done is None:
            is_cut = given.ending != "error"
        else:  # The provider's own end may have come in the same read as the place of the cut.
            is_replaced = (done.finish, done.raw_finish) != (was.finish, was.raw_finish)
            is_cut = is_replaced and (was.finish is None or bool(lost))
            changed |= {Text, Thinking} if is_cut else set()
        given.changed |= changed
        # How much had been read past a stage's cut is chance, so any word may be one that it cut.
        words = _lost_words(was, now) if changed and self._quoting and not is_cut else None
        for event in self._waiting:
            may_be_stale = (changed or is_cut) and event.index in self._quoting
            yield _without_sources(event, words) if may_be_stale else event
        if self._held:
            yield from self._metadata(was, bool(changed))

    def _metadata(self, was: Message, is_text_changed: bool) -> Iterator[ev.Metadata]:
        given = self._given
        for event in self._held:
            details, wire = event.details or {}, event.wire
            edited = copies.differences(was.details, details)
            edited |= copies.differences(_data(was.wire), _data(wire))
            if edited:
                given.changed.add(Thinking if "reasoning_details" in edited else ev.Metadata)
            said = lookup(lookup(_data(wire), "audio") or details, "transcript")
            if said and _clearance(self._before.stages, {"transcript": said}) is False:
                given.changed.add(ev.Metadata)
            if given.changed:
                own = set() if is_text_changed else edited
                added = {
                    k: v for k, v in details.items() if k in own or k not in (was.details or ())
                }
                wire = wire_without_copies(wire, Thinking not in given.changed)
                event = replace(event, details=without_copies(details) | added or None, wire=wire)
            yield event


def _data(wire: Wire | None) -> Json:
    return wire.data if wire else {}


def _says_more(end: ev.BlockEnd, block: Text | Thinking) -> bool:
    return isinstance(end, ev.TextEnd | ev.ThinkingEnd) and copies.says_more(end.wire, block.text)


def _lost_words(was: Message, now: Message) -> set[str]:
    """Return the words that a stage took out. Thinking that it dropped whole was not about them."""
    kinds = (Text, ToolCall, Thinking) if now.thinking else (Text, ToolCall)
    lost: set[str] = set()
    for kind in kinds:
        old, new = ("".join(_said(b) for b in m.blocks if type(b) is kind) for m in (was, now))
        if not new.startswith(old):
            lost |= copies.words_of(old) - copies.words_of(new)
    return lost


def _said(block: Block) -> str:
    return str(block.arguments) if isinstance(block, ToolCall) else _content(block)[1]


def _without_sources(event: ev.Event, words: set[str] | None) -> ev.Event:
    if isinstance(event, ev.TextEnd | ev.ThinkingEnd):
        is_prose = isinstance(event, ev.TextEnd) or "content" in _data(event.wire)
        return replace(event, wire=wire_without_copies(event.wire)) if is_prose else event
    if isinstance(event, ev.OpaqueEnd) and isinstance(block := event.block, Opaque):
        wire = Wire(block.wire.protocol, copies.without_words(block.wire.data, words))
        return replace(event, block=replace(block, wire=wire))
    return event


def _content(block: Block) -> _Content:
    if isinstance(block, ToolCall):
        return ToolCall, block.raw, dumps(block.arguments if block.complete else None)
    return type(block), block.text if isinstance(block, Text | Thinking) else repr(block), b""


def _reconciled(end: ev.ToolCallEnd, raw: str, old: set[str | bytes]) -> ev.ToolCallEnd:
    """Make a call's text and its arguments agree, where a stage changed only one of them."""
    if end.arguments is None:
        return replace(end, raw="") if raw in old else end
    if not raw or (spelled := parse_arguments(raw)) == end.arguments:
        return end
    if raw not in old and dumps(end.arguments) in old:
        return replace(end, arguments=spelled)
    return replace(end, raw=dumps(end.arguments).decode())
