"""Says what went wrong in terms that every protocol has a form for."""

from typing import Literal, NamedTuple

from tailrace.pipeline.errors import ProviderError

Kind = Literal[
    "overflow", "rate_limit", "quota", "auth", "forbidden", "missing", "invalid", "busy", "server"
]
_BY_STATUS: dict[int, Kind] = {
    401: "auth",
    403: "forbidden",
    404: "missing",
    429: "rate_limit",
    503: "busy",
    529: "busy",
}
# Clients know an overflow by these words, and each by its own vendor's.
_OVERFLOW = "prompt is too long: your input exceeds the context window of this model"


class FailureReport(NamedTuple):
    """A failed turn, as a client is told of it."""

    status: int
    kind: Kind
    message: str
    retry_after: float | None = None

    @classmethod
    def of(cls, error: Exception, status: int) -> "FailureReport":
        """Describe an error. `status` is for one that has none of its own."""
        message, wait = f"tailrace: {error}", None
        if isinstance(error, ProviderError):
            wait = error.retry_after
            message = message if error.body is None else error.message
            if error.context_overflow:
                return cls(400, "overflow", f"{_OVERFLOW} ({message})")
            if error.quota_exhausted:
                return cls(429, "quota", message)
            if error.rate_limited:
                return cls(429, "rate_limit", message, wait)
            if error.status is not None and error.status >= 400:
                status = error.status
            elif "overloaded" in f"{error.code} {message}".lower():
                status = 503
        kind = _BY_STATUS.get(status, "server" if status >= 500 else "invalid")
        return cls(status, kind, message, wait)
