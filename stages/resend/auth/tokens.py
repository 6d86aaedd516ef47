"""The process's tokens: one for each credential, minted once however many turns ask.

Turns may be on different threads and event loops, which share no way to wake each other. So a
mint runs in a thread of its own, which no cancelled turn takes with it, and the turns poll.
"""

import copy
import threading
import time
from collections.abc import Awaitable, Hashable
from contextvars import copy_context
from functools import partial
from inspect import isawaitable

from tailrace.pipeline.credentials import CredentialSource, Token
from tailrace.pipeline.errors import AuthError, Error, ProviderError
from tailrace.pipeline.host import Host

_EXPIRY_MARGIN = 120
_UNKNOWN_LIFETIME = 300
_MINT_TIMEOUT = 120
_MAX_CACHES = 1024


class _Mint:
    """One request for a token.

    `outcome` is None while it runs. An awaitable is there for one of the turns to await.
    """

    def __init__(self, fingerprint: Hashable) -> None:
        self.fingerprint = fingerprint
        self.started = time.monotonic()
        self.outcome: Token | Error | Awaitable[Token] | None = None
        self.abandoned = False


class Poll:
    """Shared by the turns that wait for one thing: one of them tries, and its success wakes all."""

    def __init__(self) -> None:
        self.at = 0.0
        self.successes = 0
        self.waiters = 0


class TokenCache:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cached: tuple[Token, Hashable, float] | None = None
        self._mint: _Mint | None = None
        #: For turns that can get no token.
        self.minting = Poll()
        #: For turns whose fresh token was refused, by who refused it.
        self.refusals: dict[Hashable, Poll] = {}

    def valid_token(self, fingerprint: Hashable) -> Token | None:
        if (cached := self._cached) is None:
            return None
        token, minted_for, good_until = cached
        return token if minted_for == fingerprint and time.time() < good_until else None

    def reject(self, token: Token) -> None:
        with self._lock:
            if self._cached and self._cached[0] is token:
                self._cached = None

    async def mint(self, source: CredentialSource, fingerprint: Hashable, host: Host) -> Token:
        mint, pause = self._join(source, fingerprint), 0.001
        while True:
            with self._lock:
                outcome = mint.outcome
                if isawaitable(outcome):
                    mint.outcome = None
            if isinstance(outcome, Token):
                return outcome
            if isinstance(outcome, Error):
                raise copy.copy(outcome) from outcome.__cause__
            if outcome is not None:
                await self._await_token(mint, outcome, host)
            elif mint.abandoned:
                mint = self._join(source, fingerprint)
            elif time.monotonic() - mint.started > _MINT_TIMEOUT:
                self._settle(mint, _timed_out())
            else:
                await host.sleep(pause := min(pause * 1.5, 0.05))

    def _join(self, source: CredentialSource, fingerprint: Hashable) -> _Mint:
        with self._lock:
            if self._mint and self._mint.fingerprint == fingerprint and not self._mint.abandoned:
                return self._mint
            mint = _Mint(fingerprint)
            mint.outcome = self.valid_token(fingerprint)  # Another thread may just have finished.
            if mint.outcome is None:
                self._mint = mint
                work = partial(copy_context().run, self._run, mint, source)
                threading.Thread(target=work, name="tailrace-mint", daemon=True).start()
            return mint

    def _run(self, mint: _Mint, source: CredentialSource) -> None:
        try:
            outcome = source.mint()
        except Exception as error:
            self._settle(mint, _typed(error))
        else:
            if isawaitable(outcome):
                mint.outcome = outcome
            else:
                self._settle(mint, _checked(outcome))

    async def _await_token(self, mint: _Mint, pending: Awaitable[Token], host: Host) -> None:
        outcome: Token | Error = _timed_out()
        try:
            with host.limit(_MINT_TIMEOUT):
                outcome = _checked(await host.wait(pending))
        except Exception as error:
            outcome = _typed(error)
        except BaseException:
            mint.abandoned = True  # This turn was cancelled; another will start again.
            raise
        self._settle(mint, outcome)

    def _settle(self, mint: _Mint, outcome: Token | Error) -> None:
        with self._lock:
            mint.outcome = outcome
            if self._mint is mint:
                self._mint = None
                if isinstance(outcome, Token):
                    self._cached = outcome, mint.fingerprint, _good_until(outcome)
                    self.minting.successes += 1


def _checked(given: object) -> Token | Error:
    if not (isinstance(given, Token) and isinstance(given.value, str) and given.value.strip()):
        return AuthError("the credential source returned something that is not a token")
    if not isinstance(given.expires_at, int | float | None):
        return AuthError("the token's expiry must be a Unix time")
    return given


def _good_until(token: Token) -> float:
    if token.expires_at is None:
        return time.time() + _UNKNOWN_LIFETIME
    return token.expires_at - _EXPIRY_MARGIN


def _timed_out() -> Error:
    return ProviderError(f"no token came in {_MINT_TIMEOUT} s", transient=True)


def _typed(error: Exception) -> Error:
    if isinstance(error, Error):
        return error
    # Only the type is named, since a token library's message may hold a secret.
    said = f"the credential source raised {type(error).__name__}"
    is_transient = isinstance(error, ConnectionError | TimeoutError)
    typed = ProviderError(said, transient=True) if is_transient else AuthError(said)
    typed.__cause__ = error
    return typed


_caches: dict[Hashable, TokenCache] = {}


def cache_for(key: Hashable) -> TokenCache:
    cache = _caches.get(key)
    if cache is None:
        for oldest in list(_caches)[: 1 - _MAX_CACHES]:
            _caches.pop(oldest, None)
        cache = _caches.setdefault(key, TokenCache())
    return cache
