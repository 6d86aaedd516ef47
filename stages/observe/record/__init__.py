"""Keeps turns as files that `tailrace replay` reads."""

import logging
import os
import re
from collections.abc import Awaitable
from typing import Literal, get_args

import anyio.to_thread
import msgspec

from tailrace.pipeline import errors
from tailrace.pipeline.attempt import Attempt, masked
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.outcome import Outcome
from tailrace.pipeline.recording import REPLY, REQUEST, TURN, Failure, RecordedTurn
from tailrace.pipeline.run.waiting import BlockingHost
from tailrace.pipeline.stage import Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.observe.record.credentials import without_credentials
from tailrace.stages.observe.record.folder import Folder

Keep = Literal["failed", "repaired", "all"]
#: What reading the same bytes raises again. A subclass is some door's or stage's own.
_IN_BYTES = (errors.TruncatedStream, errors.MalformedStream, errors.LimitExceeded)
# The body is kept decompressed and whole, so the headers about its bytes are no longer true.
_LEFT_OUT = r"auth|key|token|secret|cookie|session|location|-encoding|content-length"


class Record(Stage):
    """Keeps the last attempt of a turn in `folder`: its request, and its reply's raw bytes.

    `keep` is "failed", "repaired" for those turns too, or "all". The oldest recordings are removed
    to stay within `max_bytes`. One that cannot be written gives a notice, and fails nothing.
    """

    name = "record"

    def __init__(
        self, folder: str | os.PathLike[str], keep: Keep = "failed", max_bytes: int = 100 * 2**20
    ) -> None:
        if keep not in get_args(Keep):
            raise errors.InvalidRequest(f"keep must be one of {', '.join(get_args(Keep))}")
        if type(max_bytes) is not int or max_bytes <= 0:
            raise errors.InvalidRequest("max_bytes must be a whole number above 0")
        if not isinstance(folder, str | os.PathLike) or "\0" in str(folder):
            raise errors.InvalidRequest("folder must be a path")
        self._keep = keep
        self._folder = Folder(folder, max_bytes)

    def on_attempt(self, turn: Turn) -> None:
        tape = _Tape(turn.attempt, self._folder.max_bytes)
        # This one may be called off before it is sent, and then the one before it is the last.
        turn.state[self] = (self._last_sent(turn), tape)

    def on_end(self, turn: Turn, outcome: Outcome) -> Awaitable[None] | None:
        tape, turn.attempt.on_bytes = self._last_sent(turn), None
        is_repaired = self._keep == "repaired" and outcome.stats.repairs
        if tape is None or not (outcome.error or is_repaired or self._keep == "all"):
            return None
        if not isinstance(turn.host, BlockingHost):
            return self._save_in_thread(turn, outcome, tape)
        _report(turn, self._save(turn, outcome, tape))
        return None

    def _last_sent(self, turn: Turn) -> "_Tape | None":
        tapes = reversed(turn.state.pop(self, ()))
        return next((tape for tape in tapes if tape and tape.attempt.content), None)

    async def _save_in_thread(self, turn: Turn, outcome: Outcome, tape: "_Tape") -> None:
        """Save in a thread, so that a slow disk does not hold up the other turns on the loop."""
        _report(turn, await anyio.to_thread.run_sync(self._save, turn, outcome, tape))

    def _save(self, turn: Turn, outcome: Outcome, tape: "_Tape") -> str | None:
        """Write a recording, or return why that could not be done."""
        attempt = tape.attempt
        request, found = without_credentials(attempt.content)
        secrets = (*attempt.secrets, *found)
        reply = masked(given := b"".join([_head(attempt), *tape.chunks]), secrets)
        is_altered = given.startswith(b"\0") and reply != given  # Binary frames have checksums.
        if attempt.holds_secret:  # It may be spread over many frames, so it cannot be masked.
            reply, is_altered = _head(attempt), True
        about = msgspec.json.format(dumps(_about(turn, outcome, attempt, is_altered))) + b"\n"
        files = {TURN: masked(about, secrets), REQUEST: masked(request, secrets), REPLY: reply}
        try:
            self._folder.add(turn.id, files, is_whole=tape.room >= 0)
        except OSError as error:
            return error.strerror or type(error).__name__
        return None


class _Tape:
    """Keeps an attempt's response for as long as there is `room`."""

    def __init__(self, attempt: Attempt, room: int) -> None:
        self.attempt = attempt
        self.room = room
        self.chunks: list[bytes] = []
        self._next, attempt.on_bytes = attempt.on_bytes, self._add

    def _add(self, chunk: bytes) -> None:
        self.room -= len(chunk)
        if self.room >= 0:
            self.chunks.append(chunk)
        if self._next is not None:
            self._next(chunk)


def _report(turn: Turn, problem: str | None) -> None:
    if problem is not None:
        turn.notify("not_recorded", f"the turn was not recorded: {problem}", logging.WARNING)


def _head(attempt: Attempt) -> bytes:
    """Write a refusal's status and headers as curl does. A reply's file has only its body."""
    if attempt.status is None or attempt.status < 300:
        return b""
    headers = {
        n.lower(): v for n, v in attempt.headers.items() if not re.search(_LEFT_OUT, n, re.I)
    }
    lines = (
        f"{name}: {value}\n" for name, value in (headers | (attempt.rate_limits or {})).items()
    )
    return f"HTTP/1.1 {attempt.status}\n{''.join(lines)}\n".encode(errors="replace")


def _about(turn: Turn, outcome: Outcome, attempt: Attempt, is_altered: bool) -> RecordedTurn:
    return RecordedTurn(
        protocol=turn.target.protocol,
        framer=attempt.framer,
        model=turn.target.model,
        status=attempt.status,
        failure=_failure(outcome.error, attempt, is_altered) if outcome.error else None,
        profile=turn.target.reply_profile(outcome.message.model),
        limits=turn.settings.limits,
        disabled=tuple(sorted(turn.settings.disabled)),
        endpoint=turn.target.endpoint,
        request_id=attempt.request_id,
        attempts=turn.attempts,
        notices=tuple(turn.notices),
    )


def _failure(error: Exception, attempt: Attempt, is_altered: bool) -> Failure:
    if not isinstance(error, errors.Error):
        return Failure(type(error).__name__, outside=True)  # Its text could hold anything.
    kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    is_read = attempt.status is not None and (
        isinstance(error, errors.ProviderError)
        or (attempt.status < 300 and type(error) in _IN_BYTES)
    )
    is_shown = is_read and error is attempt.error and error is not attempt.cut_by
    return Failure(
        kind.__name__, str(error), outside=error.from_stage or is_altered or not is_shown
    )
