"""Structured log lines on the stdlib logger `tailrace`. Nothing is configured globally."""

import logging
from functools import cache
from typing import Any

logger = logging.getLogger("tailrace")


def log(level: int, event: str, **fields: object) -> None:
    """Log kinds, counts and exception types only: never a prompt, model output or key."""
    if logger.isEnabledFor(level):
        _structured().log(level, event, **fields)


@cache
def _structured() -> Any:
    import structlog  # Slow to import, and most processes never log a line.

    render = structlog.processors.LogfmtRenderer(key_order=["event"], bool_as_flag=False)

    def to_stdlib(_: Any, method: str, fields: Any) -> Any:
        return (render(logger, method, dict(fields)),), {"extra": {"tailrace": fields}}

    return structlog.stdlib.BoundLogger(logger, [to_stdlib], {})
