"""Gives every call one result, right after it, and every result a call.

A result that came only after the model had spoken again stays where it is, as text. The model
was told that the call was interrupted, and moving the result would rewrite that turn.
"""

from collections import defaultdict, deque

from msgspec.structs import replace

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
from tailrace.pipeline.turn import Turn
from tailrace.stages.repair.call_ids import CallIds
from tailrace.stages.repair.steps import Call, Step, calls_in, id_of, split_steps
from tailrace.stages.rewriting import Messages, same, with_blocks

_INTERRUPTED = Text("Error: the tool call was interrupted and returned no result.")
_MEDIA_MOVED = Text("(The result's attachments follow in the next message.)")


def pair_results(messages: Messages, turn: Turn) -> Messages:
    steps = split_steps(messages)
    if sum(len(step.said) + len(step.answers) for step in steps) != len(messages):
        if not turn.repair("result_moved", "moved a result out of an assistant message"):
            return messages
    ids = CallIds(turn.profile)
    if not turn.profile.adjacent_results:
        _excuse_distant_pairs(steps, ids, turn.request.continues)
    paired: list[Message] = []
    for step in steps:
        if step.calls or step.results:
            old_ids = list(map(id_of, step.calls))
            new_ids = old_ids
            if not ids.accept(old_ids) and turn.repair("call_id_rewritten", "rewrote call ids"):
                new_ids = ids.assign(old_ids)
            if new_ids is not old_ids or not _is_sound(step, old_ids, turn):
                paired += _Rebuild(step, new_ids, turn).messages()
                continue
        paired += step.said
        paired += step.answers
    return paired


def _excuse_distant_pairs(steps: list[Step], ids: CallIds, continues: bool) -> None:
    """Where a result may come at any distance, or answer a call that the server holds."""
    waiting: dict[str, tuple[Step, Call]] = {}
    for step in steps:
        own = {id_of(call): call for call in step.calls}
        kept = []
        for result in step.results:
            if result.call_id in own:
                kept.append(result)
            elif result.call_id in waiting:
                asked_in, call = waiting.pop(result.call_id)
                asked_in.calls = [other for other in asked_in.calls if other is not call]
            elif not continues:
                kept.append(result)
        step.results = kept
        for call_id in own.keys() - {result.call_id for result in kept}:
            if ids.fits(call_id):
                waiting[call_id] = step, own[call_id]


def _is_sound(step: Step, ids: list[str], turn: Turn) -> bool:
    profile, results = turn.profile, step.results
    answered = [result.call_id for result in results]
    if answered != ids or "" in ids:
        needed = [_key(id_of(call), call) for call in step.calls if _needs_result(call, answered)]
        if sorted(needed) != sorted(_key(result.call_id, result) for result in results):
            return False
    if not profile.media_in_results and any(_has_stray_media(r, turn) for r in results):
        return False
    return not profile.adjacent_results or _results_lead(step, turn)


def _key(call_id: str, block: Call | ToolResult) -> tuple[str, str]:
    return (call_id, "") if call_id or isinstance(block, Opaque) else ("", block.name)


def _needs_result(call: Call, answered: list[str]) -> bool:
    return isinstance(call, ToolCall) or call.needs_result or call.call_id in answered


def _has_stray_media(result: ToolResult, turn: Turn) -> bool:
    for block in result.blocks:
        if type(block) is Image or type(block) is File:
            return result.wire is None or result.wire.protocol != turn.target.protocol
    return False


def _results_lead(step: Step, turn: Turn) -> bool:
    if len(step.said) > 1 and not turn.profile.joins_turns and any(map(calls_in, step.said[:-1])):
        return False
    left = len(step.results)
    for message in step.answers:
        for block in message.blocks:
            if not left:
                return True
            if type(block) is ToolResult:
                left -= 1
            elif type(block) is not Opaque or message.role != "tool":
                return False
    return True


class _Rebuild:
    """One unsound step, put together again."""

    def __init__(self, step: Step, new_ids: list[str], turn: Turn) -> None:
        self._step = step
        self._ids = new_ids
        self._turn = turn
        self._results: dict[int, ToolResult] = {}
        self._repeats: defaultdict[int, list[ToolResult]] = defaultdict(list)
        self._attachments: list[Block] = []
        self._unanswered: defaultdict[tuple[str, str], deque[int]] = defaultdict(deque)
        self._answered: dict[tuple[str, str], int] = {}
        for slot, call in enumerate(step.calls):
            self._unanswered[_key(id_of(call), call)].append(slot)
            if isinstance(call, ToolCall) and call.id:
                self._unanswered["", call.name].append(slot)

    def messages(self) -> list[Message]:
        step, turn = self._step, self._turn
        mine = set(map(id, step.results))
        rest = [self._without_results(message, mine) for message in step.answers]
        if self._results and not _results_lead(step, turn):
            if not turn.repair("result_moved", "put results beside their calls"):
                return [*step.said, *step.answers]

        rebuilt: list[Message] = []
        results: list[Block] = []
        slot = 0
        for message in step.said:
            blocks = list(message.blocks)
            for position, block in enumerate(blocks):
                if slot < len(step.calls) and block is step.calls[slot]:
                    blocks[position] = _with_id(step.calls[slot], self._ids[slot])
                    results += self._result_for(slot)
                    slot += 1
            rebuilt.append(with_blocks(message, blocks))
            if results and not turn.profile.joins_turns:
                rebuilt.append(Message("tool", tuple(results)))
                results = []
        if results:
            rebuilt.append(Message("tool", tuple(results)))
        if self._attachments:
            rebuilt.append(Message("user", tuple(self._attachments)))
        rebuilt += (message for message in rest if message is not None)
        unchanged = [*step.said, *step.answers]
        return unchanged if same(_blocks_of(unchanged), _blocks_of(rebuilt)) else rebuilt

    def _without_results(self, message: Message, mine: set[int]) -> Message | None:
        """What stays behind once the message's results have gone to their calls."""
        blocks: list[Block] = []
        for block in message.blocks:
            if not isinstance(block, ToolResult) or id(block) not in mine:
                blocks.append(block)
            elif not self._claim(block):
                orphaned = self._turn.repair(
                    "result_orphaned", "kept a result with no call as text"
                )
                blocks += _as_text(block) if orphaned else [block]
        if same(message.blocks, blocks):
            return message
        role = message.role if ToolResult in map(type, blocks) else "user"
        return replace(message, role=role, blocks=tuple(blocks)) if blocks else None

    def _claim(self, result: ToolResult) -> bool:
        key = _key(result.call_id, result)
        for candidate in (key, ("", result.name)):
            slots = self._unanswered[candidate]
            while slots and slots[0] in self._results:
                slots.popleft()
            # A name pairs a result only where it or the call has no id.
            if slots and (candidate is key or not id_of(self._step.calls[slots[0]])):
                self._answered[key] = slot = slots.popleft()
                self._results[slot] = result
                return True
        said = "merged two results of one call"
        if key in self._answered and self._turn.repair("result_duplicated", said):
            self._repeats[self._answered[key]].append(result)
            return True
        return False

    def _result_for(self, slot: int) -> list[ToolResult]:
        call, turn = self._step.calls[slot], self._turn
        name = call.name if isinstance(call, ToolCall) else ""
        result = self._results.get(slot)
        if result is None:
            said = "answered a call that had no result"
            if _needs_result(call, []) and turn.repair("call_unanswered", said):
                return [ToolResult(self._ids[slot], (_INTERRUPTED,), True, name)]
            return []
        if repeats := self._repeats[slot]:
            result = _merged([result, *repeats])
        if not turn.profile.media_in_results and _has_stray_media(result, turn):
            if turn.repair("result_media_moved", "moved a result's media to a user message"):
                media = [block for block in result.blocks if isinstance(block, Image | File)]
                others = [block for block in result.blocks if not isinstance(block, Image | File)]
                self._attachments += (
                    Text(f"Attached to the result of {name or 'a tool'}:"),
                    *media,
                )
                result = replace(result, blocks=(*others, _MEDIA_MOVED))
        if self._ids[slot] != result.call_id and turn.profile.call_ids != "optional":
            turn.repair("call_id_rewritten", "rewrote call ids")
            result = replace(result, call_id=self._ids[slot])
        return [result]


def _blocks_of(messages: list[Message]) -> list[Block]:
    return [block for message in messages for block in message.blocks]


def _with_id(call: Call, call_id: str) -> Call:
    if call_id == id_of(call):
        return call
    return (
        replace(call, id=call_id) if isinstance(call, ToolCall) else replace(call, call_id=call_id)
    )


def _merged(results: list[ToolResult]) -> ToolResult:
    distinct = {repr(result.blocks): result.blocks for result in results}
    blocks = tuple(block for content in distinct.values() for block in content)
    return replace(results[0], blocks=blocks, is_error=all(result.is_error for result in results))


def _as_text(result: ToolResult) -> list[Block]:
    """The label joins the text, so that a server which takes only strings still gets one."""
    subject = " ".join(filter(None, (result.name, result.call_id)))
    label = f"[{'Error from' if result.is_error else 'Result of'} an earlier tool call {subject}]"
    texts = [block.text for block in result.blocks if isinstance(block, Text)]
    others = [block for block in result.blocks if not isinstance(block, Text | ToolResult)]
    nested = [
        b for inner in result.blocks if isinstance(inner, ToolResult) for b in _as_text(inner)
    ]
    return [Text("\n".join([label, *texts])), *others, *nested]
