"""Server-sent events, framed on bytes. Splitting decoded text would also break at U+2028."""

import re
from codecs import BOM_UTF8
from functools import lru_cache

from tailrace.adapters.framing.base import Framer

_FIELDS = (b"data", b"event", b"id", b"retry", b":")
_FRAME_ENDS = (b"\n\n", b"\r\n\r\n")
_SOLE_FRAME_BYTES = 8192
_REMEMBERED_HEADS = 64
_LONGEST_HEAD = 256
# Both are over twice as fast as the bytes methods that look for two characters.
_split_frames = re.compile(b"\n\n").split
_find_lone_cr = re.compile(b"\r(?!\n)").search
_match_head = re.compile(rb"((event: ?(?!error)[\w.]+|id:[^\r\n]*)\r?\n)+").fullmatch
_find_border = re.compile(rb"[._](start|stop|added|done|created|in_progress|completed)\s").search
_match_usual_head = re.compile(rb"(?:event: ([\w.]+)\n)?data: ").match
# SDKs that split decoded text into lines would cut an event at these.
_LINE_LOOKALIKES = {
    "\u2028".encode(): rb"\u2028",
    "\u2029".encode(): rb"\u2029",
    "\x85".encode(): rb"\u0085",
}


class SseFramer(Framer):
    """Cuts a body at its blank lines. A frame has LF line ends, and no closing blank line."""

    __slots__ = ("_after_cr", "_crlf", "_has_data", "_heads", "_opening", "_sole_limit", "_unusual")
    content_type = "text/event-stream"

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._sole_limit = min(limit, _SOLE_FRAME_BYTES)
        self._after_cr = self._crlf = self._has_data = False
        self._unusual = True
        self._opening = b""
        #: What has stood before the data of an ordinary frame.
        self._heads = {b""}

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._unusual or 13 in chunk:
            chunk = self._normalise(chunk)
        rest = self.rest
        if rest and chunk[:1] == b"\n" and rest[-1] == 10:
            chunk = b"\n" + chunk  # The blank line straddles two reads.
            del rest[-1]
        frames = _split_frames(chunk)
        tail = frames.pop()
        if rest and frames:
            rest += frames[0]
            self.check_size(len(rest))
            frames[0] = bytes(rest)
            rest.clear()
        if tail:
            rest += tail
            self.check_size(len(rest))
        if len(chunk) > self.limit:
            self.check_size(max(map(len, frames), default=0))
        return frames

    def parse(self, frame: bytes) -> tuple[bytes, bytes]:
        name, data = parse_frame(frame)
        self._has_data |= bool(data)
        return name, data

    def write(self, data: bytes, name: str = "") -> bytes:
        return write_frame(data, name)

    def join(self, frames: list[bytes]) -> bytes:
        data = b"\n\n".join([*frames, b""])
        if not data.isascii():
            for lookalike, escape in _LINE_LOOKALIKES.items():
                data = data.replace(lookalike, escape)
        return data.replace(b"\n", b"\r\n") if self._crlf else data

    def payloads(self, frames: list[bytes]) -> list[bytes]:
        heads = self._heads
        return [
            data if head in heads or self._accepts(head) else b""
            for frame in frames
            for head, _, data in [frame.partition(b"data:")]
        ]

    def sole_payload(self, chunk: bytes) -> bytes:
        """Return the data of a chunk that looks like one frame.

        With a second frame in the chunk, what this returns is not valid JSON.
        """
        if self.rest or len(chunk) > self._sole_limit:
            return b""
        head, _, data = chunk.partition(b"data:")
        is_whole = data.endswith(_FRAME_ENDS) and (head in self._heads or self._accepts(head))
        return data if is_whole else b""

    def frame_in(self, chunk: bytes) -> bytes:
        return chunk.replace(b"\r", b"")[:-2]

    def is_comment(self, frame: bytes) -> bool:
        return frame.startswith(b":") and b"data:" not in frame

    def recognises_body(self) -> bool:
        head = self._opening
        return self._has_data or any(head.startswith(f) or f.startswith(head) for f in _FIELDS)

    def _accepts(self, head: bytes) -> bool:
        is_ordinary = len(head) <= _LONGEST_HEAD and _may_hold_delta(head)
        if is_ordinary and len(self._heads) < _REMEMBERED_HEADS:
            self._heads.add(head)
        return is_ordinary

    def _normalise(self, chunk: bytes) -> bytes:
        if self.is_json is None:
            chunk = self._open(chunk)
        self._opening += chunk[: 8 - len(self._opening)]
        if self.is_json:
            self.rest += chunk
            self.check_size(len(self.rest))
            return b""
        if self._after_cr and chunk[:1] == b"\n":
            chunk = chunk[1:]
        self._after_cr = chunk[-1:] == b"\r"
        self._unusual = self._after_cr or len(self._opening) < 8
        if 13 not in chunk:
            return chunk
        self._crlf = True
        if _find_lone_cr(chunk):
            return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return chunk.replace(b"\r", b"")

    def _open(self, chunk: bytes) -> bytes:
        """Drop a BOM and leading space, and see what kind of body this is."""
        head = bytes(self.rest) + chunk
        self.rest.clear()
        if len(head) < len(BOM_UTF8) and BOM_UTF8.startswith(head):
            self.rest += head
            return b""
        head = head.removeprefix(BOM_UTF8).lstrip()
        if head:
            self.is_json = head[0] in b"{["
        return head


@lru_cache(maxsize=256)
def _may_hold_delta(head: bytes) -> bool:
    """Judge what stands before a frame's data. To fail in a typed decoder costs more than this."""
    return bool(_match_head(head)) and not _find_border(head)


def parse_frame(frame: bytes) -> tuple[bytes, bytes]:
    """Return a frame's event name and data. Bare JSON, as some errors come, counts as data."""
    if (head := _match_usual_head(frame)) and 10 not in (line := frame[head.end() :]):
        return head[1] or b"", line.strip()
    if frame.lstrip().startswith((b"{", b"[")):
        return b"", frame
    name, data = b"", []
    for line in frame.split(b"\n"):
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.strip()
        elif field == b"error":  # Older llama.cpp servers.
            return field, value
    return name, b"\n".join(data).strip()


def write_frame(data: bytes, name: str = "") -> bytes:
    return (b"event: %b\n" % name.encode(errors="replace") if name else b"") + b"data: " + data
