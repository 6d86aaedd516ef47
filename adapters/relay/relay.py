"""Passes a stream's frames on as they came, until a stage changes their events. No I/O."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from operator import length_hint

from tailrace.adapters.protocols.encoder import Encoder
from tailrace.adapters.protocols.fields import ShapeError
from tailrace.adapters.relay.lookahead import Lookahead
from tailrace.adapters.relay.pending import BARRIER, PendingFrames
from tailrace.adapters.relay.steps import FrameStep
from tailrace.pipeline.errors import Error, MalformedStream, ProviderError
from tailrace.pipeline.events import Done, Event, Metadata, TextDelta
from tailrace.pipeline.messages import Json


class _DeltaFrame(bytes):
    """A frame that holds one delta, and nothing else that needs a closer look."""

    __slots__ = ()


class Relay:
    """Makes the bytes for a runtime. A frame is forwarded if the stages emit its events unchanged.

    At the first difference, the encoder takes over for the rest of the stream. The reader fills
    `steps`. With `has_async_stages`, those do not yet say what the last stage emits.
    """

    def __init__(
        self,
        steps: list[FrameStep],
        encoder: Encoder,
        positions: Mapping[int, int],
        has_async_stages: bool,
    ) -> None:
        self._steps = steps
        self._framer = encoder.framer
        self._encoder = encoder
        self._positions = positions
        self._has_async_stages = has_async_stages
        #: The steps that were read and that no async stage has come to, and their events' count.
        self._ahead: deque[FrameStep] = deque()
        self._events_ahead = 0
        self._ready: list[bytes] = []
        #: None once the encoder has taken over.
        self._pending: PendingFrames | None = PendingFrames()
        #: Nothing is pending, so a frame whose delta came through the stages can go at once.
        self._is_idle = False
        self._lookahead = Lookahead(encoder) if encoder.is_vetted else None
        #: What the encoder would need to know of the forwarded part of the stream.
        self._landmarks: list[bytes] = []
        self._forwarded: list[Event] = []
        #: What the encoder has yet to be given.
        self._unencoded_frames: list[bytes] = []
        self._unencoded_events: list[Event] = []
        self._whole: list[Json] = []

    def write(self, events: list[Event]) -> bytes:
        """Return the bytes that can go now that the last stage has emitted these events.

        The bytes that end the stream are left for `finish`.
        """
        steps = self._steps
        if self._is_idle and len(steps) == 1 and (step := steps[0]).kind == "chunk":
            if events is step.decoded and (chunk := step.frames[0]).isascii():
                steps.clear()
                self._forwarded += events
                mark = self._encoder.edit_mark
                if mark and events and (type(events[0]) is not TextDelta or chunk.find(mark) >= 0):
                    return self._encoder.forward_delta(chunk)
                return chunk
        try:
            for step in self._reached(steps) if self._has_async_stages else steps:
                self._follow(step)
            steps.clear()
            if self._has_async_stages:
                self._match(events)
        except ShapeError as cause:
            raise MalformedStream(f"the reply could not be rewritten: {cause}") from cause
        return b"" if events and type(events[-1]) is Done else self._take()

    def finish(self, error: Error | None = None) -> bytes:
        """Return the last bytes. A provider's error is passed on, for the SDK to raise as usual."""
        unsent = self.flush() if error else b""
        if isinstance(error, ProviderError) and error.body is not None:
            self._ready += self._encoder.encode_failure(error)
        return unsent + self._take()

    def flush(self) -> bytes:
        """Write the events that the stages let out before a failure, of frames that still wait."""
        if not ((pending := self._pending) and pending.unsent()):
            return b""
        self._take_over(pending)
        with suppress(ShapeError):
            self._encode()
        return self._take()

    def finish_as(self, done: Done) -> bytes:
        """Return the last bytes of a reply whose events have stopped short of this ending."""
        self._steps.append(FrameStep([], [done], [done], "faulty"))
        return self.write([done]) + self.finish()

    def _take(self) -> bytes:
        ready, self._ready = self._ready, []
        return self._framer.join(ready) if ready else b""

    def _reached(self, steps: list[FrameStep]) -> Iterator[FrameStep]:
        """Yield the steps that the async stages have come to. They may end before the others."""
        for step in steps:
            self._ahead.append(step)
            self._events_ahead += len(step.emitted)
        unread = length_hint(self._encoder.turn.unread)
        while self._events_ahead > unread:
            step = self._ahead.popleft()
            self._events_ahead -= len(step.emitted)
            yield step

    def _follow(self, step: FrameStep) -> None:
        frames, decoded, emitted, kind = step.frames, step.decoded, step.emitted, step.kind
        if kind == "chunk":
            frames, kind = [self._framer.frame_in(frames[0])], "delta"
        if kind == "trailer":
            if self._is_idle:
                is_comment = self._framer.is_comment
                self._ready += [f for f in frames if is_comment(f) or f.endswith(b"[DONE]")]
        elif kind != "delta":
            if step.whole is not None:
                self._whole = self._encoder.as_frames(step.whole)
            self._hold(frames, decoded, emitted, kind)
        elif self._is_idle and emitted is decoded:
            self._forwarded += emitted
            forward, mark = self._encoder.forward_delta, self._encoder.edit_mark
            if mark and set(map(type, emitted)) == {TextDelta}:
                self._ready += [f if f.find(mark) < 0 else forward(f) for f in frames]
            else:
                self._ready += map(forward, frames)
        elif len(frames) == len(decoded) == len(emitted):
            # One by one, so that a rewritten delta rides in its own frame.
            for frame, delta, event in zip(frames, decoded, emitted, strict=True):
                self._hold([_DeltaFrame(frame)], [delta], [event], kind)
        else:
            self._hold(list(map(_DeltaFrame, frames)), decoded, emitted, kind)

    def _hold(
        self, frames: list[bytes], decoded: list[Event], emitted: list[Event], kind: str
    ) -> None:
        if (ahead := self._lookahead) and kind != "delta":
            ahead.read(frames, decoded)
            kind = "faulty" if ahead.needs_encoder else kind
        if (pending := self._pending) is None:
            self._unencoded_frames += frames
        else:
            if kind == "faulty" and self._has_async_stages:  # The frames before it may yet go.
                kind, decoded = "decided", [BARRIER, *decoded]
            is_held = kind == "undecided" or (kind == "delta" and not emitted)
            if ahead and ahead.waits:
                pending.hold(frames, decoded, undecided=True)
            elif kind == "delta" and not is_held and len(frames) == len(decoded):
                for frame, delta in zip(frames, decoded, strict=True):
                    pending.hold([frame], [delta], undecided=False)
            else:
                pending.hold(frames, decoded, is_held)
            self._is_idle = False
            # Frames that say little could otherwise pile up behind a held call without limit.
            if kind == "faulty" or pending.size > self._framer.limit:
                self._take_over(pending)
            elif kind == "delta" and is_held:
                return
        self._match([] if self._has_async_stages else emitted)

    def _match(self, events: list[Event]) -> None:
        """Forward the frames that these events confirm, and encode whatever differs."""
        if (pending := self._pending) is not None:
            self._forwarded += [event for event in events if type(event) is Metadata]
            is_last = bool(events) and type(events[-1]) is Done
            is_overtaken = self._lookahead and self._lookahead.is_overtaken(events)
            events = pending.match(events)
            self._forward(*pending.release(), is_last)
            self._is_idle = not (self._has_async_stages or pending.frames)
            if not (events or is_overtaken):
                return
            self._take_over(pending)
        self._unencoded_events += events
        # An async stage's events come later than their frames, which wait to carry them.
        if self._unencoded_events or not self._has_async_stages:
            self._encode()

    def _forward(self, frames: list[bytes], events: list[Event], is_last: bool) -> None:
        encoder = self._encoder
        for kind, group in groupby(frames, type):
            if kind is _DeltaFrame:
                self._ready += map(encoder.forward_delta, group)
                continue
            run = list(group)
            self._landmarks += [f for f in run if any(mark in f for mark in encoder.landmarks)]
            self._ready += encoder.forward(run, is_last)
        self._forwarded += events

    def _take_over(self, pending: PendingFrames) -> None:
        self._pending, self._is_idle = None, False
        self._unencoded_frames, self._unencoded_events = list(pending.frames), pending.unsent()

    def _encode(self) -> None:
        encoder, frames, events = self._encoder, self._unencoded_frames, self._unencoded_events
        self._unencoded_frames, self._unencoded_events = [], []
        self._ready += filter(self._framer.is_comment, frames)
        if not encoder.is_relaying:
            encoder.resume(self._landmarks, self._forwarded, self._positions)
            self._landmarks, self._forwarded = [], []
        payloads, self._whole = self._whole or encoder.payloads_in(frames), []
        self._ready += encoder.encode(events, payloads)
