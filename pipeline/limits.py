"""How large a reply may be, and how long it may take."""

from tailrace.pipeline.messages import Value

MIB = 1024 * 1024


class Limits(Value, frozen=True, kw_only=True):
    """Past any of these, `LimitExceeded` is raised. Sizes are counted after decompression."""

    event_bytes: int = 64 * MIB
    message_bytes: int = 128 * MIB
    error_bytes: int = MIB
    json_depth: int = 200
    blocks: int = 10_000


class Timeouts(Value, frozen=True, kw_only=True):
    """Deadlines in seconds; None turns one off. Keep-alives do not count as events."""

    connect: float | None = 30
    first_event: float | None = 900
    stall: float | None = 900
    turn: float | None = None
