"""`Fallback`: several models behind one model's methods. `failover` decides when to move on."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, MutableSequence
from contextlib import AsyncExitStack, ExitStack
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, cast, overload

from tailrace.base_model import BaseModel
from tailrace.failover import PATIENCE, REST, SILENCE, Failover, Tries
from tailrace.fallback.streams import FallbackEngine, FallbackStream, SyncFallbackStream
from tailrace.inputs import Messages, Parameters
from tailrace.model import Model
from tailrace.pipeline.errors import Error, InvalidRequest
from tailrace.pipeline.run.engine import Engine
from tailrace.pipeline.run.stream import Stream, SyncStream
from tailrace.pipeline.run.waiting import BlockingHost
from tailrace.sync_model import SyncModel

if TYPE_CHECKING:
    from tailrace.stages.answers.structured import Mode
    from tailrace.stages.answers.verdicts import Verdict

T = TypeVar("T")
_COPIED = (list, MutableSequence, Iterator)


class Fallback(BaseModel):
    """Asks several models in order, until one answers.

    It has the methods of its models, which are all `Model`s or all `SyncModel`s, and closes them.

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
        history, given = _copied_call(messages, given)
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
        history, given = _copied_call(messages, given)
        labels = _copy(labels)
        return await _first_answer(
            tries, lambda m: m._verdict(history, labels, default, attempts, given, tries.begin)
        )


class _AsyncFallback(Fallback, Model):
    def stream(self, messages: Messages, **parameters: Unpack[Parameters]) -> Stream:
        engine = FallbackEngine(self._failover.tries(), *_copied_call(messages, parameters))
        return FallbackStream(cast(Engine, engine))

    async def aclose(self) -> None:
        async with AsyncExitStack() as closing:
            for model in self.models:
                closing.push_async_callback(cast(Model, model).aclose)


class _SyncFallback(Fallback, SyncModel):
    def stream(self, messages: Messages, **parameters: Unpack[Parameters]) -> SyncStream:
        engine = FallbackEngine(self._failover.tries(), *_copied_call(messages, parameters))
        return SyncFallbackStream(cast(Engine, engine), self._assembly.runner(BlockingHost()))

    def close(self) -> None:
        with ExitStack() as closing:
            for model in self.models:
                closing.callback(cast(SyncModel, model).close)


def _copied_call(messages: Messages, parameters: Parameters) -> tuple[Messages, Parameters]:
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
