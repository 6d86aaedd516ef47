"""Structured log lines on the stdlib logger `tailrace`. Nothing is configured globally."""

import logging
import re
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
        # A model's name is its caller's text, and must not reach a terminal as an escape.
        line = re.sub(
            r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", "?", render(logger, method, dict(fields))
        )
        return (line,), {"extra": {"tailrace": fields}}

    return structlog.stdlib.BoundLogger(logger, [to_stdlib], {})
