"""Bedrock's two uses of the event stream."""

import re
from binascii import b2a_base64

from msgspec import Struct
from msgspec.json import Decoder as JsonDecoder

from tailrace.adapters.framing.eventstream import EventStreamFramer, exception_frame
from tailrace.pipeline.errors import LimitExceeded, MalformedStream, ProviderError


class _Chunk(Struct, gc=False):
    bytes: bytes


_decode_chunk = JsonDecoder(_Chunk).decode


class ConverseFramer(EventStreamFramer):
    __slots__ = ()
    usual_event = "contentBlockDelta"


class InvokeFramer(EventStreamFramer):
    """Reads the model's own events, each of which is in a `chunk` as base64.

    Until frames are joined, each is followed by its event, so that a search of it finds that.
    """

    __slots__ = ()
    usual_event = "chunk"

    def feed(self, chunk: bytes) -> list[bytes]:
        frames = super().feed(chunk)
        payloads = super().payloads(frames)
        return [
            frame + (_event_in(payload) if payload else self._unusual_event(frame))
            for frame, payload in zip(frames, payloads, strict=True)
        ]

    def parse(self, frame: bytes) -> tuple[bytes, bytes]:
        name, payload = super().parse(frame)
        if name != b"chunk":
            return name, payload if name == b"error" else b""
        if not (event := _event_in(payload)):
            raise MalformedStream("a chunk holds no event")
        return b"", event

    def write(self, data: bytes, name: str = "") -> bytes:
        return super().write(b'{"bytes":"%b"}' % b2a_base64(data, newline=False), "chunk") + data

    def join(self, frames: list[bytes]) -> bytes:
        return b"".join([frame[: int.from_bytes(frame[:4])] for frame in frames])

    def payloads(self, frames: list[bytes]) -> list[bytes]:
        # A prelude that cannot be trusted comes alone, and has no event after it.
        return [frame[max(int.from_bytes(frame[:4]), 12) :] for frame in frames]

    def sole_payload(self, chunk: bytes) -> bytes:
        return _event_in(super().sole_payload(chunk))

    def _unusual_event(self, frame: bytes) -> bytes:
        try:
            name, event = self.parse(frame)
        except (MalformedStream, LimitExceeded):  # It raises again when its turn comes.
            return b""
        return b"" if name else event


def _event_in(payload: bytes) -> bytes:
    try:
        return payload and _decode_chunk(payload).bytes
    except (ValueError, RecursionError):
        return b""


def failure_frame(error: ProviderError) -> bytes:
    """Write an error as the exception that it was, or as the nearest that Bedrock has."""
    if error.code and re.fullmatch(r"[A-Za-z]{1,60}Exception", error.code):
        kind = error.code[0].lower() + error.code[1:]
    elif error.fault in ("rate_limit", "quota"):
        kind = "throttlingException"
    elif error.transient:
        kind = "serviceUnavailableException"
    else:
        kind = "modelStreamErrorException" if error.fault == "other" else "validationException"
    return exception_frame(kind, error.message)
