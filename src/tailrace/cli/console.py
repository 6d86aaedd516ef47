"""What a gateway prints while it serves."""

import logging
import os
import threading
from collections import deque
from contextlib import suppress

from tailrace.cli.terminal import one_line
from tailrace.pipeline.log import logger
from tailrace.pipeline.outcome import Outcome
from tailrace.pipeline.stage import Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.resend.retry import describe

_GATHERING_SECONDS = 0.05
_LINES_HELD = 10_000


class Console(logging.Handler):
    """Prints lines and warnings from a thread, so that a full pipe never stops a stream."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._lines: deque[str] = deque(maxlen=_LINES_HELD)
        self._is_due = threading.Event()
        self._is_closed = threading.Event()
        self._thread = threading.Thread(target=self._print, daemon=True)
        self._thread.start()
        logger.addHandler(self)

    def say(self, line: str) -> None:
        self._lines.append(line)
        if not self._is_due.is_set():
            self._is_due.set()

    def emit(self, record: logging.LogRecord) -> None:
        fields = dict(getattr(record, "tailrace", None) or {"event": record.getMessage()})
        parts = record.levelname.lower(), fields.pop("event"), fields.pop("detail", "")
        others = ", ".join(f"{name} {value}" for name, value in fields.items())
        self.say(one_line(": ".join(filter(None, parts)) + (others and f" ({others})")))

    def close(self) -> None:
        if not self._is_closed.is_set():
            logger.removeHandler(self)
            self._is_closed.set()
            self._is_due.set()
            self._thread.join(1)

    def _print(self) -> None:
        with suppress(OSError):
            while self._lines or not self._is_closed.is_set():
                self._is_due.wait()
                self._is_closed.wait(_GATHERING_SECONDS)
                if not self._is_closed.is_set():
                    self._is_due.clear()
                # In one write, since each one takes the interpreter from the event loop.
                lines = [f"{self._lines.popleft()}\n" for _ in range(len(self._lines))]
                data = "".join(lines).encode(errors="backslashreplace")
                while data:
                    # Not sys.stderr, since a thread that is stuck in that would stop the exit.
                    data = data[os.write(2, data) :]


class TurnLine(Stage):
    """Says how each turn went, in one line that holds none of its text."""

    def __init__(self, console: Console) -> None:
        self._say = console.say

    def on_end(self, turn: Turn, outcome: Outcome) -> None:
        stats, usage, error = outcome.stats, outcome.stats.usage, outcome.error
        ending: object = outcome.message.finish if outcome.status == "completed" else outcome.status
        if error is not None:
            ending = f"failed: {describe(error)}"
        first = "-" if stats.time_to_first_token is None else f"{stats.time_to_first_token:.2f}s"
        cached = f" ({usage.cached_tokens} cached)" if usage.cached_tokens else ""
        kinds = ", ".join(dict.fromkeys(notice.kind for notice in turn.notices))
        self._say(
            f"{one_line(turn.target.model)}  {ending}  first token {first}"
            f"  tokens {_count(usage.input_tokens)} in{cached}, {_count(usage.output_tokens)} out"
            f"  attempts {stats.attempts}  repairs {stats.repairs}" + (kinds and f"  [{kinds}]")
        )


def _count(tokens: int | None) -> object:
    return "-" if tokens is None else tokens
