"""Writes an upstream's reply in a client's protocol."""

from collections.abc import Iterator
from typing import Any

from tailrace.adapters.translation.client import Client, Conclusion
from tailrace.adapters.translation.failures import FailureReport
from tailrace.adapters.translation.rewriter import PROSE, Rewriter
from tailrace.adapters.translation.sources import (
    searches_in,
)
from tailrace.pipeline import events as ev
from tailrace.pipeline.accumulator import Accumulator
from tailrace.pipeline.block_events import block_events
from tailrace.pipeline.errors import Error
from tailrace.pipeline.jsontext import dumps, loads
from tailrace.pipeline.messages import (
    Json,
    Message,
)
from tailrace.pipeline.profile import Target
from tailrace.pipeline.request import Request
from tailrace.pipeline.turn import Turn


class ReplyWriter:
    """Writes one attempt's reply: as a stream with `write`, or else with `whole`."""

    def __init__(self, client: Client, turn: Turn, reasoning_field: str = "") -> None:
        self._client = client
        self._rewriter = Rewriter(client, turn)
        # The encoder sees nothing of the upstream, so it needs nothing of the turn.
        self._encoder = client.protocol.new_encoder(Turn(Request(), Target()), reasoning_field)
        self._has_opened = False
        self._sent = 0
        self._last = b""
        #: The last delta that was written, while prose of its kind would go on in its block.
        self._open: Any = None
        #: Such prose has been sent, but the rewriter and the encoder's `reply` have yet to see it.
        self._unfollowed: list[ev.Event] = []

    def write(self, events: list[ev.Event]) -> bytes:
        """Return the frames for these events. Raises `MalformedStream` for a call with no form."""
        rewriter, encoder = self._rewriter, self._encoder
        # At production pace a read is mostly one more delta of the open block.
        last: Any = events[-1] if events else None
        if len(events) == 1 and type(last) is type(self._open) and last.text:
            self._unfollowed += events
            return encoder.framer.join([encoder.encode_more(self._open, last.text)])
        self._catch_up()
        rewriter.follow(events)
        if not (written := rewriter.written):
            return b""
        shown = [frame for call in rewriter.calls for frame in self._client.announcing(call)]
        rewriter.written, rewriter.calls = [], []
        frames = []
        if not self._has_opened:
            self._has_opened = True
            frames = encoder.encode([rewriter.metadata()], self._client.opening())
        frames += encoder.encode(written, shown)
        self._sent += len(frames)
        if (ending := rewriter.ending) is not None:
            frames = [self._concluded(frame, ending) for frame in frames]
        data = encoder.framer.join(frames) if frames else b""
        if type(last) in PROSE and last.text and type(written[-1]) is type(last):
            self._open = written[-1]
        if type(written[-1]) is not ev.Done:
            return data
        self._client.note_reply(lambda: loads(encoder.framer.parse(frames[-1])[1]))
        self._last = data
        return b""

    def _catch_up(self) -> None:
        self._open = None
        if self._unfollowed:
            self._sent += len(self._unfollowed)
            self._rewriter.follow(self._unfollowed)
            self._encoder.reply.add(self._rewriter.written)
            self._unfollowed, self._rewriter.written = [], []

    def _concluded(self, frame: bytes, ending: Conclusion) -> bytes:
        if (payload := self._encoder.payload_in(frame)) is None:
            return frame
        self._client.conclude(payload, ending)
        return self._encoder.framer.write(dumps(payload), payload.get("type", ""))

    def finish(self, error: Error | None = None) -> bytes:
        """Return the end of the stream, or the frames that say why it has none."""
        if error is None:
            return self._last
        self._catch_up()
        failure = FailureReport.of(error, 400 if error.from_stage else 502)
        return self._client.error_frames(failure, self._client.reply_id, self._sent)

    def whole(self, message: Message) -> Json:
        self._rewriter.report(searches_in(message.details or {}))  # They led to the text.
        self._rewriter.follow(list(_events_of(message)))
        reply = Accumulator()
        reply.add(self._rewriter.written)
        body = self._encoder.encode_whole(reply.message, self._client.shell(reply.message))
        if self._rewriter.ending is not None:
            self._client.conclude(body, self._rewriter.ending)
        self._client.note_reply(lambda: body)
        return body


def _events_of(message: Message) -> Iterator[ev.Event]:
    yield ev.Metadata(usage=message.usage, details=message.details, wire=message.wire)
    for index, block in enumerate(message.blocks):
        yield from block_events(index, block)
    yield ev.Done(message.finish or "stop", message.raw_finish)
