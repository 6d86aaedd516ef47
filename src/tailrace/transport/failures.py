"""How a failure reaches the SDK, and how its retries are kept from multiplying ours."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from tailrace.adapters.providers.sdks import sdk_errors
from tailrace.pipeline.errors import (
    AuthError,
    ConnectionFailed,
    Error,
    InvalidRequest,
    ProviderError,
    StreamTimeout,
    TruncatedStream,
)
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.outcome import Outcome
from tailrace.pipeline.stage import Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.reply.call_guard import CutCall
from tailrace.stages.resend.retry import is_transient
from tailrace.transport.answer import HttpAnswer
from tailrace.transport.recent import Recent
from tailrace.transport.runtimes import Habits

#: The openai and anthropic SDKs obey this.
NO_RETRY = ("x-should-retry", "false")
#: Gives a request's hash. That takes a pass over its body, so it is asked for only when needed.
Identity = Callable[[], int]


class RecentFailures:
    """Requests whose retries ran out. The same one again, soon after, is the caller's own retry."""

    def __init__(self) -> None:
        self._recent = Recent()

    def has(self, identity: Identity) -> bool:
        return bool(self._recent) and identity() in self._recent

    def add(self, identity: Identity) -> None:
        self._recent.add(identity())

    def discard(self, identity: Identity) -> None:
        if self._recent:
            self._recent.discard(identity())


class TrackFailure(Stage):
    """Tells the recent failures how one request ended."""

    def __init__(self, recent: RecentFailures, identity: Identity) -> None:
        self._recent = recent
        self._identity = identity

    def on_end(self, turn: Turn, outcome: Outcome) -> None:
        if outcome.status == "completed":
            self._recent.discard(self._identity)
        elif isinstance(error := outcome.error, Error) and is_transient(error):
            self._recent.add(self._identity)


def says_retry(headers: Mapping[str, str]) -> bool:
    """Say whether an SDK has marked a request as one that it is sending again."""
    return headers.get("x-stainless-retry-count", "0") != "0"


def is_raised(error: Error, has_acted: bool) -> bool:
    """Say whether a failure is the client's usual exception, which its SDK will retry.

    Without Tailrace's deadline there would have been none, so that must not repeat an effect.
    """
    if isinstance(error, StreamTimeout):
        return error.is_the_clients or not has_acted
    return isinstance(error, ConnectionFailed)


def for_library(error: Error, library: Any) -> Exception:
    """Make the error also an instance of what the client would have raised without us."""
    theirs = _their_class(error, library)
    if theirs is None or error.from_stage:
        return error
    return as_also(error, theirs)


def as_also(error: Error, theirs: type) -> Exception:
    """Copy an error into a class that is both its own and another library's."""
    kind = _both(type(error), theirs)  # type: ignore[arg-type]
    both = kind.__new__(kind)  # Their constructor may want other arguments.
    both.args = (str(error),)
    both.__dict__.update(error.__dict__, _request=None)  # httpx's would have set that.
    return both


def _their_class(error: Error, library: Any) -> Any:
    if isinstance(error.__cause__, library.RequestError):
        return type(error.__cause__)
    if isinstance(error, ConnectionFailed) and not error.hung_up:
        return library.ConnectTimeout if "Timeout" in str(error) else library.ConnectError
    if isinstance(error, ConnectionFailed | TruncatedStream):
        return library.RemoteProtocolError
    return library.ReadTimeout if isinstance(error, StreamTimeout) else None


@cache
def _both(ours: type, *theirs: type) -> type[Exception]:
    # Pickle cannot find a class that is made at run time, so a copy is only ours.
    members = {"__module__": "tailrace", "__reduce__": lambda error: (ours, error.args)}
    return type(ours.__name__, (ours, *theirs), members)


def refuse(error: Exception, habits: Habits) -> HttpAnswer:
    """Answer for a user's stage, in a way that nobody retries or falls back from."""
    if not habits.falls_back_from_4xx:
        return error_answer(error, 400)
    refusal: Any = _both(InvalidRequest, *sdk_errors())(str(error))
    refusal.from_stage = True
    raise refusal from error


def status_of(error: Error, has_acted: bool) -> int:
    """Choose a status. Runtimes retry a 502, so it is only for what could go better again."""
    if isinstance(error, AuthError | InvalidRequest):
        return 401 if isinstance(error, AuthError) else 400
    return 422 if has_acted or isinstance(error, CutCall) else 502


def error_answer(error: Exception, status: int) -> HttpAnswer:
    """Make a response, in a shape that every SDK reads, for a failure with no HTTP error."""
    detail = {"type": type(error).__name__, "code": status, "message": f"tailrace: {error}"}
    if isinstance(error, ProviderError) and isinstance(error.body, dict):
        detail |= given if isinstance(given := error.body.get("error"), dict) else {}
    may_pass = status == 502 and isinstance(error, Error) and is_transient(error)
    headers = [("content-type", "application/json"), *([] if may_pass else [NO_RETRY])]
    content = dumps({"type": "error", "error": detail})
    return HttpAnswer(status, headers, content, {"tailrace_error": error}, error)
