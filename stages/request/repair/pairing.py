"""Gives every call one result, right after it, and every result a call.

A result that came only after the model had spoken again stays where it is, as text. The model
was told that the call was interrupted, and moving the result would rewrite that turn.

Some calls stay open: they may have no result yet, or more in later turns. A protocol's own rule
puts their ids in `turn.state[Trait.UNPAIRED_CALL]`.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from itertools import count

from msgspec.structs import replace

from tailrace.pipeline.history_rules import Trait
from tailrace.pipeline.messages import (
    Block,
    File,
    Image,
    Message,
    Opaque,
    Text,
    ToolCall,
    ToolResult,
)
from tailrace.pipeline.notices import RepairKind
from tailrace.pipeline.turn import Turn
from tailrace.stages.request.call_ids import CallIds
from tailrace.stages.request.repair.steps import Call, Step, as_text, calls_in, id_of, split_steps
from tailrace.stages.rewriting import Messages, same, with_blocks

_INTERRUPTED = Text("Error: the tool call was interrupted and returned no result.")
_IDS_REWRITTEN = "rewrote call ids"
_MEDIA_MOVED = Text("(The result's attachments follow in the next message.)")


def pair_results(messages: Messages, turn: Turn) -> Messages:
    steps, ids = split_steps(messages), CallIds(turn.profile)
    if not turn.profile.adjacent_results:
        _mark_distant_pairs(steps, ids, turn.request.continues)
    elif turn.request.continues and not steps[0].said:
        steps[0].distant.update(range(len(steps[0].results)))
    if open_ids := _open_ids(turn):
        _mark_later_results(steps, open_ids)
    paired: list[Message] = []
    answered: set[str] = set()
    may_repeat = turn.profile.repeated_results and turn.target.speaks(turn.request.wire)
    for step in steps:
        if step.calls or step.results:
            old_ids = new_ids = list(map(id_of, step.calls))
            if not ids.accept(old_ids) and turn.repair("call_id_rewritten", _IDS_REWRITTEN):
                new_ids = ids.assign(old_ids)
            if may_repeat:
                answered.difference_update(old_ids)
                _mark_repeats(step, answered, old_ids if new_ids is old_ids else ())
            if new_ids is not old_ids or not _is_sound(step, old_ids, turn):
                paired += _Rebuild(step, new_ids, turn).messages()
                continue
        paired += step.said
        paired += step.answers
    return paired


def _open_ids(turn: Turn) -> Collection[str]:
    ids: Collection[str] = turn.state.get(Trait.UNPAIRED_CALL, ())
    return ids


def _mark_later_results(steps: list[Step], open_ids: Collection[str]) -> None:
    """Mark the results of open calls, but for the first one in the call's own step."""
    for step in steps:
        unanswered = set(map(id_of, step.calls))
        for position, result in enumerate(step.results):
            if result.call_id in unanswered:
                unanswered.remove(result.call_id)
            elif result.call_id in open_ids:
                step.distant.add(position)


def _mark_repeats(step: Step, answered: set[str], kept_ids: Collection[str]) -> None:
    """Mark the further results of calls that are `answered`, and add the step's own to those."""
    own = set(kept_ids)
    for position, result in enumerate(step.results):
        if result.call_id in answered:
            step.distant.add(position)
        elif result.call_id in own or position in step.distant:
            answered.add(result.call_id)


def _mark_distant_pairs(steps: list[Step], ids: CallIds, continues: bool) -> None:
    """Mark results that answer an earlier step's call, or one that the server holds."""
    waiting: dict[str, Step] = {}
    distant: set[tuple[int, str]] = set()
    for step in steps:
        called = list(map(id_of, step.calls))
        if called == [result.call_id for result in step.results]:
            continue
        own = Counter(called)
        for position, result in enumerate(step.results):
            if result.call_id in own:
                continue
            if result.call_id in waiting:
                distant.add((id(waiting.pop(result.call_id)), result.call_id))
                step.distant.add(position)
            elif continues and ids.fits(result.call_id):
                step.distant.add(position)
        for call_id in own.keys() - {result.call_id for result in step.results}:
            if own[call_id] == 1 and ids.fits(call_id):
                waiting[call_id] = step
    for step in steps if distant else ():
        step.calls = [call for call in step.calls if (id(step), id_of(call)) not in distant]


def _is_sound(step: Step, ids: list[str], turn: Turn) -> bool:
    """Recognise the usual step. For any other, `_Rebuild` decides."""
    return (
        [result.call_id for result in step.results] == ids
        and ("" not in ids or _pair_by_name(step, ids, turn))
        and not any(_has_stray_media(result, turn) for result in step.results)
        and _results_lead(step, turn)
    )


def _pair_by_name(step: Step, ids: list[str], turn: Turn) -> bool:
    """Say whether a step needs no ids and has none, and its results are in its calls' order."""
    if turn.profile.call_ids != "optional" or any(ids) or step.distant:
        return False
    names = [call.name for call in step.calls if type(call) is ToolCall]
    return names == [result.name for result in step.results]


def _key(call_id: str, block: Call | ToolResult) -> tuple[str, str]:
    """Return what pairs a result with its call: the id, or else the tool's name."""
    return (call_id, "") if call_id or isinstance(block, Opaque) else ("", block.name)


def _has_stray_media(result: ToolResult, turn: Turn) -> bool:
    """Find media that a result has no room for, unless the caller itself put it on this wire."""
    is_own = result.wire is not None and result.wire.protocol == turn.target.protocol
    if (turn.profile.media_in_results or is_own) and not turn.profile.text_only_results:
        return False
    return any(isinstance(block, Image | File) for block in result.blocks)


def _results_lead(step: Step, turn: Turn) -> bool:
    if not (turn.profile.adjacent_results and step.calls and step.results):
        return True
    if len(step.said) > 1 and not turn.profile.joins_turns and any(map(calls_in, step.said[:-1])):
        return False
    left, positions = len(step.results) - len(step.distant), count()
    for message in step.answers:
        for block in message.blocks:
            if not left:
                return True
            if type(block) is ToolResult:
                left -= next(positions) not in step.distant
            elif type(block) is not Opaque or message.role != "tool":
                return False
    return True


class _Rebuild:
    """One doubtful step, put together again. A slot is a call's position in the step."""

    def __init__(self, step: Step, new_ids: list[str], turn: Turn) -> None:
        self._step = step
        self._ids = new_ids
        self._turn = turn
        self._changed = new_ids != list(map(id_of, step.calls))
        self._results: dict[int, list[ToolResult]] = {}
        self._attachments: list[Block] = []
        self._unanswered: defaultdict[tuple[str, str], deque[int]] = defaultdict(deque)
        self._answered: dict[tuple[str, str], int] = {}
        for slot, call in enumerate(step.calls):
            for key in {_key(id_of(call), call), _key("", call), ("", "")}:
                self._unanswered[key].append(slot)

    def messages(self) -> list[Message]:
        step = self._step
        as_given = [*step.said, *step.answers]
        if not _results_lead(step, self._turn):
            if not self._repair("result_moved", "put results beside their calls"):
                return as_given
        # Results with ids go first, so that one without cannot take their call.
        claimed = {
            position
            for position, result in sorted(enumerate(step.results), key=lambda r: not r[1].call_id)
            if position not in step.distant and self._claim(result)
        }
        rebuilt = [*self._calls_with_results(), *self._other_answers(claimed)]
        return rebuilt if self._changed else as_given

    def _repair(self, kind: RepairKind, text: str) -> bool:
        made = self._turn.repair(kind, text)
        self._changed |= made
        return made

    def _claim(self, result: ToolResult) -> bool:
        key = _key(result.call_id, result)
        for candidate in (key, ("", result.name)):
            slots = self._unanswered[candidate]
            while slots and slots[0] in self._results:
                slots.popleft()
            # A name or a position pairs a result only where it or the call has no id.
            if slots and (candidate is key or not id_of(self._step.calls[slots[0]])):
                self._answered[key] = slot = slots.popleft()
                self._results[slot] = [result]
                return True
        said = "merged two results of one call"
        if key in self._answered and self._repair("result_duplicated", said):
            self._results[self._answered[key]].append(result)
            return True
        return False

    def _calls_with_results(self) -> Iterator[Message]:
        step, slot = self._step, 0
        results: list[Block] = []
        for left, message in zip(range(len(step.said), 0, -1), step.said, strict=True):
            blocks = list(message.blocks)
            for position, block in enumerate(blocks):
                if slot < len(step.calls) and block is step.calls[slot]:
                    blocks[position] = _with_id(step.calls[slot], self._ids[slot])
                    results += self._result_for(slot)
                    slot += 1
            yield with_blocks(message, blocks)
            if results and (left == 1 or not self._turn.profile.joins_turns):
                marks = [answer.cache for answer in step.answers if answer.cache and left == 1]
                yield Message("tool", tuple(results), cache=marks[-1] if marks else None)
                results = []
        if self._attachments:
            yield Message("user", tuple(self._attachments))

    def _other_answers(self, claimed: set[int]) -> Iterator[Message]:
        positions = count()
        said = "kept a result with no call as text"
        for message in self._step.answers:
            blocks: list[Block] = []
            role = message.role
            for block in message.blocks:
                if type(block) is not ToolResult:
                    blocks.append(block)
                elif (position := next(positions)) in claimed:
                    continue
                elif position not in self._step.distant and self._repair("result_orphaned", said):
                    blocks += as_text(block)
                    role = "user"
                else:
                    blocks.append(block)
            if same(message.blocks, blocks):
                yield message
            elif blocks:
                yield replace(message, role=role, blocks=tuple(blocks))

    def _result_for(self, slot: int) -> list[ToolResult]:
        call, call_id = self._step.calls[slot], self._ids[slot]
        name = call.name if isinstance(call, ToolCall) else ""
        if slot not in self._results:
            needed = isinstance(call, ToolCall) or call.needs_result
            needed &= call_id not in _open_ids(self._turn)
            if needed and self._repair("call_unanswered", "answered a call that had no result"):
                return [ToolResult(call_id, (_INTERRUPTED,), True, name)]
            return []
        result = _merged(self._results[slot])
        if _has_stray_media(result, self._turn):
            if self._repair("result_media_moved", "moved a result's media to a user message"):
                media = [block for block in result.blocks if isinstance(block, Image | File)]
                others = [block for block in result.blocks if not isinstance(block, Image | File)]
                self._attachments += (Text(f"Attached to the result of {name or call_id}:"), *media)
                result = replace(result, blocks=(*_without_blank_text(others), _MEDIA_MOVED))
        paired_by_name = self._turn.profile.call_ids == "optional" and result.name == name
        if (call_id != result.call_id or not call_id) and not paired_by_name:
            if self._repair("call_id_rewritten", _IDS_REWRITTEN):
                result = replace(result, call_id=call_id, name=result.name or name)
        return [result]


def _with_id(call: Call, call_id: str) -> Call:
    if call_id == id_of(call):
        return call
    if isinstance(call, ToolCall):
        return replace(call, id=call_id)
    return replace(call, call_id=call_id)


def _merged(results: list[ToolResult]) -> ToolResult:
    if len(results) == 1:
        return results[0]
    distinct = {repr(result.blocks): result.blocks for result in results}
    blocks = _without_blank_text([block for content in distinct.values() for block in content])
    failed = all(result.is_error for result in results)
    return replace(results[0], blocks=tuple(blocks), is_error=failed)


def _without_blank_text(blocks: Sequence[Block]) -> list[Block]:
    """Drop blank text, which is taken as a whole result but not as one part of a result."""
    return [block for block in blocks if type(block) is not Text or block.text.strip()]
