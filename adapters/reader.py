"""A response body's bytes in, the stages' events out. No I/O."""

from collections.abc import Callable
from time import monotonic

from tailrace.adapters.decoder import SHAPE_ERRORS, Decoder
from tailrace.adapters.sse import Framer, looks_like_sse
from tailrace.pipeline.chain import Chain
from tailrace.pipeline.errors import Error, MalformedStream, TruncatedStream
from tailrace.pipeline.events import Event, has_content
from tailrace.pipeline.jsontext import JsonScanner, loads
from tailrace.pipeline.watch import Watch

#: Told each frame, or None at the end of input, and the events decoded from it.
Tap = Callable[[bytes | None, list[Event]], None]


class Reader:
    """Once `over`, the last event was `Done`, or `error` is what should be raised."""

    def __init__(
        self, decoder: Decoder, chain: Chain, watch: Watch, tap: Tap | None = None
    ) -> None:
        self.decoder = decoder
        self.framer = Framer(decoder.limits.event_bytes)
        self.watch = watch
        self.over = False
        self.error: Error | None = None
        self._chain = chain
        self._tap = tap

    def feed(self, chunk: bytes) -> list[Event]:
        """Empty bytes are the end of input."""
        if not chunk:
            return self.end()
        decoder, watch = self.decoder, self.watch
        watch.bytes_at = now = monotonic()
        decoder.out = events = []
        try:
            frames = self.framer.feed(chunk)
            if self._tap is not None:
                only_deltas = self._feed_singly(frames, self._tap)
            else:
                only_deltas = decoder.feed(frames)
        except (Error, *SHAPE_ERRORS) as error:
            return self._fail(error)
        if not (only_deltas and watch.answering):
            return self._push(events)
        if events:
            watch.event_at = now
        events = self._chain.feed_deltas(events)
        if self._chain.over:
            self.over, self.error = True, self._chain.error
        return events

    def end(self, cause: Error | None = None) -> list[Event]:
        """The input is over: at its end, or because of `cause`."""
        decoder = self.decoder
        decoder.out = events = []
        try:
            self._read_rest()
            if not decoder.done:
                decoder.end()
        except TruncatedStream as error:
            return self._fail(cause or error)
        except (Error, *SHAPE_ERRORS) as error:
            return self._fail(error)
        if self._tap is not None:
            self._tap(None, events)
        return self._push(events)

    def _feed_singly(self, frames: list[bytes], tap: Tap) -> bool:
        decoder, events = self.decoder, self.decoder.out
        only_deltas = True
        for frame in frames:
            start = len(events)
            only_deltas &= decoder.feed([frame])
            tap(frame, events[start:])
            if decoder.done:
                break
        return only_deltas

    def _read_rest(self) -> None:
        """An unfinished event is discarded, but bare JSON is a whole reply or an error."""
        rest = bytes(self.framer.rest).strip()
        if rest.startswith((b"{", b"[")):
            try:
                body = loads(rest, self.decoder.limits.json_depth)
            except ValueError:
                if JsonScanner().feed(rest.decode(errors="replace")) < 0:
                    raise TruncatedStream("the reply's JSON ends early") from None
                raise MalformedStream("the reply holds broken JSON") from None
            if not self.framer.is_json:
                raise self.decoder.failure(body)
            self.decoder.whole(body)
        elif not self.watch.answering and not looks_like_sse(rest[:8]):
            raise MalformedStream("the reply is neither an event stream nor JSON")

    def _fail(self, error: Exception) -> list[Event]:
        if not isinstance(error, Error):
            shape = type(error).__name__
            error = MalformedStream(f"an event is not valid {self.decoder.protocol} ({shape})")
        self.decoder.abort()
        return self._push(self.decoder.out, error)

    def _push(self, events: list[Event], error: Error | None = None) -> list[Event]:
        decoder, watch, chain = self.decoder, self.watch, self._chain
        if not watch.answering and has_content(events):
            watch.answering = True
            decoder.turn.first_token_at = watch.bytes_at
        if events or decoder.working:
            watch.event_at, decoder.working = watch.bytes_at, False
        events = chain.feed(events, error)
        if decoder.done and not chain.over:
            events += chain.feed([], TruncatedStream("a stage dropped the Done event"))
        self.over, self.error = chain.over, chain.error
        return events
