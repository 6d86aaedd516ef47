"""Everything that Tailrace raises. No error's text holds a key."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from tailrace.pipeline.events import Metadata
from tailrace.pipeline.messages import Message

Fault = Literal[
    "rate_limit",
    "quota",
    "denied",
    "context_overflow",
    "stale_signature",
    "thinking_required",
    "credential_expired",
    "other",
]


class Error(Exception):
    """The base of all errors. `partial` is the reply as far as the caller had seen it."""

    partial: Message | None = None
    #: What the failed attempt had said of itself, such as its model and usage.
    preamble: tuple[Metadata, ...] = ()
    #: A user's own stage raised it, as a guardrail does. No provider is to blame.
    from_stage = False
    #: The turn that it ended, and what the headers of that turn's last response said.
    turn_id: str | None = None
    request_id: str | None = None
    rate_limits: dict[str, str] | None = None


class InvalidRequest(Error, ValueError):
    """What the caller gave cannot be used: an option, a history, a profile or a schema."""


class ProviderError(Error):
    """The provider refused or failed the request. `status` is None if HTTP did not say so."""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        fault: Fault = "other",
        transient: bool = False,
        retry_after: float | None = None,
        body: Any = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.code = code
        self.fault = fault
        self.transient = transient
        self.retry_after = retry_after
        self.body = body

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.message}" if self.status else self.message

    @property
    def rate_limited(self) -> bool:
        return self.fault == "rate_limit"

    @property
    def quota_exhausted(self) -> bool:
        return self.fault == "quota"

    @property
    def context_overflow(self) -> bool:
        return self.fault == "context_overflow"


class AuthError(ProviderError):
    """There is no credential, or it was not accepted."""


class ConnectionFailed(ProviderError):
    """No response came: the host could not be reached, or hung up before answering."""

    hung_up = False


class TruncatedStream(Error):
    """The reply ended before its completion mark."""


class MalformedStream(Error):
    """The reply is corrupt, or claims tool calls and holds no complete one.

    When it `is_about_calls`, `raw_arguments` has the text of each broken one, to show to the model.
    """

    #: The frame or body that could not be read. It is the model's output, so not in the text.
    frame: bytes | None = None

    def __init__(self, message: str, raw_arguments: tuple[str, ...] | None = None) -> None:
        super().__init__(message)
        self.raw_arguments = raw_arguments or ()
        self.is_about_calls = raw_arguments is not None


class StreamTimeout(Error):
    """A deadline in `Timeouts` passed, or the HTTP client's own timeout."""

    is_the_clients = False


class LimitExceeded(Error):
    """The reply went past one of the `Limits`."""


class InvalidAnswer(Error):
    """No valid value or verdict came. The text never quotes the reply, which is in `partial`."""


@contextmanager
def users_code() -> Iterator[None]:
    """Mark an error that is raised inside as a user's own, so that no provider is blamed."""
    try:
        yield
    except Error as error:
        error.from_stage = True
        raise
