"""The frames that are waiting to learn whether the stages leave their events alone. No I/O."""

from collections import deque

from tailrace.pipeline.events import BlockDelta, BlockStart, Event, Metadata

#: An event that no stage emits, so that no frame from its place on is released.
BARRIER = BlockStart(-1)


class PendingFrames:
    """Holds frames until the stages have emitted their events.

    Only a delta's text is compared, not where it is cut. So a stage that holds back a possible
    marker, and then lets it go, has changed nothing.
    """

    def __init__(self) -> None:
        self.frames: deque[bytes] = deque()
        self.size = 0
        #: The held frames' events: those that the stages have emitted, and those still to come.
        self._agreed: deque[Event] = deque()
        self._expected: deque[Event] = deque()
        #: Stages let metadata overtake what they hold, so its place in the order is not compared.
        self._metadata: deque[Event] = deque()
        #: How much of the first expected delta's text has been emitted.
        self._offset = 0
        #: The counts of frames and of events in each group that goes together, and in the open one.
        self._groups: deque[tuple[int, int]] = deque()
        self._open_frames = self._open_events = 0

    def hold(self, frames: list[bytes], events: list[Event], undecided: bool) -> None:
        """Add frames and their events. If `undecided`, they cannot go before the next ones do."""
        self.frames += frames
        self.size += sum(map(len, frames))
        self._open_frames += len(frames)
        for event in events:
            if type(event) is Metadata:
                self._metadata.append(event)
            else:
                self._expected.append(event)
                self._open_events += 1
        if not undecided:
            self._groups.append((self._open_frames, self._open_events))
            self._open_frames = self._open_events = 0

    def match(self, emitted: list[Event]) -> list[Event]:
        """Tick these off, and return them from the first difference on."""
        for position, event in enumerate(emitted):
            if not self._offset and self._expected and self._expected[0] == event:
                self._agreed.append(self._expected.popleft())
            elif self._metadata and self._metadata[0] == event:
                self._metadata.popleft()
            elif not isinstance(event, BlockDelta):
                return emitted[position:]
            elif rest := self._match_text(event):
                return [type(event)(event.index, rest), *emitted[position + 1 :]]
        return []

    def _match_text(self, delta: BlockDelta) -> str:
        """Return what is left of the delta's text from the first difference on."""
        text, start = delta.text, 0
        while start < len(text) and self._expected:
            wanted = self._expected[0]
            if not isinstance(wanted, type(delta)) or wanted.index != delta.index:
                break
            piece = text[start : start + len(wanted.text) - self._offset]
            if not wanted.text.startswith(piece, self._offset):
                break
            start += len(piece)
            self._offset += len(piece)
            if self._offset == len(wanted.text):
                self._agreed.append(self._expected.popleft())
                self._offset = 0
        return text[start:]

    def release(self) -> tuple[list[bytes], list[Event]]:
        """Take out the frames whose events have all been emitted, and those events."""
        frames: list[bytes] = []
        events: list[Event] = []
        while self._groups and self._groups[0][1] <= len(self._agreed):
            frame_count, event_count = self._groups.popleft()
            frames += [self.frames.popleft() for _ in range(frame_count)]
            events += [self._agreed.popleft() for _ in range(event_count)]
        self.size -= sum(map(len, frames))
        return frames, events

    def unsent(self) -> list[Event]:
        """Return what the stages have emitted, and no released frame has carried."""
        events = list(self._agreed)
        if self._offset and isinstance(begun := self._expected[0], BlockDelta):
            events.append(type(begun)(begun.index, begun.text[: self._offset]))
        return events
