"""Masks regular expressions in requests and replies."""

import re
import sys

from tailrace.pipeline.errors import Error, InvalidRequest, MalformedStream, ProviderError
from tailrace.pipeline.messages import Json
from tailrace.pipeline.outcome import Outcome
from tailrace.pipeline.request import Request
from tailrace.pipeline.stage import Processor, Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.reply.redaction.masker import Masker
from tailrace.stages.reply.redaction.processor import Redactor
from tailrace.stages.reply.redaction.requests import masked_request
from tailrace.stages.reply.redaction.scanners import Search


class Redact(Stage):
    """Puts `mask` in the place of each match of `patterns`, however a stream is cut.

    A reply's text is held back only while it could still become a match. With a `max_length`, what
    has not become one within that many characters is let go, so a longer match can get through.
    """

    name = "redact"
    acts_for_user = True

    def __init__(
        self,
        *patterns: str | re.Pattern[str],
        mask: str = "[redacted]",
        max_length: int | None = None,
    ) -> None:
        if not patterns:
            raise InvalidRequest("Redact needs at least one pattern")
        if not isinstance(mask, str) or not mask.strip():
            raise InvalidRequest("mask must be a string that is not blank")
        if max_length is not None and (type(max_length) is not int or max_length < 1):
            raise InvalidRequest("max_length must be a whole number above 0, or None")
        self._search = Search.of(patterns, mask, max_length or sys.maxsize)
        self._masker = Masker(self._search)

    def prepare(self, request: Request, turn: Turn) -> Request:
        masked = masked_request(request, self._masker, turn)
        if masked is not request:
            turn.notify_once("redacted", "masked text in the request")
        return masked

    def processor(self, turn: Turn) -> Processor:
        return Redactor(turn, self._search, self._masker)

    def clears(self, fields: Json) -> bool:
        return self._masker.fields(fields) is fields

    def on_end(self, turn: Turn, outcome: Outcome) -> None:
        """Mask what an error quotes. Its `partial` is made of events, which are masked already."""
        error, masker = outcome.error, self._masker
        if not isinstance(error, Error):
            return
        quoted: list[object] = [error.args]
        error.args = tuple(map(masker.value, error.args))
        if isinstance(error, MalformedStream):
            quoted += error.raw_arguments, (error.frame or b"").decode(errors="replace")
            error.raw_arguments = tuple(map(masker.arguments, error.raw_arguments))
            error.frame = None  # It may hold a part of a match, which no pattern would find.
        if isinstance(error, ProviderError):
            quoted.append(error.body)
            error.message, error.body = masker.text(error.message), masker.fields(error.body)
        turn.attempt.holds_secret |= masker.fields(quoted) is not quoted
