"""Structured log lines on the stdlib logger `tailrace`. Nothing is configured globally."""

import logging
import re

logger = logging.getLogger("tailrace")


def log(level: int, event: str, **fields: object) -> None:
    """Log kinds, counts and exception types only: never a prompt, model output or key."""
    if logger.isEnabledFor(level):
        fields["event"] = event
        logger.log(level, "%s", _Line(fields), extra={"tailrace": fields})


class _Line:
    """A record's line, which is rendered only for a handler that asks for its text."""

    def __init__(self, fields: dict[str, object]) -> None:
        self._fields = fields

    def __str__(self) -> str:
        from structlog.processors import LogfmtRenderer  # It costs start-up time and megabytes.

        render = LogfmtRenderer(key_order=["event"], bool_as_flag=False)
        # A model's name is its caller's text, and must not reach a terminal as an escape.
        return re.sub(
            r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", "?", render(logger, "", dict(self._fields))
        )
