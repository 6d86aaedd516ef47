"""Ends a reply at a stop sequence that the upstream was not sent."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from tailrace.pipeline import events as ev
from tailrace.pipeline.errors import Error, ProviderError
from tailrace.pipeline.request import Request
from tailrace.pipeline.run.chain import BlockCloser
from tailrace.pipeline.stage import Policy, Processor, Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.reply.markers import partial_marker

_NAMES_THEM = re.compile(r"\bstop(_?sequences?)?\b", re.IGNORECASE)


class StopSequences(Stage):
    """For one turn. The sequences are sent if `sends` says so, until the upstream refuses them."""

    def __init__(self, sends: bool) -> None:
        self.sends = sends

    def prepare(self, request: Request, turn: Turn) -> Request:
        if self.sends:
            return request
        turn.state[self] = request.stop
        return replace(request, stop=())

    def policy(self, turn: Turn) -> Policy:
        return _Withhold(turn, self)

    def processor(self, turn: Turn) -> Processor | None:
        sequences = turn.state.get(self)
        return _Cutter(turn, sequences) if sequences else None


class _Withhold(Policy):
    def __init__(self, turn: Turn, stage: StopSequences) -> None:
        super().__init__(turn)
        self._stage = stage

    async def retry(self, error: Error) -> bool:
        if not (isinstance(error, ProviderError) and error.status in (400, 422)):
            return False
        if not (self._stage.sends and _NAMES_THEM.search(error.message)):
            return False
        said = "the model refused the stop sequences, so they are applied to its reply"
        self._stage.sends = not self.turn.repair("parameter_refused", said)
        return not self._stage.sends


class _Cutter(Processor):
    def __init__(self, turn: Turn, sequences: tuple[str, ...]) -> None:
        super().__init__(turn)
        self._sequences = sequences
        self._blocks = BlockCloser()
        self._held: dict[int, str] = {}
        self._has_call = self._is_over = False

    def push(self, event: ev.Event) -> Iterator[ev.Event]:
        if self._is_over:
            return
        if type(event) is ev.TextDelta:
            yield from self._read(event.index, self._held.pop(event.index, "") + event.text)
            return
        if type(event) is ev.TextEnd and (held := self._held.pop(event.index, "")):
            yield ev.TextDelta(event.index, held)
        self._has_call |= type(event) is ev.ToolCallEnd
        yield self._blocks.push(event)

    def finish(self) -> list[ev.Event]:
        return [ev.TextDelta(index, text) for index, text in self._held.items() if text]

    def _read(self, index: int, text: str) -> Iterator[ev.Event]:
        # The one that ends first wins, as it would where the text is made.
        found = [(at + len(s), at, s) for s in self._sequences if (at := text.find(s)) >= 0]
        if not found:
            held = max((partial_marker(text, s) for s in self._sequences), key=len)
            self._held[index] = held
            if len(held) < len(text):
                yield ev.TextDelta(index, text.removesuffix(held))
            return
        _, start, sequence = min(found)
        if start:
            yield ev.TextDelta(index, text[:start])
        yield from self.finish()
        yield from self._blocks.finish()
        self._held, self._is_over = {}, True
        said = "ended the reply at a stop sequence, so its token counts may be missing"
        self.turn.notify("not_translated", said)
        yield ev.Metadata(details={"stop_sequence": sequence})
        yield ev.Done("tool_calls" if self._has_call else "stop")
