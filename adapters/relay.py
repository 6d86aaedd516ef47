"""Passes a stream's frames on as they came, until a stage changes their events. No I/O."""

from collections import deque

from tailrace.adapters.decoder import SHAPE_ERRORS, Decoder
from tailrace.adapters.protocols import writer_for
from tailrace.adapters.reader import Reader
from tailrace.adapters.writer import payload_of
from tailrace.pipeline.chain import Chain
from tailrace.pipeline.errors import Error, LimitExceeded, MalformedStream, ProviderError
from tailrace.pipeline.events import BlockDelta, Event
from tailrace.pipeline.messages import Json
from tailrace.pipeline.stream import Tally
from tailrace.pipeline.watch import Watch

# SDKs that split decoded text into lines would cut an event at these.
_LINE_LOOKALIKES = {"\u2028": rb"\u2028", "\u2029": rb"\u2029", "\x85": rb"\u0085"}


class Relay(Reader):
    """A frame waits until the stages emit its events, and is forwarded if they are the same.

    At the first difference, the protocol's writer takes over for the rest of the stream.
    With `delegated`, the caller runs more stages on what `feed` returns, and reports to `gave`.
    """

    def __init__(
        self, decoder: Decoder, chain: Chain, watch: Watch, reasoning_field: str, delegated: bool
    ) -> None:
        super().__init__(decoder, chain, watch)
        self.tally = Tally(decoder.turn)
        self._writer = writer_for(decoder.protocol)(decoder, self.tally.block, reasoning_field)
        self._delegated = delegated
        self._ready: list[bytes] = []
        self._rewriting = False
        self._held: deque[bytes] = deque()
        self._held_bytes = 0
        #: So many more of the held frames may go once so many events in all have been matched.
        self._releases: deque[tuple[int, int]] = deque()
        self._undecided = 0
        self._expected: deque[Event] = deque()
        self._decoded = self._matched = self._passed = 0
        self._unsent: deque[Event] = deque()
        self._landmarks: list[bytes] = []
        self._structure: list[Event] = []
        self._in_step = False

    def feed(self, chunk: bytes) -> list[Event]:
        if not chunk:
            return self.end()
        try:
            frames = self.framer.feed(chunk)
        except LimitExceeded as error:
            return self.end(error)
        if not frames:
            return self.feed_frames(frames)
        decoder = self.decoder
        emitted: list[Event] = []
        for frame in frames:
            events = self.feed_frames([frame])
            if self._in_step and events is decoder.out:  # Only deltas come back as the same list.
                self._ready.append(frame)
                self.tally.events += events
                continue
            self._took(frame, events)
            emitted += events
            if self.over:
                break
        return emitted

    def end(self, cause: Error | None = None) -> list[Event]:
        events = super().end(cause)
        self._took(b"", events)
        return events

    def _took(self, frame: bytes, events: list[Event]) -> None:
        decoder = self.decoder
        failed = self.error is not None
        if frame and not failed:
            self._held.append(frame)
            self._held_bytes += len(frame)
            self._undecided += 1
        if not self._rewriting:
            self._expected += decoder.out
            self._decoded += len(decoder.out)
            if not decoder.undecided:
                self._releases.append((self._undecided, self._decoded))
                self._undecided = 0
            # Frames that say nothing could otherwise pile up behind a held call without limit.
            if (
                decoder.mended
                or failed
                or self.framer.is_json
                or self._held_bytes > decoder.limits.event_bytes
            ):
                self._take_over()
        self.gave([] if self._delegated else events)

    def gave(self, events: list[Event]) -> None:
        """The last stage emitted these."""
        self.tally.events += events
        self._unsent += events
        if not self._rewriting:
            expected = self._expected
            if all(expected and expected.popleft() == event for event in events):
                self._matched += len(events)
                self._forward()
            else:
                self._take_over()
        if self._rewriting and (self._unsent or not self._delegated):
            self._rewrite()
        self._in_step = not (self._rewriting or self._delegated or self._held or self._unsent)

    def _forward(self) -> None:
        while self._releases and self._releases[0][1] <= self._matched:
            frames, events = self._releases.popleft()
            for _ in range(frames):
                frame = self._held.popleft()
                self._held_bytes -= len(frame)
                self._ready.append(frame)
                if any(mark in frame for mark in self._writer.landmarks):
                    self._landmarks.append(frame)
            passed = (self._unsent.popleft() for _ in range(events - self._passed))
            self._structure += (event for event in passed if not isinstance(event, BlockDelta))
            self._passed = events

    def _take_over(self) -> None:
        self._rewriting = True
        self._expected.clear()

    def _rewrite(self) -> None:
        writer, events = self._writer, list(self._unsent)
        frames: list[Json] = []
        try:
            if self._landmarks or self._structure:
                writer.resume([p for f in self._landmarks if (p := payload_of(f))], self._structure)
                self._landmarks, self._structure = [], []
            for frame in self._held:
                if (payload := payload_of(frame)) is not None:
                    frames.append(payload)
                elif frame.startswith(b":") and b"data:" not in frame:
                    self._ready.append(frame)
            if self.whole is not None and self.error is None:
                frames, self.whole = writer.as_frames(self.whole), None
            self._held.clear()
            self._unsent.clear()
            self._ready += writer.frames(writer.write(frames, events))
        except SHAPE_ERRORS as error:
            raise MalformedStream(
                f"the reply could not be rewritten ({type(error).__name__})"
            ) from error

    def fail(self, error: Error) -> None:
        """Pass on the provider's own error, so that an SDK raises what it usually would."""
        if isinstance(error, ProviderError) and error.body is not None:
            self._ready += self._writer.frames([self._writer.failure(error)])

    def take(self) -> bytes:
        """The bytes that can go to the runtime now."""
        ready = self._ready
        if not ready:
            return b""
        ready.append(b"")
        data = b"\n\n".join(ready)
        ready.clear()
        if not data.isascii():
            for char, escape in _LINE_LOOKALIKES.items():
                data = data.replace(char.encode(), escape)
        return data.replace(b"\n", b"\r\n") if self.framer.crlf else data
