"""What the rest of Tailrace needs from an HTTP library."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from tailrace.pipeline.errors import (
    ConnectionFailed,
    Error,
    InvalidRequest,
    LimitExceeded,
    TruncatedStream,
)
from tailrace.pipeline.run.deadlines import Watch

#: How long the end of a body may lag its last event before the connection is given up.
DRAIN_SECONDS = 0.1
#: The most that one read returns, and about the most that is read before other tasks get a turn.
#: It is what asyncio takes from a socket at once, so that such a read is not cut and copied again.
READ_BYTES = 256 * 1024
#: The same for a compressed body, where a few bytes on the wire can be thousands of frames.
INFLATED_BYTES = 16 * 1024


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
    #: Returns the next decompressed bytes, empty at the end. Raises once the watch's time is up.
    read: Callable[[], Awaitable[bytes]]

    def explain(self, cause: Exception) -> Error:
        """Turn an exception that `read` raised into Tailrace's error."""
        if isinstance(cause, Error):
            return cause
        error = TruncatedStream(f"the reply broke off ({type(cause).__name__})")
        error.__cause__ = cause
        return error

    @abstractmethod
    async def aclose(self, finished: bool = False) -> None:
        """Close, even while cancelled. After a `finished` reply, try to keep the connection."""

    async def read_error(self, limit: int) -> bytes:
        """Read as much of an error's body as can be had."""
        body = bytearray()
        with suppress(Exception):
            while len(body) <= limit and (chunk := await self.read()):
                body += chunk
        if len(body) > limit:
            raise LimitExceeded(
                f"the body of an HTTP {self.status} is over {limit} bytes (Limits.error_bytes)"
            )
        return bytes(body)


class Sender(ABC):
    def own_headers(self) -> Mapping[str, str]:
        """Return the headers that a caller's own client adds, which may hold credentials."""
        return {}

    @abstractmethod
    async def send(self, outgoing: Outgoing, watch: Watch) -> Response:
        """Send, and wait for the headers. Raises `ConnectionFailed` or `StreamTimeout`."""

    @abstractmethod
    async def aclose(self) -> None: ...


def client_timeouts(outgoing: Outgoing) -> Mapping[str, float | None]:
    """Return the timeouts that the caller's httpx client put on the original request."""
    return {} if outgoing.original is None else outgoing.original.extensions.get("timeout", {})


def connect_timeout(outgoing: Outgoing, watch: Watch, clients: float | None) -> float | None:
    """Choose between the client's connect timeout and ours, whose default never shortens it."""
    ours = outgoing.connect_timeout
    if clients is None:
        return ours
    return clients if ours is None or watch.uses_defaults else min(clients, ours)


def split(data: bytes, size: int) -> Iterator[bytes]:
    return (data[start : start + size] for start in range(0, len(data), size))


@contextmanager
def unusable_environment(bundle: str = "") -> Iterator[None]:
    """Report a bad proxy or certificate variable without its value, which may hold a password."""
    try:
        yield
    except OSError as error:
        own = f"the CA bundle {bundle!r}, " if bundle else ""
        said = f"{own}SSL_CERT_FILE or SSL_CERT_DIR cannot be used: {error.strerror}"
        raise InvalidRequest(said) from None
    except (ValueError, ImportError):
        said = "a proxy variable cannot be used: give an http(s) URL, or install httpx[socks]"
        raise InvalidRequest(said) from None


def connection_failed(url: str, cause: BaseException, hung_up: bool) -> ConnectionFailed:
    """Build the error. It names the cause by type, since a library's message may quote headers."""
    chain = [cause]
    while len(chain) < 8 and (inner := chain[-1].__cause__ or chain[-1].__context__):
        chain.append(inner)
    untrusted = next((link.verify_message for link in chain if hasattr(link, "verify_message")), "")
    named = chain[-1] if isinstance(chain[-1], OSError) else cause
    reason = f"bad certificate: {untrusted}" if untrusted else type(named).__name__
    host = url.split("/")[2].rpartition("@")[2]
    error = ConnectionFailed(f"no response from {host} ({reason})", transient=not untrusted)
    error.hung_up = hung_up
    return error


def client_closed() -> ConnectionFailed:
    return ConnectionFailed("the client was closed before the turn had ended")


async def close_iterator(chunks: Any) -> None:
    """Close an async iterator, unless another task is in it. Closing its connection ends that."""
    if hasattr(chunks, "aclose") and not getattr(chunks, "ag_running", False):
        await chunks.aclose()
