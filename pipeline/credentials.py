"""The contract between the auth pump and a source of credentials."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Hashable

from msgspec import Struct

from tailrace.pipeline.errors import AuthError


class Token(Struct, frozen=True):
    """A bearer token. `expires_at` is a Unix time, or None if unknown.

    `identity` names its owner, without any secret, and stays the same across refreshes.
    """

    value: str
    expires_at: float | None = None
    identity: str = ""
    project: str = ""
    quota_project: str = ""

    def __repr__(self) -> str:
        return f"Token(expires_at={self.expires_at!r})"


class LoginRequired(AuthError):
    """Raised by a source whose credential is dead, but could be renewed while the turn waits."""

    #: Knows how this login is renewed, where the source that failed is only a callback around it.
    source: "CredentialSource | None" = None


class NotLoggedIn(AuthError):
    """There is no login at all. That ends a turn, unless it is already waiting for a new one."""


class CredentialSource(ABC):
    #: What a person should do to renew the credential. It is logged.
    login_hint = "renew the credential"

    @property
    def attended(self) -> bool:
        """Whether a person could log in again. If not, a turn waits only a minute by default."""
        return False

    @property
    def renewable(self) -> bool:
        """Whether a dead credential could be replaced at all. If not, no turn waits by default."""
        return True

    def key(self) -> Hashable:
        """Sources with equal keys share one cached token. Called for every attempt."""
        return self.mint  # Equal for this object alone, and hashable even if the object is not.

    def fingerprint(self) -> Hashable:
        """Changes when the credential is replaced. Called for every attempt, so keep it cheap."""
        return None

    @abstractmethod
    def mint(self) -> Token | Awaitable[Token]:
        """Get a new token. It is called in a worker thread, so it may block.

        Raise `LoginRequired` to wait, a transient `ProviderError` to retry, or `AuthError` to stop.
        """
