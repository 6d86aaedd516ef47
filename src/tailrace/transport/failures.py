"""How a failure reaches the SDK, and how its retries are kept from multiplying ours."""

import threading
from collections import OrderedDict
from functools import cache
from time import monotonic
from typing import Any, cast

from tailrace.pipeline.errors import (
    AuthError,
    ConnectionFailed,
    Error,
    InvalidRequest,
    StreamTimeout,
    TruncatedStream,
)
from tailrace.pipeline.jsontext import dumps

NO_RETRY = ("x-should-retry", "false")
_REMEMBERED_SECONDS = 60
_REMEMBERED_REQUESTS = 4096
_LIBRARY_ERRORS = {
    ConnectionFailed: "ConnectError",
    StreamTimeout: "ReadTimeout",
    TruncatedStream: "RemoteProtocolError",
}


class RecentFailures:
    """Requests whose retries ran out. The same one again, soon after, is the caller's own retry."""

    def __init__(self) -> None:
        self._until: OrderedDict[int, float] = OrderedDict()
        self._lock = threading.Lock()

    def has(self, request: Any) -> bool:
        return bool(self._until) and self._until.get(_identity(request), 0) > monotonic()

    def add(self, request: Any) -> None:
        with self._lock:
            self._until[_identity(request)] = monotonic() + _REMEMBERED_SECONDS
            if len(self._until) > _REMEMBERED_REQUESTS:
                self._until.popitem(last=False)

    def discard(self, request: Any) -> None:
        if self._until:
            with self._lock:
                self._until.pop(_identity(request), None)


def _identity(request: Any) -> int:
    return hash((str(request.url), request.content))


def for_library(error: Error, library: Any) -> Exception:
    """What the client would have raised without us, or an error that is both ours and its."""
    if isinstance(error.__cause__, library.HTTPError):
        cause: Exception = error.__cause__
        return cause
    name = _LIBRARY_ERRORS.get(type(error))
    if name is None:
        return error
    if isinstance(error, ConnectionFailed) and "Timeout" in str(error):
        name = "ConnectTimeout"
    both = _both(cast(Any, type(error)), getattr(library, name))(str(error))
    both.__dict__.update(error.__dict__)
    both.__cause__ = error.__cause__
    return both


@cache
def _both(ours: Any, theirs: Any) -> type[Exception]:
    return type(ours.__name__, (ours, theirs), {"__module__": "tailrace"})


def stand_in(error: Error) -> tuple[int, bytes]:
    """A status and a body, in a shape that every SDK reads, for a failure that had no response."""
    status = (
        401 if isinstance(error, AuthError) else 400 if isinstance(error, InvalidRequest) else 502
    )
    detail = {"type": type(error).__name__, "code": status, "message": f"tailrace: {error}"}
    return status, dumps({"type": "error", "error": detail})
