"""A failure in the client's own form: as a response, or as the end of a stream that has begun."""

from math import ceil

from tailrace.adapters.protocols.record import Protocol
from tailrace.adapters.providers.client_quirks import assumed_wait, parses_error_messages
from tailrace.adapters.translation.client import Client
from tailrace.adapters.translation.clients import client_for
from tailrace.adapters.translation.failures import FailureReport
from tailrace.pipeline.errors import Error, ProviderError, StreamTimeout
from tailrace.pipeline.jsontext import dumps
from tailrace.stages.resend.retry import is_transient
from tailrace.transport.answer import HttpAnswer
from tailrace.transport.failures import NO_RETRY, status_of


class ReportedInStream(Error):
    """A stream has failed, and has said so itself."""


class UnreadStreamFailed(ConnectionAbortedError):
    """A stream in an unknown framing has failed. It can take no error event, so it is cut."""


def answer_for(protocol: Protocol, error: Exception, status: int | None = None) -> HttpAnswer:
    """Make the response to a client of this protocol."""
    failure = FailureReport.of(error, status or _status(error))
    headers = [("content-type", "application/json")]
    if status or not (isinstance(error, Error) and is_transient(error)):
        headers.append(NO_RETRY)
    if (wait := failure.retry_after) is not None:
        headers += [("retry-after", str(ceil(wait))), ("retry-after-ms", str(ceil(wait * 1000)))]
    body = client_for(protocol.name).error_body(failure)
    return HttpAnswer(failure.status, headers, dumps(body), error=error)


def with_wait(answer: HttpAnswer, user_agent: str) -> HttpAnswer:
    """Add a time to a rate limit that has none, for a client that would not wait otherwise."""
    error = answer.error
    if isinstance(error, ProviderError) and error.rate_limited and error.retry_after is None:
        if wait := assumed_wait(user_agent):
            return answer._replace(headers=[*answer.headers, ("retry-after", str(wait))])
    return answer


def event_for(protocol: Protocol, error: Exception, user_agent: str) -> bytes:
    """Make the event by which a client of this protocol knows that its stream has failed."""
    failure = FailureReport.of(error, _status(error))
    if failure.kind == "overflow" and parses_error_messages(user_agent):
        message = dumps({"type": "error", **Client.error_body(failure)}).decode()
        failure = failure._replace(message=message)
    return client_for(protocol.name).error_frames(failure)


def _status(error: Exception) -> int:
    if not isinstance(error, Error):
        return 500
    return 504 if isinstance(error, StreamTimeout) else status_of(error, has_acted=False)
