"""Sends through a boto3 client, with its signer, hooks, connections, proxy and TLS settings."""

from collections.abc import Generator
from contextlib import suppress
from copy import copy
from math import inf
from typing import Any, NamedTuple

from botocore import exceptions as boto
from botocore.compat import set_socket_timeout
from urllib3.exceptions import ReadTimeoutError

from tailrace.adapters.http import timer_thread
from tailrace.adapters.http.base import (
    DRAIN_SECONDS,
    READ_BYTES,
    Outgoing,
    Response,
    Sender,
    connection_failed,
    split,
)
from tailrace.adapters.http.deadline_timer import DeadlineTimer
from tailrace.adapters.http.httpx_responses import timeout_error
from tailrace.adapters.providers.aws.credentials import explain
from tailrace.pipeline.credentials import LoginRequired
from tailrace.pipeline.errors import Error
from tailrace.pipeline.run.deadlines import Watch


class Call(NamedTuple):
    """An operation's model, and botocore's dict of the request before it is signed."""

    operation: Any
    request: dict[str, Any]


class Parsed(NamedTuple):
    """What botocore made of a response."""

    http: Any
    fields: dict[str, Any]


class BotocoreSender(Sender):
    """Sends the `Call` that is an `Outgoing`'s `original`, with the `Outgoing`'s content."""

    def __init__(self, client: Any) -> None:
        # botocore has no public way to send on a client's connections.
        self._endpoint = client._endpoint
        self._read_timeout = client.meta.config.read_timeout

    async def send(self, outgoing: Outgoing, watch: Watch) -> Response:
        operation, request = outgoing.original
        timeout = request["context"].get("read_timeout", self._read_timeout)
        watch.extend_defaults(timeout)
        if (left := watch.left()) <= 0:
            raise watch.error()
        if is_shortened := left < (timeout or inf):
            request["context"]["read_timeout"] = left
        streams = operation.has_streaming_output or operation.has_event_stream_output
        # botocore would parse a reply that may yet be mended or retried, and raise at a broken one.
        unparsed = copy(operation)
        unparsed.output_shape = None
        try:
            made = self._endpoint.make_request(unparsed, request | {"body": outgoing.content})
        except (boto.ConnectionError, boto.HTTPClientError) as error:
            if watch.left() <= 0:
                raise watch.error() from error
            hung_up = isinstance(error, boto.HTTPClientError)
            raise connection_failed(outgoing.url, error, hung_up) from error
        except (boto.BotoCoreError, boto.ClientError) as error:
            if not isinstance(dead := explain(error), LoginRequired):
                raise
            dead.fault = "credential_expired"
            raise dead from error
        parsed = Parsed(*made)
        is_read = parsed.http.status_code >= 300 or not streams
        if is_shortened and not is_read:
            with suppress(AttributeError, OSError):  # The timer keeps the deadlines from here on.
                set_socket_timeout(parsed.http.raw, timeout)
        return _BotocoreResponse(parsed, watch, is_read)

    async def aclose(self) -> None:
        """Close nothing: the connections are the client's."""


class _BotocoreResponse(Response):
    """Reads in the caller's thread. A timer ends an overdue read by shutting down its socket."""

    def __init__(self, parsed: Parsed, watch: Watch, is_read: bool) -> None:
        self.status, self.headers = parsed.http.status_code, parsed.http.headers
        self.extensions = parsed
        self._raw = None if is_read else parsed.http.raw
        self._watch = watch
        self._error: Error | None = None
        self._chunks = self._read_all()
        self.read = self._read
        self._timer = None if is_read else DeadlineTimer(watch, self, timer_thread.call_later)

    async def _read(self) -> bytes:
        return next(self._chunks, b"")

    def _read_all(self) -> Generator[bytes]:
        if self._raw is None:
            yield from split(self.extensions.http.content, READ_BYTES)
            return
        for chunk in self._raw.stream():
            if self._error is not None:
                break
            if chunk:
                yield chunk
        if self._error is not None:  # A socket that was shut down can look like the body's end.
            raise self._error

    def explain(self, cause: Exception) -> Error:
        if self._error is None and isinstance(cause, ReadTimeoutError):
            self._error = timeout_error(self._watch)
            self._error.__cause__ = cause
        return self._error or super().explain(cause)

    def is_reading(self) -> bool:
        return bool(self._chunks.gi_running)  # type: ignore[attr-defined]

    def abort(self, error: Error) -> None:
        self._error = error
        self._shut_down()

    def _shut_down(self) -> None:
        with suppress(Exception):  # The connection may be back in its pool, or be a hook's stub.
            self.extensions.http.raw.shutdown()

    async def aclose(self, finished: bool = False) -> None:
        if self._raw is None or self._timer is None:
            return
        self._timer.cancel()
        if self.is_reading():  # In another thread, which closing alone would not wake.
            self._shut_down()
        elif finished:  # Until its body's end is read, the connection cannot be used again.
            timer = timer_thread.call_later(DRAIN_SECONDS, self._shut_down)
            with suppress(Exception):
                next(self._chunks, None)
            timer.cancel()
        with suppress(AttributeError):
            self._raw.close()
            self._raw.release_conn()
