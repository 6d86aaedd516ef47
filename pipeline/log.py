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
        fields = {"event": "", **self._fields}
        line = " ".join(f"{name}={_logfmt(value)}" for name, value in fields.items())
        # A model's name is its caller's text, and must not reach a terminal as an escape.
        return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", "?", line)


def _logfmt(value: object) -> str:
    text = "" if value is None else str(value).lower() if type(value) is bool else str(value)
    if re.search('[ ="]', text):
        text = '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'
    return text.replace("\n", "\\n")
