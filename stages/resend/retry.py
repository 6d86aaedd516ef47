"""Sends a request again after a fault that should pass."""

import random

from tailrace.pipeline.errors import (
    ConnectionFailed,
    Error,
    InvalidRequest,
    ProviderError,
    TruncatedStream,
)
from tailrace.pipeline.stage import Policy, Stage
from tailrace.pipeline.turn import Turn


class Retry(Stage):
    """Sends a request again after a transient fault, up to `retries` times.

    It waits `backoff` seconds, doubling to `max_backoff`, less up to a quarter as jitter. A delay
    above 0 that the provider states is used instead. Past `max_stated_delay`, its error is raised.
    """

    name = "retry"

    def __init__(
        self,
        retries: int = 2,
        *,
        backoff: float = 0.5,
        max_backoff: float = 8,
        max_stated_delay: float = 120,
    ) -> None:
        if min(retries, backoff, max_backoff, max_stated_delay) < 0:
            raise InvalidRequest("Retry's settings cannot be negative")
        self.retries = retries
        self.backoff = backoff
        self.max_backoff = max_backoff
        self.max_stated_delay = max_stated_delay

    def policy(self, turn: Turn) -> Policy:
        return _RetryPolicy(turn, self)


def is_transient(error: Error) -> bool:
    return (
        error.transient if isinstance(error, ProviderError) else isinstance(error, TruncatedStream)
    )


class _RetryPolicy(Policy):
    def __init__(self, turn: Turn, settings: Retry) -> None:
        super().__init__(turn)
        self._settings = settings
        self._used = 0

    async def retry(self, error: Error) -> bool:
        settings = self._settings
        stated = error.retry_after if isinstance(error, ProviderError) else None
        if not is_transient(error) or self._used >= settings.retries:
            return False
        if isinstance(error, ConnectionFailed) and error.hung_up and not self._used:
            delay = 0.0  # Most likely a pooled connection that the server had already closed.
        elif not stated:
            delay = min(settings.backoff * 2.0 ** min(self._used, 30), settings.max_backoff)
            delay *= random.uniform(0.75, 1)
        elif stated <= settings.max_stated_delay:
            delay = stated * random.uniform(1, 1.1)  # Never sooner than it was asked for.
        else:
            return False
        if not self.turn.may_wait(delay):
            return False
        self._used += 1
        said = f"{describe(error)}; retry {self._used} of {settings.retries} in {delay:.1f} s"
        self.turn.notify("retrying", said)
        await self.turn.sleep(delay)
        return True


def describe(error: Exception) -> str:
    """Name an error as it may be logged: a provider's message can quote the prompt."""
    status = error.status if isinstance(error, ProviderError) else None
    return f"{type(error).__name__} (HTTP {status})" if status else type(error).__name__
