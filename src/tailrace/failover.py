"""Decides when a request moves on to the next model, and rests the models that fail.

Every door that has several models uses it in the same way:

    tries = failover.tries()
    for model in tries:
        turn = ...  # that model's turn, not yet started
        tries.begin(turn)
        try:
            ...  # run the turn up to its first output
        except Error as error:
            if await tries.moves_on(error):
                continue
            raise
        tries.answered()
        break
"""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from math import inf
from time import monotonic
from typing import Generic, TypeVar

from tailrace.pipeline.errors import (
    AuthError,
    ConnectionFailed,
    Error,
    InvalidRequest,
    MalformedStream,
    ProviderError,
    StreamTimeout,
    TruncatedStream,
)
from tailrace.pipeline.turn import Turn
from tailrace.stages.resend.retry import describe

T = TypeVar("T")
REST = 30
PATIENCE = 3
SILENCE = 60
_LONGEST_STATED_REST = 600


class Failover(Generic[T]):
    """Models in order of preference. Threads and tasks may share one.

    A model that failed is tried after the others for `rest` seconds. While another is left to try,
    a model waits for no retry or login that would end over `patience` seconds into its turn, and is
    left if it sends nothing for `silence` seconds.
    """

    def __init__(
        self,
        models: Iterable[T],
        *,
        rest: float = REST,
        patience: float = PATIENCE,
        silence: float = SILENCE,
    ) -> None:
        self.models = tuple(models)
        if not self.models:
            raise InvalidRequest("a fallback needs at least one model")
        times = rest, patience, silence
        if not all(isinstance(time, int | float) and time >= 0 for time in times):
            raise InvalidRequest("rest, patience and silence must be 0 or more seconds")
        self.rest = rest
        self.patience = patience
        self.silence = silence
        self.rests_until = [-inf] * len(self.models)

    def tries(self) -> "Tries[T]":
        """Start on one request."""
        return Tries(self)


class Tries(Generic[T]):
    """One request's way through the models. Iterating gives the next one to try."""

    _place: int
    _turn: Turn

    def __init__(self, failover: Failover[T]) -> None:
        self._failover = failover
        now, rests = monotonic(), failover.rests_until
        self._untried = deque(sorted(range(len(rests)), key=lambda place: rests[place] > now))
        #: Models that were left when they would have waited. They may, once the rest have failed.
        self._hurried: deque[int] = deque()
        self._waits_for_login: set[int] = set()
        self._skips_resting = self._untried[0] != 0
        self._is_first_try = True

    def __iter__(self) -> Iterator[T]:
        while queue := self._untried or self._hurried:
            self._is_first_try, self._place = queue is self._untried, queue.popleft()
            yield self._failover.models[self._place]

    def begin(self, turn: Turn, streams: bool = True) -> None:
        """Take the present model's turn, before it starts. Only a stream is left for silence."""
        self._turn = turn
        if self._is_first_try and (self._untried or self._hurried):
            turn.patience = self._failover.patience
            turn.silence = self._failover.silence if streams else None
        if self._skips_resting:
            self._skips_resting = False
            said = f"{turn.target.model} is asked first: the models before it rest after a failure"
            turn.notify("falling_back", said)

    def answered(self) -> None:
        """Learn that the present model has output, which ends any rest."""
        self._failover.rests_until[self._place] = -inf

    async def moves_on(self, error: Error) -> bool:
        """Say whether to try the next model. Ask only while the caller has seen no output."""
        too_small = _is_too_small(error)
        if error.from_stage or not (too_small or _is_unavailable(error)):
            return False
        turn = self._turn
        if not too_small:
            self._rest(error)
        if turn.was_hurried:
            if isinstance(error, AuthError):  # A login may never come, so other waits go first.
                self._waits_for_login.add(self._place)
            places = [*self._hurried, self._place]
            self._hurried = deque(sorted(places, key=self._waits_for_login.__contains__))
        if not (self._untried or self._hurried) or turn.may_have_acted():
            return False
        fault = error.fault if isinstance(error, ProviderError) else "other"
        cause = describe(error) + ("" if fault == "other" else f", {fault.replace('_', ' ')}")
        said = f"{turn.target.model} failed with {cause}; trying the next model"
        turn.notify("falling_back", said, logging.WARNING)
        await turn.run_callbacks()
        return True

    def _rest(self, error: Error) -> None:
        failover = self._failover
        stated = error.retry_after if isinstance(error, ProviderError) else None
        seconds = failover.rest and max(failover.rest, min(stated or 0, _LONGEST_STATED_REST))
        failover.rests_until[self._place] = monotonic() + seconds if seconds else -inf


def _is_too_small(error: Error) -> bool:
    return isinstance(error, ProviderError) and (error.context_overflow or error.status == 413)


def _is_unavailable(error: Error) -> bool:
    """Say whether the model would have failed whatever it was asked."""
    if isinstance(error, ConnectionFailed | AuthError | StreamTimeout | TruncatedStream):
        return True
    if isinstance(error, ProviderError):
        is_limited = error.rate_limited or error.quota_exhausted
        return error.transient or is_limited or (error.status or 0) >= 500
    return isinstance(error, MalformedStream) and not error.is_about_calls
