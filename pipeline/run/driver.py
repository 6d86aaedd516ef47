"""Turns a list of stages into the work of one turn."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from functools import lru_cache, partial
from inspect import isawaitable, signature
from typing import Any

from tailrace.pipeline.errors import Error, InvalidRequest
from tailrace.pipeline.events import Event
from tailrace.pipeline.request import Request
from tailrace.pipeline.run.chain import BlockCloser, Chain
from tailrace.pipeline.run.reading import Batches, EventReply, read_reply
from tailrace.pipeline.stage import AnyStage, AsyncStage, Policy, Processor, Stage, is_built_in
from tailrace.pipeline.turn import Turn

_MakeProcessor = Callable[[Turn], Processor | None]
_Hook = Callable[..., Awaitable[None] | None]
_KINDS = "a Stage instance, a Processor or an async generator function"


class Driver:
    """Sorts stages by what they do. Neighbouring processors are fused into one chain."""

    def __init__(self, stages: Iterable[AnyStage]) -> None:
        self._preparing: list[Stage] = []
        self._resending: list[Stage] = []
        self.on_start: list[_Hook] = []
        self.on_attempt: list[_Hook] = []
        self.on_end: list[_Hook] = []
        self._fused: list[_MakeProcessor] = []
        #: Each async stage, with the processors that follow it.
        self._async: list[tuple[AsyncStage, list[_MakeProcessor]]] = []
        given: Any
        for given in stages:
            fused = self._async[-1][1] if self._async else self._fused
            if isinstance(given, Stage):
                self._add(given, fused)
                continue
            kind = given.func if isinstance(given, partial) else given
            if isinstance(given, Processor):
                fused.append(given.for_attempt)
            elif isinstance(kind, type) and issubclass(kind, Processor):
                takes_turn = given is not kind or _takes_turn(kind)
                fused.append(given if takes_turn else given().for_attempt)
            elif callable(given) and not (isinstance(kind, type) and issubclass(kind, Stage)):
                self._async.append((given, []))
            else:
                raise InvalidRequest(f"a stage must be {_KINDS}, not {given!r}")
        self.has_async_stages = bool(self._async)

    def _add(self, stage: Stage, fused: list[_MakeProcessor]) -> None:
        """List a stage under the hooks that it has, so that the others cost a turn nothing."""
        kind: type = type(stage)
        for name in _hooks_of(kind):
            if name == "prepare":
                self._preparing.append(stage)
            elif name == "policy":
                self._resending.append(stage)
            elif name == "processor":
                fused.append(stage.processor)
            elif name == "on_end" and stage.acts_for_user:  # It may mask the error for the rest.
                self.on_end.insert(0, stage.on_end)
            else:
                getattr(self, name).append(getattr(stage, name))

    async def prepare(self, turn: Turn) -> None:
        """Make `turn.request` of `turn.source`."""
        request = turn.request = turn.source
        for stage in self._preparing:
            try:
                result = stage.prepare(request, turn)
                if result is not request and isawaitable(result):
                    result = await turn.host.wait(result)
            except Error as error:
                error.from_stage = not is_built_in(stage)
                raise
            if result is request:
                continue
            if not isinstance(result, Request):
                said = f"{type(stage).__name__} returned {type(result).__name__}, not a Request"
                raise InvalidRequest(f"the request stage {said}")
            request = turn.request = result

    def policies(self, turn: Turn) -> list[Policy]:
        return [policy for stage in self._resending if (policy := stage.policy(turn))]

    def chain(self, turn: Turn) -> Chain:
        """Make the processors that stand before the first async stage."""
        return Chain(_processors(self._fused, turn))

    def run_async_stages(
        self, source: Callable[[], Awaitable[Batches]], turn: Turn, cleanup: AsyncExitStack
    ) -> Batches:
        """Add the rest of the stages. `source` is not called until the first of them reads."""
        batches: Batches | None = None
        for stage, makers in self._async:
            errors: list[Error] = []
            events = _single_events(batches or source, errors, turn)
            cleanup.push_async_callback(_close_input, events)
            chain = Chain([BlockCloser(), *_processors(makers, turn)])
            reply = _StageOutput(stage(events), chain)
            reply.errors_given = errors
            batches = read_reply(reply, turn)
            cleanup.push_async_callback(batches.aclose)
        assert batches is not None
        return batches


@lru_cache(maxsize=256)
def _hooks_of(kind: type) -> list[str]:
    """Name the hooks that a class overrides. A user's stage may set the main ones on itself."""
    main = ("prepare", "policy", "processor")
    may_set = () if kind is not Stage and is_built_in(kind) else main
    hooks = (*main, "on_start", "on_attempt", "on_end")
    return [n for n in hooks if n in may_set or getattr(kind, n) is not getattr(Stage, n)]


class _StageOutput(EventReply):
    """Tells an async stage's own error from one that merely passed through it."""

    errors_given: list[Error]

    def broke(self, cause: Exception) -> list[Event]:
        if isinstance(cause, Error) and cause not in self.errors_given:
            cause.from_stage = True
        return super().broke(cause)


@lru_cache(maxsize=256)
def _takes_turn(kind: type[Processor]) -> bool:
    """Tell a processor that is called with the turn from one whose settings all have defaults."""
    first = list(signature(kind.__init__).parameters.values())[1:2]
    return any(p.name == "turn" or p.default is p.empty for p in first)


def _processors(makers: list[_MakeProcessor], turn: Turn) -> list[Processor]:
    processors: list[Processor] = []
    for make in makers:
        if (processor := make(turn)) is not None:
            processors += (processor,) if is_built_in(processor) else (processor, BlockCloser())
    return processors


async def _single_events(
    source: Batches | Callable[[], Awaitable[Batches]], errors: list[Error], turn: Turn
) -> AsyncGenerator[Event]:
    """Yield a stage's input. For the first stage, `source` opens the provider's reply."""
    is_first = callable(source)
    try:
        if is_first:
            await turn.host.before_read()
        async for batch in await source() if callable(source) else source:
            events = iter(batch)
            if is_first:
                turn.unread = events
            for event in events:
                yield event
            if is_first:
                await turn.host.before_read()
    except Error as error:
        errors.append(error)
        raise


async def _close_input(events: Any) -> None:
    if not events.ag_running:  # A stage's task may be reading it still, until its cancel arrives.
        await events.aclose()
