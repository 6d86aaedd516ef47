"""Call recovery for one reply."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tailrace.pipeline import events as ev
from tailrace.pipeline.errors import LimitExceeded
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.messages import Json
from tailrace.pipeline.reindex import Reindexer
from tailrace.pipeline.request import Tool
from tailrace.pipeline.stage import Processor
from tailrace.pipeline.turn import Turn
from tailrace.stages.recovery.markups import Calls
from tailrace.stages.recovery.quoting import Quotations
from tailrace.stages.recovery.scanner import CallScanner, find_opener
from tailrace.stages.recovery.values import typed_arguments


class _TextBlock:
    """Its start waits for its first text, so that a block of nothing but markup leaves no trace."""

    def __init__(self, start: ev.TextStart, scanner: CallScanner) -> None:
        self.index = start.index
        self.start: ev.TextStart | None = start
        self.end: ev.TextEnd | None = None
        self.scanner = scanner


class Recovery(Processor):
    """Calls are added at the end of the reply, when it is known which ones also came as deltas."""

    def __init__(self, turn: Turn, tools: dict[str, Tool]) -> None:
        super().__init__(turn)
        self._tools = tools
        self._max_depth = turn.settings.limits.json_depth
        self._quoted = Quotations(turn.request)
        self._indexes = Reindexer()
        self._blocks: dict[int, _TextBlock] = {}
        self._last_block: _TextBlock | None = None
        self._thoughts: dict[int, list[str]] = {}
        self._names: dict[int, str] = {}
        self._sent: list[tuple[str, Json]] = []
        self._found: Calls = []
        self._reply_id: str | None = None
        self._answered = False
        self._recovered = False

    def push_deltas(self, deltas: list[ev.BlockDelta]) -> list[ev.BlockDelta] | None:
        if len(deltas) == 1:
            index, text = deltas[0].index, deltas[0].text
        else:
            index = deltas[0].index if deltas else -1
            texts = [delta.text for delta in deltas if delta.index == index]
            if len(texts) < len(deltas):
                return None
            text = "".join(texts)
        block = self._blocks.get(index)
        if block is None:
            if index in self._thoughts:
                self._thoughts[index].append(text)
        elif block.start or not self._answered:
            return None
        elif block.scanner.at_rest and not find_opener(text):
            block.scanner.code.unread.append(text)
        else:
            deltas = self._scan_run(block, deltas, text)
        return self._indexes.forward_deltas(deltas) if self._indexes.shifted else deltas

    def _scan_run(
        self, block: _TextBlock, deltas: list[ev.BlockDelta], text: str
    ) -> list[ev.BlockDelta]:
        """Scan a run at once, and keep as they came the deltas that the scan let through whole."""
        held = "" if len(block.scanner.held) > 64 else "".join(block.scanner.held)
        pieces = block.scanner.feed(text)
        released = "".join(pieces)
        if len(deltas) == 1 or not released or not (held + text).startswith(released):
            return [ev.TextDelta(block.index, piece) for piece in pieces]
        out: list[ev.BlockDelta] = [ev.TextDelta(block.index, held), *deltas] if held else deltas[:]
        excess = len(held) + len(text) - len(released)
        while excess > 0:
            last = out.pop().text
            excess -= len(last)
            if excess < 0:
                out.append(ev.TextDelta(block.index, last[:-excess]))
        return out

    def push(self, event: ev.Event) -> Iterable[ev.Event]:
        if isinstance(event, ev.TextDelta):
            block = self._blocks[event.index]
            if (
                block.scanner.at_rest
                and self._answered
                and not (block.start or find_opener(event.text))
            ):
                block.scanner.code.unread.append(event.text)
                return (self._indexes.forward(event),)
            return self._text(block, block.scanner.feed(event.text))
        if isinstance(event, ev.TextStart):
            self._start(event)
            return ()
        if isinstance(event, ev.TextEnd):
            block = self._blocks[event.index]
            block.end = event
            # Whether unfinished markup was cut depends on how the whole reply ends.
            return () if block.scanner.held else self._end(block)
        self._note(event)
        if isinstance(event, ev.Done) and self._recovered and event.finish == "stop":
            event = replace(event, finish="tool_calls")
        return (self._indexes.forward(event),)

    def finish(self) -> Iterator[ev.Event]:
        for block in list(self._blocks.values()):
            yield from self._end(block)
        calls = self._found
        if self._sent:
            sent = {_loosely(call) for call in self._sent}
            calls = [call for call in calls if _loosely(call) not in sent]
            if len(calls) < len(self._found):
                self.turn.repair(
                    "call_recovered", "removed the markup of calls that also came as calls"
                )
        elif not calls and (self.ending == "tool_calls" or (self._stopped and not self._answered)):
            calls = self._stranded()
        if calls:
            self._recovered = True
            source = "text" if self._found else "reasoning"
            self.turn.repair("call_recovered", f"recovered {len(calls)} from the {source}")
        for name, arguments in calls:
            index = self._indexes.insert()
            if index >= (limit := self.turn.settings.limits.blocks):
                raise LimitExceeded(f"the message has over {limit} blocks (Limits.blocks)")
            yield ev.ToolCallStart(
                index, self.turn.new_call_id(self._reply_id, "leaked", index, name), name
            )
            yield ev.ToolCallDelta(index, dumps(arguments).decode())
            yield ev.ToolCallEnd(index, arguments)

    @property
    def _stopped(self) -> bool:
        return self.ending in ("stop", "tool_calls")

    def _note(self, event: ev.Event) -> None:
        if isinstance(event, ev.ThinkingDelta):
            self._thoughts[event.index].append(event.text)
        elif isinstance(event, ev.ThinkingStart):
            self._thoughts[event.index] = []
        elif isinstance(event, ev.ToolCallStart):
            self._names[event.index] = event.name
        elif isinstance(event, ev.ToolCallEnd) and event.arguments is not None:
            self._sent.append((self._names[event.index], event.arguments))
        elif isinstance(event, ev.Metadata):
            self._reply_id = event.id or self._reply_id

    def _start(self, start: ev.TextStart) -> None:
        turn = self.turn
        bare = turn.profile.bare_json_calls and not (self._answered or turn.request.output)
        scanner = CallScanner(self._judge, self._max_depth, bare)
        if self._last_block is not None:  # A fence stays open from one block to the next.
            scanner.code = self._last_block.scanner.code
            scanner.code.unread.append("\n")
        self._last_block = self._blocks[start.index] = _TextBlock(start, scanner)

    def _text(self, block: _TextBlock, pieces: list[str]) -> list[ev.Event]:
        events: list[ev.Event] = []
        if pieces and block.start:
            events.append(block.start)
            block.start = None
        events += (ev.TextDelta(block.index, piece) for piece in pieces)
        self._answered = self._answered or any(piece.strip() for piece in pieces)
        return list(map(self._indexes.forward, events))

    def _end(self, block: _TextBlock) -> list[ev.Event]:
        del self._blocks[block.index]
        events = self._text(block, block.scanner.finish(self._stopped))
        self._found += block.scanner.calls
        if block.start and block.scanner.calls:
            return events
        return events + [
            self._indexes.forward(event) for event in (block.start, block.end) if event
        ]

    def _stranded(self) -> Calls:
        calls: Calls = []
        for pieces in self._thoughts.values():
            scanner = CallScanner(self._judge, self._max_depth)
            scanner.held = pieces
            scanner.finish(stopped=True)
            calls += scanner.calls
        # A model that thinks aloud may write the same call twice.
        return list({_loosely(call): call for call in calls}.values())

    def _judge(self, calls: Calls, markup: str) -> Calls | None:
        if not all(name in self._tools for name, _ in calls) or markup in self._quoted:
            return None
        return [(n, typed_arguments(a, self._tools[n], self._max_depth)) for n, a in calls]


def _loosely(call: tuple[str, Json]) -> tuple[str, frozenset[tuple[str, str]]]:
    """A call's identity, whatever types and spacing the server's own parser gave its values."""
    name, arguments = call
    texts = {k: v if isinstance(v, str) else dumps(v).decode() for k, v in arguments.items()}
    return name, frozenset((key, "".join(text.split())) for key, text in texts.items())
