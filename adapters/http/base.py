"""What the rest of Tailrace needs from an HTTP library."""

import ssl
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from tailrace.pipeline.errors import ConnectionFailed, Error, LimitExceeded, TruncatedStream
from tailrace.pipeline.watch import Watch

#: How long the end of a body may lag its last event before the connection is given up.
DRAIN_SECONDS = 0.1


class Outgoing(NamedTuple):
    """A POST. `original` is the httpx request that it stands for, in a transport."""

    url: str
    headers: Mapping[str, str]
    content: bytes
    connect_timeout: float | None
    original: Any = None


class Response(ABC):
    """A response whose body has not been read. Redirects are never followed."""

    status: int
    headers: Mapping[str, str]
    #: The next decompressed bytes, empty at the end. Raises once the watch's time is up.
    read: Callable[[], Awaitable[bytes]]

    def salvage(self) -> bytes:
        """What had arrived, unread, when `read` raised."""
        return b""

    def explain(self, cause: Exception) -> Error:
        """What it means that `read` raised this."""
        if isinstance(cause, Error):
            return cause
        error = TruncatedStream(f"the reply broke off ({type(cause).__name__})")
        error.__cause__ = cause
        return error

    @abstractmethod
    async def aclose(self, finished: bool = False) -> None:
        """Works while cancelled. After a `finished` reply, it tries to keep the connection."""

    async def read_error(self, limit: int) -> bytes:
        """As much of an error's body as can be had."""
        body = bytearray()
        try:
            while len(body) <= limit and (chunk := await self.read()):
                body += chunk
        except Exception:
            body += self.salvage()
        if len(body) > limit:
            raise LimitExceeded(
                f"the body of an HTTP {self.status} is over {limit} bytes (Limits.error_bytes)"
            )
        return bytes(body)


class Sender(ABC):
    @abstractmethod
    async def send(self, outgoing: Outgoing, watch: Watch) -> Response:
        """Raises `ConnectionFailed` or `StreamTimeout`."""

    @abstractmethod
    async def aclose(self) -> None: ...


def connection_failed(url: str, cause: BaseException, hung_up: bool) -> ConnectionFailed:
    """Names the cause by type, since a library's own message may quote headers."""
    root: BaseException = cause
    for _ in range(8):
        if isinstance(root, ssl.SSLCertVerificationError) or not (
            root.__cause__ or root.__context__
        ):
            break
        root = root.__cause__ or root.__context__ or root
    untrusted = isinstance(root, ssl.SSLCertVerificationError)
    reason = (
        getattr(root, "verify_message", None)
        or type(root if isinstance(root, OSError) else cause).__name__
    )
    host = url.split("/")[2].rpartition("@")[2]
    error = ConnectionFailed(f"no response from {host} ({reason})", transient=not untrusted)
    error.hung_up = hung_up
    return error
