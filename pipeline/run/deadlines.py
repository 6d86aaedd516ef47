"""The deadlines of one attempt."""

from math import inf
from time import monotonic

from tailrace.pipeline.errors import StreamTimeout
from tailrace.pipeline.turn import Settings, Turn

#: Stands for "the user gave no `timeouts=`". It is told from an equal value by identity.
DEFAULT_TIMEOUTS = Settings().timeouts
#: A model that thinks may show nothing of it, and so gets this many times as long.
_THINKING_FACTOR = 5


def clients_timeout(message: str) -> StreamTimeout:
    error = StreamTimeout(message)
    error.is_the_clients = True
    return error


class Watch:
    """Works out how long an attempt has left, from the times that its reader stamps here.

    `silence` is an HTTP client's own read timeout, which any bytes at all put off. A sender sets
    it where the HTTP library does not keep that timeout itself.
    """

    __slots__ = (
        "_first_event",
        "_idle",
        "_quiet",
        "_stall",
        "_turn",
        "answering",
        "bytes_at",
        "event_at",
        "opened_at",
        "silence",
    )

    def __init__(self, turn: Turn, silence: float | None = None) -> None:
        timeouts = turn.settings.timeouts
        self._turn = turn
        self._first_event = timeouts.first_event or inf
        self._stall = timeouts.stall or inf
        self._quiet = self._idle = inf
        self.silence = silence
        self.opened_at = self.event_at = self.bytes_at = monotonic()
        #: Whether content has begun. The stall deadline takes over from then on.
        self.answering = False

    @property
    def uses_defaults(self) -> bool:
        return self._turn.settings.timeouts is DEFAULT_TIMEOUTS

    @property
    def turn_started(self) -> float:
        return self._turn.started

    def extend_defaults(self, read_timeout: float | None) -> None:
        """Make the default deadlines at least as long as the HTTP client's read timeout."""
        if read_timeout is not None and self.uses_defaults:
            self._first_event = max(self._first_event, read_timeout)
            self._stall = max(self._stall, read_timeout)

    def hurry(self) -> None:
        """Give up early on a silent model, if another can be asked and the user set no deadline."""
        turn = self._turn
        if turn.silence and self.uses_defaults and not turn.may_have_acted():
            level = turn.request.thinking
            thinks = turn.profile.thinks_by_default if level is None else level != "off"
            # Keep-alives may stand for thinking that is not shown, so they earn a thinker's time.
            self._idle = turn.silence * _THINKING_FACTOR
            self._quiet = self._idle if thinks else turn.silence

    def restart_stall(self) -> None:
        """Count the stall from now, since it was the consumer that paused, not the provider."""
        self.event_at = self.bytes_at = monotonic()

    def left(self) -> float:
        return min(self._deadlines()) - monotonic()

    def next_check(self) -> float:
        """Return how long a timer may sleep, given that a stall could begin at any moment."""
        return min(self.left(), self._stall)

    def longest_wait(self) -> float:
        """Return the most that any read could be allowed, for a client with one fixed timeout."""
        events = max(self._first_event, self._stall)
        return min(events, (self._turn.deadline or inf) - monotonic())

    def turn_is_over(self) -> bool:
        return (self._turn.deadline or inf) <= monotonic()

    def error(self) -> StreamTimeout:
        """Return the error that names the earliest deadline."""
        events, silence, whole = self._deadlines()
        if whole < min(events, silence):
            return self._turn.overdue()
        if silence <= events:
            return clients_timeout(f"nothing was read for {self.silence} s (the client's timeout)")
        if self.answering:
            return StreamTimeout(f"the stream stalled for {self._stall} s (Timeouts.stall)")
        if events < self.opened_at + self._first_event:
            self._turn.was_hurried = True
            waited = self._quiet if events == self.bytes_at + self._quiet else self._idle
            return StreamTimeout(f"no output came in {waited:g} s (the fallback's silence)")
        return StreamTimeout(f"no output came in {self._first_event} s (Timeouts.first_event)")

    def _deadlines(self) -> tuple[float, float, float]:
        if self.answering:
            events = self.event_at + self._stall
        else:
            hurried = min(self.bytes_at + self._quiet, self.event_at + self._idle)
            events = min(self.opened_at + self._first_event, hurried)
        return events, self.bytes_at + (self.silence or inf), self._turn.deadline or inf
