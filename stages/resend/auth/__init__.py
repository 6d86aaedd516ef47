"""The auth pump: gives each attempt a token, and keeps a turn alive through an expired login."""

import logging
from math import inf
from time import monotonic
from typing import Literal

from tailrace.pipeline.credentials import CredentialSource, LoginRequired, NotLoggedIn
from tailrace.pipeline.errors import AuthError, Error, InvalidRequest, ProviderError
from tailrace.pipeline.stage import Policy, Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.resend.auth.tokens import Poll, TokenCache, cache_for
from tailrace.stages.resend.retry import describe, is_transient

_UNATTENDED_WAIT = 60
_TICK = 0.25  # How often a waiting turn looks for a new login.


class AuthPump(Stage):
    """Gives each attempt a token. While a login is dead, it tries every `interval` seconds.

    `max_wait` caps that wait: None for no cap, 0 for no waiting. By default there is no cap where
    a person could log in again, and a minute elsewhere.
    """

    name = "auth"

    def __init__(
        self, *, interval: float = 10, max_wait: float | Literal["auto"] | None = "auto"
    ) -> None:
        if not (isinstance(interval, int | float) and interval > 0):
            raise InvalidRequest("AuthPump's interval must be a positive number of seconds")
        if not (max_wait >= 0 if isinstance(max_wait, int | float) else max_wait in ("auto", None)):
            raise InvalidRequest("AuthPump's max_wait must be 0 or more seconds, None or 'auto'")
        self.interval = interval
        self.max_wait = max_wait

    def policy(self, turn: Turn) -> Policy | None:
        return None if turn.credentials is None else _Pump(turn, self, turn.credentials)

    def cap(self, source: CredentialSource) -> float:
        """Return the most seconds that a turn waits for this source."""
        if self.max_wait == "auto":
            if source.attended:
                return inf
            return _UNATTENDED_WAIT if source.renewable else 0
        return inf if self.max_wait is None else self.max_wait


class _Pump(Policy):
    _cache: TokenCache
    _may_replay = False
    _replayed = False
    _gave_up = False
    _had_fingerprint = False
    #: When the present wait began. A turn that asks for its answer again can have several.
    _waiting_since: float | None = None
    #: None until the turn has said that it waits.
    _log_level: int | None = None

    def __init__(self, turn: Turn, settings: AuthPump, source: CredentialSource) -> None:
        self.turn = turn
        self._settings = settings
        self._source = source
        #: Whose renewal a wait is for.
        self._login = source

    async def before(self) -> None:
        self.turn.token = None
        self._cache = cache = cache_for(self._source.key())
        self._fingerprint = self._source.fingerprint()
        token = cache.valid_token(self._fingerprint)
        self._may_replay = token is not None and not self._replayed
        try:
            token = token or await cache.mint(self._source, self._fingerprint, self.turn.host)
        except AuthError as error:
            if error.__cause__ and (known := self.turn.wordings.token_failure(error.__cause__)):
                raise known from error.__cause__
            raise
        self.turn.token = token

    async def retry(self, error: Error) -> bool:
        token = self.turn.token
        if token is None:
            if isinstance(error, LoginRequired) and self._fingerprint is None:
                self._login = error.source or self._login
            if not (isinstance(error, LoginRequired) or self._is_part_of_the_wait(error)):
                return False
            await self._wait(error, self._cache.minting)
            return True
        # A credential that is replaced in several steps is wrong in between.
        is_wrong = isinstance(error, AuthError) and error.fault != "denied"
        if not (_refuses_token(error) or (is_wrong and self._waiting_since is not None)):
            if isinstance(error, ProviderError) and error.status:
                self._token_was_accepted()
            return False
        self._cache.reject(token)
        if self._may_replay:
            self._replayed = True
            self.turn.notify("auth_refreshed", "a cached token was refused; getting a new one")
        else:
            await self._wait(error, self._cache.refusals.setdefault(self._model(), Poll()))
        return True

    def opened(self) -> None:
        self._replayed, self._waiting_since = False, None
        self._token_was_accepted()

    def ended(self, error: Error | None) -> None:
        if self._log_level is None or self._gave_up:
            return
        if error is None:
            said = "the login works again; the turn resumed"
            self.turn.notify("auth_resumed", said, self._log_level)
        else:
            said = f"the retry was stopped by {describe(error)}"
            self.turn.notify("auth_stopped", said, logging.WARNING)

    def _model(self) -> tuple[str, str]:
        return self.turn.target.endpoint, self.turn.target.model

    def _token_was_accepted(self) -> None:
        if self._cache.refusals and (poll := self._cache.refusals.pop(self._model(), None)):
            poll.successes += 1

    def _is_part_of_the_wait(self, error: Error) -> bool:
        """Say whether to wait on. During a login the network or the credential can be missing."""
        return self._waiting_since is not None and (
            is_transient(error)
            or isinstance(error, NotLoggedIn)
            or (self._had_fingerprint and self._fingerprint is None)
        )

    async def _wait(self, error: Error, poll: Poll) -> None:
        """Return when this turn should try again."""
        source, interval = self._login, self._settings.interval
        fingerprint = self._fingerprint if source is self._source else source.fingerprint()
        cap = self._settings.cap(source)
        if cap == 0:
            raise _with_advice(error, source.login_hint) from error
        if self._waiting_since is None and not self.turn.may_wait(cap):
            said = f"not waiting for a login, since another model may answer: {source.login_hint}"
            self.turn.notify("auth_gave_up", said, logging.WARNING)
            raise _with_advice(error, source.login_hint) from error
        if self._waiting_since is None:
            self._waiting_since = monotonic()
            self._had_fingerprint = self._fingerprint is not None
            # One warning serves all the turns behind one login.
            self._log_level = logging.INFO if poll.waiters else logging.WARNING
            said = f"waiting for a working login: {source.login_hint}"
            if isinstance(error, LoginRequired) and error.code:
                said += f" ({error.code})"
            self.turn.notify("auth_waiting", said, self._log_level)
        poll.at, successes = monotonic(), poll.successes
        poll.waiters += 1
        try:
            while (waited := monotonic() - self._waiting_since) < cap:
                if poll.successes != successes or source.fingerprint() != fingerprint:
                    return
                if (due := poll.at + interval - monotonic()) <= 0:
                    poll.at = monotonic()  # This turn polls for all of them.
                    return
                await self.turn.sleep(min(_TICK, due, cap - waited))
        finally:
            poll.waiters -= 1
        self._gave_up = True
        said = f"gave up waiting for a login after {waited:.1f} s: {source.login_hint}"
        self.turn.notify("auth_gave_up", said, logging.WARNING)
        raise _with_advice(error, said) from error


def _refuses_token(error: Error) -> bool:
    """Say whether an error is a 401, its like inside a 200, or said to be for expiry."""
    return isinstance(error, AuthError) and (
        error.fault == "credential_expired"
        or (error.status == 401 and error.fault != "denied")
        or (error.status is None and error.body is not None)
    )


def _with_advice(error: Error, advice: str) -> AuthError:
    said = error if isinstance(error, ProviderError) else ProviderError(str(error))
    return AuthError(
        f"{said.message}; {advice}",
        status=said.status,
        code=said.code,
        fault=said.fault,
        body=said.body,
    )
