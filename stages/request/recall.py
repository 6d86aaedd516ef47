"""Uses the reasoning store for one turn: restores before it, and stores its reply after it."""

import logging
import threading
from collections.abc import Awaitable, Callable, Generator
from contextlib import closing, suppress
from inspect import isawaitable
from typing import Any

from tailrace.pipeline.host import awaited
from tailrace.pipeline.log import log
from tailrace.pipeline.outcome import Outcome
from tailrace.pipeline.stage import Policy, Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.request.reasoning_store import AMBIGUOUS, Conversation, ReasoningStore
from tailrace.stages.rewriting import with_messages

#: Yields what each of a store's methods returned, and is sent that once it has been awaited.
_Steps = Generator[Any, Any, None]


class StoreWriter:
    """Writes to one store, and marks a key that different replies share, so that it finds none."""

    def __init__(self, store: ReasoningStore) -> None:
        self.store = store
        #: The values being written just now, which a `get` may not see yet.
        self._writing: dict[str, list[bytes]] = {}
        self._lock = threading.Lock()

    def write(self, key: str, value: bytes) -> _Steps:
        with self._lock:
            values = self._writing.setdefault(key, [])
            values.append(value)
            if len(values) > 1:
                return  # The first writer sees it.
        try:
            (stored,) = yield self.store.get([key])
            while True:
                with self._lock:
                    known = {*values, stored} - {None}
                    wanted = value if len(known) == 1 else AMBIGUOUS
                    if stored == wanted:
                        del self._writing[key]
                        return
                yield self.store.set(key, stored := wanted)
        finally:
            if self._writing.get(key) is values:
                del self._writing[key]


class Recall(Stage):
    """Restores and stores reasoning. A store that is down costs the reasoning, never the turn.

    `owner` says whose turn it is. It is asked after the auth pump has found that out.
    """

    def __init__(self, writer: StoreWriter, owner: Callable[[Turn], object]) -> None:
        self._writer = writer
        self._store = writer.store
        self._owner = owner

    def policy(self, turn: Turn) -> Policy:
        return _Restore(turn, self)

    def on_end(self, turn: Turn, outcome: Outcome) -> Awaitable[None] | None:
        # It refers to the turn, so while it is there only the garbage collector can free either.
        conversation: Conversation | None = turn.state.pop(self, None)
        if conversation is None or outcome.status != "completed":
            return None
        steps = self._writer.write(*conversation.entry(outcome.message))
        try:  # A sync store is written here and now, since waiting would cost an event loop.
            result = next(steps)
            while not isawaitable(result):
                result = steps.send(result)
        except StopIteration:
            return None
        except Exception as error:
            _log_failure(error, turn)
            return None
        return _finish_storing(steps, result, turn)

    async def restore(self, turn: Turn) -> None:
        if self in turn.state:
            return
        conversation = Conversation(turn.source, self._owner(turn), turn)
        turn.state[self] = conversation
        if not conversation.keys or turn.profile.stored_reasoning == "none":
            return
        try:
            values: Any = self._store.get(conversation.keys)
            replies = conversation.read(
                await turn.host.wait(values) if isawaitable(values) else values
            )
        except Exception as error:
            said = f"the store could not be read ({type(error).__name__})"
            turn.notify("reasoning_missing", said, logging.WARNING)
        else:
            turn.source = with_messages(turn.source, conversation.restored(replies))


def _log_failure(error: Exception, turn: Turn) -> None:
    log(logging.WARNING, "reasoning_not_stored", error=type(error).__name__, turn_id=turn.id)


async def _finish_storing(steps: _Steps, result: Any, turn: Turn) -> None:
    try:
        with suppress(StopIteration), closing(steps):
            while True:
                result = steps.send(await awaited(result))
    except Exception as error:
        _log_failure(error, turn)


class _Restore(Policy):
    """Edits `turn.source` once, so that what a later policy takes out of it stays out."""

    def __init__(self, turn: Turn, stage: Recall) -> None:
        super().__init__(turn)
        self._stage = stage

    async def before(self) -> None:
        await self._stage.restore(self.turn)
