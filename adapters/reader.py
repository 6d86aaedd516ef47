"""Turns a response body's bytes into the events that the stages make of it. No I/O."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from time import monotonic
from typing import Any

from tailrace.adapters.protocols.blocks import DELTA_OVERHEAD
from tailrace.adapters.protocols.decoder import ReportedFailure
from tailrace.adapters.protocols.fields import ShapeError, as_object
from tailrace.adapters.protocols.record import Protocol
from tailrace.adapters.providers.errors import provider_error
from tailrace.adapters.relay.steps import FrameStep
from tailrace.pipeline.attempt import masked
from tailrace.pipeline.errors import Error, LimitExceeded, MalformedStream, TruncatedStream
from tailrace.pipeline.events import BlockDelta, Event, has_content
from tailrace.pipeline.jsontext import JsonScanner, loads
from tailrace.pipeline.run.chain import Chain
from tailrace.pipeline.run.deadlines import Watch
from tailrace.pipeline.turn import Turn

_DECODING_ERRORS = (Error, ShapeError, ReportedFailure)


class Reader:
    """Frames, decodes and feeds the chain, until that is over. `secrets` are kept out of errors."""

    def __init__(
        self,
        protocol: Protocol,
        turn: Turn,
        chain: Chain,
        watch: Watch,
        secrets: Collection[str] = (),
    ) -> None:
        self.framer = protocol.framer(turn.settings.limits.event_bytes)
        turn.attempt.framer = protocol.framer.__name__
        self.decoder = protocol.decoder(turn)
        #: The parsed body, if it came as one piece of JSON.
        self.whole: Any = None
        #: Where a relay wants a record of each frame.
        self.steps: list[FrameStep] | None = None
        self._blocks = self.decoder.blocks
        self.chain = chain
        self.watch = watch
        self._secrets = secrets
        #: What a `MalformedStream` would be about.
        self._suspect: bytes | bytearray = b""

    def feed(self, chunk: bytes) -> list[Event]:
        """Return the events that these bytes complete. Empty bytes are the end of input."""
        # At production pace a read is usually one frame with one delta. Caches are cold after each
        # wait, so every call that this shortcut saves is about a microsecond.
        blocks, watch = self._blocks, self.watch
        fits = blocks.size + len(chunk) < blocks.limits.message_bytes
        if not (watch.answering and fits) or blocks.high_surrogates:
            return self._feed_frames_of(chunk)
        try:
            delta = (data := self.framer.sole_payload(chunk)) and self.decoder.read_delta(data)
        except (ValueError, RecursionError):
            delta = None
        except _DECODING_ERRORS as error:
            blocks.events = []
            return self._last_step(self._fail(error))
        if not delta:
            return self._feed_frames_of(chunk)
        blocks.size += len(delta.text) + DELTA_OVERHEAD
        watch.event_at = watch.bytes_at = monotonic()
        deltas: list[Event] = [delta] if delta.index >= 0 else []
        events = self.chain.feed_deltas(deltas) if deltas else deltas
        if self.steps is not None:
            self.steps.append(FrameStep([chunk], deltas, events, "chunk"))
        return events

    def end(self, cause: Error | None = None) -> list[Event]:
        """End the input. `cause` is the reply's error, unless it had been completed before that."""
        self._blocks.events = []
        if isinstance(cause, LimitExceeded | MalformedStream):
            self._suspect = self.framer.rest
            return self._last_step(self._fail(cause))
        try:
            self._read_rest()
            if not self.decoder.done:
                self.decoder.end_of_input()
        except _DECODING_ERRORS as error:
            was_cut = cause and isinstance(error, TruncatedStream)
            return self._last_step(self._fail(cause if was_cut else error))
        return self._last_step(self._push(self._blocks.events))

    def _feed_frames_of(self, chunk: bytes) -> list[Event]:
        if not chunk:
            return self.end()
        try:
            frames = self.framer.feed(chunk)
        except (LimitExceeded, MalformedStream) as error:
            return self.end(error)
        self.watch.bytes_at = monotonic()
        payloads = iter(self.framer.payloads(frames))
        if self.steps is None:
            return self._feed_together(frames, payloads)
        return self._feed_in_steps(frames, payloads, self.steps)

    def _feed_together(self, frames: list[bytes], payloads: Iterator[bytes]) -> list[Event]:
        events: list[Event] = []
        self._blocks.events, position = events, 0
        try:
            count = self._read_deltas(payloads)
            if count == len(frames) and events and self.watch.answering:
                return self._push_deltas(events)
            while (position := position + count) < len(frames):
                self._read_frame(frames[position])
                if self.decoder.done:
                    break
                count = 1 + self._read_deltas(payloads)
        except _DECODING_ERRORS as error:
            return self._fail(error)
        return self._push(events)

    def _feed_in_steps(
        self, frames: list[bytes], payloads: Iterator[bytes], steps: list[FrameStep]
    ) -> list[Event]:
        """Feed each frame, or run of like ones, by itself, so that a relay sees what came of it."""
        blocks, position, first = self._blocks, 0, len(steps)
        try:
            while position < len(frames) and not self.chain.over:
                blocks.events = []
                if count := self._read_deltas(payloads):
                    is_plain = blocks.events and self.watch.answering
                    events = (self._push_deltas if is_plain else self._push)(blocks.events)
                    steps.append(
                        FrameStep(frames[position : position + count], blocks.events, events)
                    )
                    position, blocks.events = position + count, []
                if position < len(frames) and not self.chain.over:
                    count = self._skip_comments(frames, position, payloads)
                    self._read_frame(frames[position])
                    run, position = frames[position : position + count], position + count
                    steps.append(self._step(run, self._push(blocks.events)))
            if position < len(frames):
                steps.append(FrameStep(frames[position:], [], [], "trailer"))
        except _DECODING_ERRORS as error:
            self._last_step(self._fail(error))
        return [event for step in steps[first:] for event in step.emitted]

    def _skip_comments(self, frames: list[bytes], start: int, payloads: Iterator[bytes]) -> int:
        """Count the frames that go with the one at `start`: a run of keep-alives is one step."""
        end, is_comment = start + 1, self.framer.is_comment
        while end < len(frames) and is_comment(frames[end - 1]) and is_comment(frames[end]):
            next(payloads)
            end += 1
        return end - start

    def _read_deltas(self, payloads: Iterator[bytes]) -> int:
        """Read frames for as long as each holds one delta, and count them. One more is skipped."""
        blocks, read_delta = self._blocks, self.decoder.read_delta
        if blocks.high_surrogates:
            next(payloads, None)
            return 0
        deltas: list[BlockDelta] = []
        try:
            for data in payloads:
                if not data or (delta := read_delta(data)) is None:
                    break
                deltas.append(delta)
        except (ValueError, RecursionError):
            pass  # It is not such a frame.
        finally:
            blocks.events += [d for d in deltas if d.index >= 0] if self.decoder.working else deltas
        if deltas:
            blocks.charge(len("".join([d.text for d in deltas])) + DELTA_OVERHEAD * len(deltas))
        return len(deltas)

    def _push_deltas(self, deltas: list[Event]) -> list[Event]:
        self.watch.event_at = self.watch.bytes_at
        return self.chain.feed_deltas(deltas)

    def _read_frame(self, frame: bytes) -> None:
        self._suspect = frame
        name, data = self.framer.parse(frame)
        if data == b"[DONE]":
            return self.decoder.read_done_mark()
        if not data:
            return None
        try:
            event = loads(data, self._blocks.limits.json_depth)
        except ValueError as error:
            if name == b"error":
                raise ReportedFailure(data.decode(errors="replace")) from None
            if name in (b"ping", b"keepalive"):
                return None
            raise MalformedStream("an event holds broken JSON") from error
        if name == b"error" or type(event) is list:
            raise ReportedFailure(event)
        return self.decoder.read_event(as_object(event, "an event"), name.decode(errors="replace"))

    def _read_rest(self) -> None:
        """Read what follows the last frame. Bare JSON there is a whole reply or an error."""
        self.framer.check_end()
        rest = bytes(self.framer.rest).strip()
        self._suspect = rest or self._suspect
        if rest.startswith((b"{", b"[")):
            try:
                body = loads(rest, self._blocks.limits.json_depth)
            except ValueError as error:
                if JsonScanner().feed(rest.decode(errors="replace")) < 0:
                    raise TruncatedStream("the reply's JSON ends early") from error
                raise MalformedStream("the reply holds broken JSON") from error
            if not self.framer.is_json:
                raise ReportedFailure(body)
            self.whole = body
            self.decoder.read_whole(body)
        elif not self.framer.recognises_body():
            raise MalformedStream("the reply is neither an event stream nor JSON")

    def _fail(self, cause: Exception | None) -> list[Event]:
        if isinstance(cause, Error):
            error = cause
        elif isinstance(cause, ReportedFailure):
            error = provider_error(cause.body, self._secrets)
        else:
            error = MalformedStream(f"an event is not valid {self.decoder.protocol}: {cause}")
            error.__cause__ = cause
        if isinstance(error, MalformedStream):
            error.frame = masked(error.frame or bytes(self._suspect), self._secrets) or None
        with suppress(LimitExceeded):  # The first failure is the one to report.
            self.decoder.abort()
        return self._push(self._blocks.events, error)

    def _push(self, events: list[Event], error: Error | None = None) -> list[Event]:
        decoder, watch, chain = self.decoder, self.watch, self.chain
        if not watch.answering and (has_content(events) or decoder.speaks):
            watch.answering = True
            decoder.turn.first_token_at = watch.bytes_at
        if events or decoder.working:
            watch.event_at, decoder.working = watch.bytes_at, False
        events = chain.feed(events, error) if events or error else []
        if decoder.done and not chain.over:
            events = events + chain.feed([], TruncatedStream("a stage dropped the Done event"))
        return events

    def _last_step(self, events: list[Event]) -> list[Event]:
        if self.steps is not None:
            self.steps.append(self._step([], events))
        return events

    def _step(self, frames: list[bytes], events: list[Event]) -> FrameStep:
        decoder, decoded = self.decoder, self._blocks.events
        if self.chain.error is not None:
            return FrameStep([], decoded, events, "faulty")
        if self._blocks.mended or self.framer.is_json:
            return FrameStep(frames, decoded, events, "faulty", self.whole)
        is_undecided = decoder.undecided and not decoder.done
        return FrameStep(frames, decoded, events, "undecided" if is_undecided else "decided")
