"""What the auth pump hands to the request."""

from msgspec import Struct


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
