"""What a gateway is given to run."""

from typing import TYPE_CHECKING, Annotated, NamedTuple

from msgspec import Meta

from tailrace.gateway.routes import Routes
from tailrace.pipeline.limits import MIB
from tailrace.pipeline.messages import Value

if TYPE_CHECKING:
    from tailrace.gateway.redis_store import RedisStore

_Seconds = Annotated[float, Meta(gt=0, le=1e9)]
_Count = Annotated[int, Meta(gt=0, lt=2**31)]


class ServerSettings(Value, frozen=True, kw_only=True):
    """The `[server]` table of a gateway's file. Times are in seconds."""

    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8747
    allowed_hosts: tuple[str, ...] = ()
    keep_alive: _Seconds = 10
    drain_timeout: Annotated[float, Meta(ge=0, le=1e9)] = 25
    #: For a connection to send its next request's headers. Longer than a proxy keeps one idle.
    idle_timeout: _Seconds = 75
    body_timeout: _Seconds = 60
    #: For a client to read any of its reply.
    send_timeout: _Seconds = 300
    max_body_bytes: _Count = 64 * MIB
    max_header_bytes: _Count = 16 * 1024
    max_headers: _Count = 128


class Plan(NamedTuple):
    """A gateway's whole configuration. Clients must give one of `keys`, if there are any."""

    routes: Routes
    server: ServerSettings
    keys: tuple[str, ...] = ()
    shared_store: "RedisStore | None" = None
