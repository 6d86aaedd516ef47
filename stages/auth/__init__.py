"""The auth pump: gives each attempt a token, and keeps a turn alive through an expired login."""

import logging
from math import inf
from time import monotonic
from typing import Literal

from tailrace.pipeline.credentials import CredentialSource, LoginRequired
from tailrace.pipeline.errors import AuthError, Error, InvalidRequest, ProviderError
from tailrace.pipeline.stage import Policy, Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.auth.tokens import TokenCache, cache_for
from tailrace.stages.retry import describe

_UNATTENDED_WAIT = 60
_TICK = 0.25  # How often a waiting turn looks for a new login.


class AuthPump(Stage):
    """While a login is dead, the request is tried again every `interval` seconds.

    `max_wait` caps that wait: None for no cap, 0 for no waiting. By default there is no cap where
    a person could log in again, and a minute elsewhere.
    """

    name = "auth"

    def __init__(
        self, *, interval: float = 10, max_wait: float | Literal["auto"] | None = "auto"
    ) -> None:
        if interval <= 0 or (isinstance(max_wait, int | float) and max_wait < 0):
            raise InvalidRequest("AuthPump needs a positive interval and a max_wait of 0 or more")
        self.interval = interval
        self.max_wait = max_wait

    def policy(self, turn: Turn) -> Policy | None:
        return None if turn.credentials is None else _Pump(turn, self, turn.credentials)


class _Pump(Policy):
    _cache: TokenCache

    def __init__(self, turn: Turn, settings: AuthPump, source: CredentialSource) -> None:
        super().__init__(turn)
        self._settings = settings
        self._source = source
        self._may_replay = False
        self._replayed = False
        self._waiting_since: float | None = None
        self._gave_up = False
        self._log_level = logging.WARNING

    async def before(self) -> None:
        self.turn.token = None
        self._cache = cache = cache_for(self._source.key())
        self._fingerprint = self._source.fingerprint()
        token = cache.valid_token(self._fingerprint)
        self._may_replay = token is not None and not self._replayed
        self.turn.token = token or await cache.mint(self._source, self._fingerprint, self.turn.host)

    async def retry(self, error: Error) -> bool:
        token, waiting = self.turn.token, self._waiting_since is not None
        if token is None:
            # While a login is being replaced, its file can be missing and the network down.
            if not (
                isinstance(error, LoginRequired) or (waiting and isinstance(error, ProviderError))
            ):
                return False
        elif not isinstance(error, AuthError):
            self.opened()
            return False
        else:
            self._cache.reject(token)
            if self._may_replay:
                self._replayed = True
                self.turn.notify("auth_refreshed", "a cached token was refused; getting a new one")
                return True
        await self._wait(error)
        return True

    def opened(self) -> None:
        if self._waiting_since is not None:
            self._cache.recoveries += 1  # Wakes the turns that left the polling to this one.

    def ended(self, error: Error | None) -> None:
        if self._waiting_since is None or self._gave_up:
            return
        if error is None:
            self.turn.notify(
                "auth_resumed", "the login works again; the turn resumed", self._log_level
            )
        else:
            self.turn.notify(
                "auth_stopped", f"the retry was stopped by {describe(error)}", logging.WARNING
            )

    async def _wait(self, error: Error) -> None:
        """Return when this turn should try again."""
        cache, source, interval = self._cache, self._source, self._settings.interval
        cap = self._cap()
        status = error.status if isinstance(error, ProviderError) else None
        if cap == 0:
            raise AuthError(
                f"{getattr(error, 'message', error)}; {source.login_hint}", status=status
            ) from error
        if self._waiting_since is None:
            self._waiting_since = monotonic()
            if cache.waiters:  # One warning serves all the turns behind one login.
                self._log_level = logging.INFO
            said = f"waiting for a working login: {source.login_hint}"
            self.turn.notify("auth_waiting", said, self._log_level)
        cache.polled_at = monotonic()
        recoveries = cache.recoveries
        cache.waiters += 1
        try:
            while cache.recoveries == recoveries and source.fingerprint() == self._fingerprint:
                now = monotonic()
                if (waited := now - self._waiting_since) >= cap:
                    self._gave_up = True
                    said = f"gave up waiting for a login after {waited:.1f} s: {source.login_hint}"
                    self.turn.notify("auth_gave_up", said, logging.WARNING)
                    raise AuthError(f"{said} ({error})", status=status) from error
                if now >= cache.polled_at + interval:
                    cache.polled_at = now  # This turn polls for all of them.
                    return
                await self.turn.sleep(min(_TICK, cache.polled_at + interval - now, cap - waited))
        finally:
            cache.waiters -= 1

    def _cap(self) -> float:
        max_wait = self._settings.max_wait
        if max_wait == "auto":
            return inf if self._source.attended else _UNATTENDED_WAIT
        return inf if max_wait is None else max_wait
