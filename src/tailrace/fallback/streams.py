"""A stream that moves from model to model until one has output."""

from collections.abc import Awaitable
from typing import Any

from msgspec.structs import replace

from tailrace.base_model import BaseModel
from tailrace.failover import Tries
from tailrace.inputs import Messages, Parameters
from tailrace.pipeline.errors import Error
from tailrace.pipeline.events import Event, has_content
from tailrace.pipeline.messages import Message, Usage
from tailrace.pipeline.notices import Notice
from tailrace.pipeline.outcome import Stats
from tailrace.pipeline.run.reading import Batches
from tailrace.pipeline.run.stream import Stream, SyncStream
from tailrace.pipeline.turn import Turn

_NO_REPLY = Message("assistant")


class FallbackEngine:
    """Stands for an engine, and runs one model's after another until one has output."""

    def __init__(self, tries: Tries[BaseModel], history: Messages, given: Parameters) -> None:
        self._tries, self._models = tries, iter(tries)
        self._history, self._given = history, given
        self.turns: list[Turn] = []
        self._is_running = self._interrupted = False
        self._take_next()

    async def __aenter__(self) -> None:
        self._tries.begin(self.turn)
        await self._engine.__aenter__()
        self._is_running = True

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._is_running:
            self._is_running = False
            await self._engine.__aexit__(None, error, None)

    async def batches(self) -> "_Resumed":
        while True:
            batches, held = await self._engine.batches(), list[Event]()
            try:
                async for batch in batches:
                    held += batch
                    if has_content(batch):
                        break
            except Error as error:
                if self._interrupted or not await self._tries.moves_on(error):
                    return _Resumed(held, batches, error)
                self.transcript.events += held
                await self.__aexit__(None, error, None)
                if self._interrupted:
                    raise
                self._take_next()
                await self.__aenter__()
            else:
                self._tries.answered()
                return _Resumed(held, batches)

    async def interrupt(self) -> None:
        self._interrupted = True
        await self._engine.interrupt()

    def _take_next(self) -> None:
        model = next(self._models)
        self._engine = model._engine(model._turn(self._history, self._given))
        self.turn, self.transcript = self._engine.turn, self._engine.transcript
        self.turns.append(self.turn)


class _Resumed:
    """The batches of a reply whose start has been read: that start, then its error or the rest."""

    def __init__(self, start: list[Event], rest: Batches, error: Error | None = None) -> None:
        self._start: list[Event] | None = start
        self._rest = rest
        self._error = error

    def __aiter__(self) -> "_Resumed":
        return self

    def __anext__(self) -> Awaitable[list[Event]]:
        if self._start is not None:
            return self._give_start()
        if self._error is not None:
            raise self._error
        return self._rest.__anext__()

    async def _give_start(self) -> list[Event]:
        start, self._start = self._start, None
        return start or []


class _Totals:
    """Makes a stream report on all its turns, as if the earlier ones were attempts of the last."""

    _engine: Any

    @property
    def notices(self) -> list[Notice]:
        return [notice for turn in self._engine.turns for notice in turn.notices]

    @property
    def stats(self) -> Stats:
        turns = self._engine.turns
        stats: Stats = turns[-1].stats(self._engine.transcript.message)
        late, first = turns[-1].started - turns[0].started, stats.time_to_first_token
        return replace(
            stats,
            time_to_first_token=None if first is None else late + first,
            duration=late + stats.duration,
            attempts=sum(turn.attempts for turn in turns),
            repairs=sum(notice.is_repair for notice in self.notices),
            usage=sum((turn.stats(_NO_REPLY).usage for turn in turns[:-1]), Usage()) + stats.usage,
        )


class FallbackStream(_Totals, Stream):
    pass


class SyncFallbackStream(_Totals, SyncStream):
    pass
