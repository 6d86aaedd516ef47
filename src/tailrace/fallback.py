"""`Fallback`: several models behind one model's methods. `failover` decides when to move on."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, MutableSequence
from contextlib import AsyncExitStack, ExitStack
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, cast, overload

from msgspec.structs import replace

from tailrace.base_model import BaseModel
from tailrace.failover import PATIENCE, REST, SILENCE, Failover, Tries
from tailrace.inputs import Messages, Parameters
from tailrace.model import Model
from tailrace.pipeline.errors import Error, InvalidRequest
from tailrace.pipeline.events import Event, has_content
from tailrace.pipeline.messages import Message, Usage
from tailrace.pipeline.notices import Notice
from tailrace.pipeline.outcome import Stats
from tailrace.pipeline.run.engine import Engine
from tailrace.pipeline.run.reading import Batches
from tailrace.pipeline.run.stream import Stream, SyncStream
from tailrace.pipeline.run.waiting import BlockingHost
from tailrace.pipeline.turn import Turn
from tailrace.sync_model import SyncModel

if TYPE_CHECKING:
    from tailrace.stages.answers.structured import Mode
    from tailrace.stages.answers.verdicts import Verdict

T = TypeVar("T")
_NO_REPLY = Message("assistant")
_COPIED = (list, MutableSequence, Iterator)


class Fallback(BaseModel):
    """Has the methods of its models, which are all `Model`s or all `SyncModel`s, and closes them.

    A request goes to the next model if, before any output, one is down, out of quota or too small
    for it. A model that failed is asked last for `rest` seconds. While another is left, a model
    waits for no retry or login that would end more than `patience` seconds into its turn, and
    is left if it sends nothing for `silence` seconds, or five times that if it thinks.
    """

    @overload
    def __new__(
        cls,
        first: Model,
        /,
        *others: Model,
        rest: float = ...,
        patience: float = ...,
        silence: float = ...,
    ) -> "_AsyncFallback": ...

    @overload
    def __new__(
        cls,
        first: SyncModel,
        /,
        *others: SyncModel,
        rest: float = ...,
        patience: float = ...,
        silence: float = ...,
    ) -> "_SyncFallback": ...

    def __new__(cls, *models: BaseModel, **_: float) -> "Fallback":
        for kind, fallback in ((Model, _AsyncFallback), (SyncModel, _SyncFallback)):
            if all(isinstance(model, kind) for model in models):
                return super().__new__(fallback)
        raise InvalidRequest("Fallback takes Models, or SyncModels, each as an argument of its own")

    def __init__(
        self,
        *models: BaseModel,
        rest: float = REST,
        patience: float = PATIENCE,
        silence: float = SILENCE,
    ) -> None:
        groups = (model.models if isinstance(model, Fallback) else [model] for model in models)
        self.models: tuple[BaseModel, ...] = tuple(model for group in groups for model in group)
        self._failover = Failover(self.models, rest=rest, patience=patience, silence=silence)
        self.name, self.target = self.models[0].name, self.models[0].target
        # Sync code runs all the turns in one way, which must suit any that has async stages.
        assemblies = [model._assembly for model in self.models]
        self._assembly = max(assemblies, key=lambda assembly: assembly.driver.has_async_stages)

    def __repr__(self) -> str:
        return f"Fallback({', '.join(map(repr, self.models))})"

    def learned_profile(self) -> str:
        return "".join(model.learned_profile() for model in self.models)

    async def _structured(
        self,
        messages: Messages,
        schema: Any,
        mode: "Mode | None",
        attempts: int,
        given: Parameters,
        begin: object = None,
    ) -> Any:
        tries = self._failover.tries()
        history, given = _kept(messages, given)
        return await _first_answer(
            tries, lambda m: m._structured(history, schema, mode, attempts, given, tries.begin)
        )

    async def _verdict(
        self,
        messages: Messages,
        labels: Iterable[str],
        default: str | None,
        attempts: int,
        given: Parameters,
        begin: object = None,
    ) -> "Verdict":
        tries = self._failover.tries()
        history, given = _kept(messages, given)
        labels = _copy(labels)
        return await _first_answer(
            tries, lambda m: m._verdict(history, labels, default, attempts, given, tries.begin)
        )


class _AsyncFallback(Fallback, Model):
    def stream(self, messages: Messages, **parameters: Unpack[Parameters]) -> Stream:
        return _Stream(cast(Engine, _Turns(self._failover.tries(), *_kept(messages, parameters))))

    async def aclose(self) -> None:
        async with AsyncExitStack() as closing:
            for model in self.models:
                closing.push_async_callback(cast(Model, model).aclose)


class _SyncFallback(Fallback, SyncModel):
    def stream(self, messages: Messages, **parameters: Unpack[Parameters]) -> SyncStream:
        turns = _Turns(self._failover.tries(), *_kept(messages, parameters))
        return _SyncStream(cast(Engine, turns), self._assembly.runner(BlockingHost()))

    def close(self) -> None:
        with ExitStack() as closing:
            for model in self.models:
                closing.callback(cast(SyncModel, model).close)


def _kept(messages: Messages, parameters: Parameters) -> tuple[Messages, Parameters]:
    """Copy a call's lists, since a later model reads them again, in its own protocol's way."""
    return _copy(messages), cast(Parameters, {k: _copy(v) for k, v in parameters.items()})


def _copy(given: T) -> T:
    return cast(T, list(given)) if isinstance(given, _COPIED) else given


async def _first_answer(tries: Tries[BaseModel], ask: Callable[[BaseModel], Awaitable[T]]) -> T:
    models = iter(tries)
    while True:
        try:
            answer = await ask(next(models))
        except Error as error:
            if not await tries.moves_on(error):
                raise
        else:
            tries.answered()
            return answer


class _Turns:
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


class _Stream(_Totals, Stream):
    pass


class _SyncStream(_Totals, SyncStream):
    pass
