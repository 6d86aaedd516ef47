"""A user's function as a source of tokens."""

from collections.abc import Awaitable, Callable, Hashable
from inspect import isawaitable, isroutine
from typing import Any

from tailrace.pipeline.credentials import CredentialSource, Token

TokenFunction = Callable[[], str | Token | Awaitable[str | Token]]


class TokenCallback(CredentialSource):
    """A function, sync or async, that returns a string, a `Token`, or Azure's `AccessToken`.

    Its tokens are shared by every turn that uses the same function, so it must stand for one
    identity. It may raise `LoginRequired` to make turns wait.
    """

    def __init__(
        self, function: TokenFunction, *, login_hint: str = "", attended: bool = False
    ) -> None:
        self._function = function
        self._attended = attended
        self.login_hint = login_hint or self.login_hint

    @property
    def attended(self) -> bool:
        return self._attended

    def key(self) -> Hashable:
        # Methods compare by the identity of their object, whatever that says of equality.
        function: Any = self._function
        return function if isroutine(function) else function.__call__

    def mint(self) -> Token | Awaitable[Token]:
        given = self._function()
        return _awaited(given) if isawaitable(given) else _as_token(given)


async def _awaited(pending: Awaitable[Any]) -> Token:
    return _as_token(await pending)


def _as_token(given: Any) -> Token:
    if isinstance(given, Token):
        return given
    return Token(getattr(given, "token", given), getattr(given, "expires_on", None))
