"""AWS's binary event stream.

A frame is a prelude (its own length, its headers' length, and the CRC of those two), headers, a
payload, and the CRC of all that. Numbers are big-endian.
"""

from codecs import BOM_UTF8
from functools import lru_cache
from struct import Struct
from typing import ClassVar
from zlib import crc32

from tailrace.adapters.framing.base import Framer
from tailrace.pipeline.errors import LimitExceeded, MalformedStream, TruncatedStream
from tailrace.pipeline.jsontext import dumps, loads

_PRELUDE = Struct(">III")
_read_prelude = _PRELUDE.unpack_from
_read_number = Struct(">I").unpack_from
_OVERHEAD = 16  # The prelude and the last CRC.
_MOST_HEADER_BYTES = 128 * 1024
_MOST_PAYLOAD_BYTES = 24 * 1024 * 1024
_STRING = 7
#: The size of a header's value, by its type. None means that two bytes of length come first.
_VALUE_SIZES = (0, 0, 1, 2, 4, 8, None, None, 8, 16)
_NOT_CONTENT = BOM_UTF8 + b" \t\r\n"


class EventStreamFramer(Framer):
    """Cuts a body into frames by their lengths.

    A corrupt frame raises only when it is parsed, so that those before it are still read. A
    failure that the stream reports is parsed as an `error` event, with its kind in `type`.
    """

    __slots__ = ("_usual",)
    content_type = "application/vnd.amazon.eventstream"
    #: The name of nearly every event.
    usual_event: ClassVar[str]

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._usual = _headers("event", self.usual_event)

    def feed(self, chunk: bytes) -> list[bytes]:
        rest = self.rest
        if rest or self.is_json is not False:
            rest += chunk
            if not self._is_framed():
                self.check_size(len(rest))
                return []
            if len(rest) < _PRELUDE.size or len(rest) < self._length_at(rest, 0):
                return []
            chunk = bytes(rest)
            rest.clear()
        frames: list[bytes] = []
        start, size = 0, len(chunk)
        while size - start >= _PRELUDE.size:
            if not (length := self._length_at(chunk, start)):
                return [*frames, chunk[start : start + _PRELUDE.size]]
            if (end := start + length) > size:
                break
            frames.append(chunk[start:end])
            start = end
        rest += chunk[start:]
        return frames

    def parse(self, frame: bytes) -> tuple[bytes, bytes]:
        length, header_bytes, check = _read_prelude(frame)
        if crc32(frame[:8]) == check:
            self.check_size(length)
        if not self._length_at(frame, 0):
            raise MalformedStream("a frame's lengths are corrupt")
        if crc32(frame[: length - 4]) != _read_number(frame, length - 4)[0]:
            raise MalformedStream("a frame is corrupt: its checksum does not match")
        start = _PRELUDE.size + header_bytes
        headers, payload = _read_headers(frame[_PRELUDE.size : start]), frame[start : length - 4]
        if headers.get(b":message-type") in (b"exception", b"error"):
            return b"error", _failure(headers, payload)
        return headers.get(b":event-type", b""), payload

    def write(self, data: bytes, name: str = "") -> bytes:
        return _frame(_headers("event", name), data)

    def payloads(self, frames: list[bytes]) -> list[bytes]:
        usual = self._usual
        start, size = _PRELUDE.size + len(usual), len(usual).to_bytes(4)
        return [
            frame[start:-4]
            if frame[12:start] == usual
            and frame[4:8] == size
            and crc32(frame[:-4]) == int.from_bytes(frame[-4:])
            else b""
            for frame in frames
        ]

    def sole_payload(self, chunk: bytes) -> bytes:
        if self.rest or len(chunk) < _OVERHEAD or self._length_at(chunk, 0) != len(chunk):
            return b""
        return EventStreamFramer.payloads(self, [chunk])[0]

    def check_end(self) -> None:
        if self.is_json is False and self.rest.strip():  # A saved file can end in a line break.
            raise TruncatedStream("the stream ended inside a frame")

    def recognises_body(self) -> bool:
        return self.is_json is not True

    def _is_framed(self) -> bool:
        """See what kind of body this is. No length that is allowed starts as text does."""
        if self.is_json is None:
            self.rest[:] = self.rest.lstrip(_NOT_CONTENT)
            if self.rest:
                self.is_json = self.rest[0] > 1
        return self.is_json is False

    def _length_at(self, data: bytes | bytearray, start: int) -> int:
        """Return the length of the frame that starts here, or 0 if it cannot be trusted."""
        length, header_bytes, check = _read_prelude(data, start)
        is_sound = (
            crc32(data[start : start + 8]) == check
            and 0 <= length - header_bytes - _OVERHEAD <= _MOST_PAYLOAD_BYTES
            and header_bytes <= _MOST_HEADER_BYTES
            and length <= self.limit
        )
        return length if is_sound else 0


def exception_frame(kind: str, message: str) -> bytes:
    """Make the frame by which a stream reports a failure."""
    return _frame(_headers("exception", kind), dumps({"message": message}))


def _read_headers(data: bytes) -> dict[bytes, bytes]:
    headers, position = {}, 0
    try:
        while position < len(data):
            end = position + 1 + data[position]
            name, size, position = data[position + 1 : end], _VALUE_SIZES[data[end]], end + 1
            if size is None:
                size, position = data[position] << 8 | data[position + 1], position + 2
            headers[name] = data[position : position + size]
            position += size
    except IndexError:
        position = -1
    if position != len(data):
        raise MalformedStream("a frame's headers are corrupt")
    return headers


def _failure(headers: dict[bytes, bytes], payload: bytes) -> bytes:
    kind = headers.get(b":exception-type") or headers.get(b":error-code", b"")
    try:
        said = loads(payload, 16)
    except (ValueError, LimitExceeded):
        said = None
    if not isinstance(said, dict):
        said = {"message": headers.get(b":error-message", payload).decode(errors="replace")}
    return dumps({**said, "type": kind.decode(errors="replace")})


@lru_cache(maxsize=64)
def _headers(kind: str, name: str) -> bytes:
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    pairs = ((key.encode(), value.encode(errors="replace")) for key, value in fields.items())
    return b"".join(
        b"%c%b%c%b%b" % (len(key), key, _STRING, len(value).to_bytes(2), value)
        for key, value in pairs
    )


def _frame(headers: bytes, payload: bytes) -> bytes:
    lengths = (_OVERHEAD + len(headers) + len(payload)).to_bytes(4) + len(headers).to_bytes(4)
    checked = lengths + crc32(lengths).to_bytes(4) + headers + payload
    return checked + crc32(checked).to_bytes(4)
