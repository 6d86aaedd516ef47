"""botocore's stream of events, with a shortcut for the events that hold a token.

botocore's parser walks the service model for each event, which is most of what a token costs.
"""

from collections.abc import Iterator
from io import BytesIO
from sys import maxsize
from typing import Any, Literal, TypedDict

from botocore.eventstream import EventStream
from botocore.parsers import EventStreamJSONParser
from msgspec.json import Decoder

from tailrace.adapters.framing.eventstream import EventStreamFramer
from tailrace.adapters.protocols.bedrock.framing import ConverseFramer

_Kind = Literal["text", "toolUse", "reasoningContent"]


class _Delta(TypedDict):
    delta: dict[_Kind, str | dict[Literal["input", "text"], str]]
    contentBlockIndex: int


class _Chunk(TypedDict):
    bytes: bytes


class _ChunkFramer(EventStreamFramer):
    usual_event = "chunk"


_READERS: dict[str, tuple[type[EventStreamFramer], Any]] = {
    "ConverseStream": (ConverseFramer, Decoder(_Delta).decode),
    "InvokeModelWithResponseStream": (_ChunkFramer, Decoder(_Chunk).decode),
}


class Whole(BytesIO):
    """Bytes, in the form in which botocore reads a response's body."""

    def stream(self) -> Iterator[bytes]:
        yield self.read()


class QuickEventStream(EventStream):  # type: ignore[misc]
    """Reads frames that have passed the pipeline's checks. botocore parses the uncommon ones."""

    def __init__(self, raw: Any, operation: Any) -> None:
        settings = operation.get_event_stream_output(), EventStreamJSONParser(), operation.name
        super().__init__(raw, *settings)
        self._events = _events(raw, settings, *_READERS[operation.name])

    def __iter__(self) -> Iterator[Any]:
        # Not `yield from`: a loop that breaks off must leave the rest for the next.
        for event in self._events:  # noqa: UP028
            yield event


def _events(
    raw: Any, settings: tuple[Any, ...], kind: type[EventStreamFramer], decode: Any
) -> Iterator[Any]:
    framer = kind(maxsize)
    for chunk in raw.stream():
        frames = framer.feed(chunk)
        for frame, payload in zip(frames, framer.payloads(frames), strict=True):
            try:
                event = {kind.usual_event: decode(payload)}
            except (ValueError, RecursionError):
                yield from EventStream(Whole(frame), *settings)
            else:
                yield event
