"""Call recovery for one reply."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from tailrace.pipeline import events as ev
from tailrace.pipeline.errors import LimitExceeded
from tailrace.pipeline.jsontext import dumps, loads
from tailrace.pipeline.messages import Json, Opaque, Thinking
from tailrace.pipeline.request import Tool
from tailrace.pipeline.turn import Turn
from tailrace.stages.reply.recovery.grammars import Calls
from tailrace.stages.reply.recovery.holder import EndingHolder
from tailrace.stages.reply.recovery.scanner import Ending, Scanner
from tailrace.stages.reply.recovery.table import FormatTable, table_for

if TYPE_CHECKING:
    from tailrace.stages.reply.recovery.judge import Judge


class Recovery(EndingHolder):
    """Judges the answer's ending when the reply ends, and adds the calls as its last blocks."""

    def __init__(self, turn: Turn) -> None:
        super().__init__(turn)
        self._profile = turn.profile
        self._names: dict[int, str] = {}
        self._sent: Calls = []
        self._reply_id: str | None = None
        self._has_other_call = False
        self._recovered = False

    def push(self, event: ev.Event) -> Iterable[ev.Event]:
        if isinstance(event, ev.BlockDelta):
            return self.push_delta(event)
        if isinstance(event, ev.Metadata):
            self._reply_id = event.id or self._reply_id
            if event.model:
                self._profile = self.turn.target.reply_profile(event.model)
            return (event,)
        if isinstance(event, ev.Done):
            is_changed = self._recovered and event.finish == "stop"
            return (replace(event, finish="tool_calls") if is_changed else event,)
        self._note(event)
        events = self.push_border(event)
        self.idle = self.has_nothing_to_read
        return events

    def finish(self) -> list[ev.Event]:
        stopped = self.ending in ("stop", "tool_calls")
        calls: Calls = []
        events, ending = self.take_ending()
        if ending:
            calls, text, thoughts = self._read(ending, stopped)
            events += self.end_answer(text)
            for thought in thoughts:
                events += self._add_thought(thought)
        if calls:
            events += self._add(self._not_also_sent(calls), "text")
        elif self.thoughts and not self._has_other_call:
            if self.ending == "tool_calls" or (stopped and not any(map(str.strip, self.answer))):
                events += self._add(self._stranded(), "reasoning")
        return events

    def format_table(self) -> FormatTable:
        return table_for(self._profile, bool(self._tools()), not self.turn.request.output)

    def _tools(self) -> dict[str, Tool]:
        turn = self.turn
        wanted = turn.request.tools and self._profile.recover_calls
        tools = turn.request.callable_tools if wanted and turn.allows("call_recovered") else {}
        if turn.written and (names := turn.written.names):  # The model knows them by their aliases.
            tools |= {alias: tools[name] for alias, name in names.items() if name in tools}
        return tools

    def _note(self, event: ev.Event) -> None:
        if type(event) is ev.ToolCallStart:
            self._names[event.index] = event.name
            self._has_other_call = True
        elif type(event) is ev.ToolCallEnd and event.arguments is not None:
            self._sent.append((self._names[event.index], event.arguments))
        elif type(event) is ev.OpaqueEnd and isinstance(event.block, Opaque):
            self._has_other_call |= event.block.needs_result

    def _read(self, ending: Ending, stopped: bool) -> tuple[Calls, str, Sequence[Thinking]]:
        """The ending's calls, and what stays text. If the reply was cut, all of it does."""
        judge = self._judge(self._tools() if stopped else {})
        may_leak = self._profile.special_tokens or self._profile.end_tokens
        if stopped and may_leak and judge.is_leaked_end(ending):
            if self.turn.repair("end_token_removed", "removed a leaked end-of-turn token"):
                return [], "", ()
        return judge.read(ending)

    def _judge(self, tools: dict[str, Tool]) -> "Judge":
        from tailrace.stages.reply.recovery.judge import Judge  # Most replies have no markup.

        return Judge(self.turn, tools)

    def _not_also_sent(self, calls: Calls) -> Calls:
        sent = set(map(_identity, self._sent))
        rest = [call for call in calls if _identity(call) not in sent] if sent else calls
        if len(rest) < len(calls):
            self.turn.repair(
                "call_recovered", "removed the markup of calls that also came as calls"
            )
        return rest

    def _stranded(self) -> Calls:
        if not (tools := self._tools()):
            return []
        table = table_for(self._profile, reads_calls=True, reads_unmarked=False)
        scanner = Scanner(table, self.turn.settings.limits.json_depth, [], is_reasoning=True)
        scanner.feed("\n".join(map("".join, self.thoughts.values())))
        scanner.pause()
        calls = self._judge(tools).read(scanner.ending()).calls
        # A model that thinks aloud may write the same call twice.
        return list({_identity(call): call for call in calls}.values())

    def _add(self, calls: Calls, source: str) -> Iterator[ev.Event]:
        if calls:
            self._recovered = True
            self.turn.repair("call_recovered", f"recovered {len(calls)} from the {source}")
        for name, arguments in calls:
            index = self._new_block()
            call_id = self.turn.new_call_id(self._reply_id, "leaked", index, name)
            yield ev.ToolCallStart(index, call_id, name)
            yield ev.ToolCallDelta(index, dumps(arguments).decode())
            yield ev.ToolCallEnd(index, arguments)

    def _add_thought(self, thought: Thinking) -> Iterator[ev.Event]:
        index = self._new_block()
        yield ev.ThinkingStart(index, tags=thought.tags)
        if thought.text:
            yield ev.ThinkingDelta(index, thought.text)
        yield ev.ThinkingEnd(index)

    def _new_block(self) -> int:
        index = self.indexes.insert()
        if index >= (limit := self.turn.settings.limits.blocks):
            raise LimitExceeded(f"the message has over {limit} blocks (Limits.blocks)")
        return index


def _identity(call: tuple[str, Json]) -> tuple[str, frozenset[tuple[str, str]]]:
    """The same for two readings of one call, whatever types the server's parser gave its values."""
    name, arguments = call
    return name, frozenset((key, _spelling(value)) for key, value in arguments.items())


def _spelling(value: Any) -> str:
    if isinstance(value, str):
        try:
            value = loads(value, max_depth=100)
        except (ValueError, LimitExceeded):
            return str(value).strip()
    return value.strip() if isinstance(value, str) else json.dumps(value, sort_keys=True)
