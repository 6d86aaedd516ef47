"""What a framing must do."""

from abc import ABC, abstractmethod
from typing import ClassVar

from tailrace.pipeline.errors import LimitExceeded


class Framer(ABC):
    """Cuts one response body into frames, and puts frames together in the same style.

    A body that is one piece of JSON has no frames. It is gathered in `rest`, and `is_json` is set.
    """

    __slots__ = ("is_json", "limit", "rest")
    content_type: ClassVar[str]

    def __init__(self, limit: int) -> None:
        self.limit = limit
        #: None until the first bytes have shown it.
        self.is_json: bool | None = None
        #: The bytes after the last whole frame.
        self.rest = bytearray()

    @abstractmethod
    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the frames that these bytes complete. Raises `LimitExceeded` for a large one."""

    @abstractmethod
    def parse(self, frame: bytes) -> tuple[bytes, bytes]:
        """Return a frame's event name and its data. Either may be empty."""

    @abstractmethod
    def write(self, data: bytes, name: str = "") -> bytes:
        """Make a frame."""

    def join(self, frames: list[bytes]) -> bytes:
        """Make a piece of a body of whole frames."""
        return b"".join(frames)

    def payloads(self, frames: list[bytes]) -> list[bytes]:
        """Return the data of each frame, or nothing for one that only `parse` can judge."""
        return [b""] * len(frames)

    def sole_payload(self, chunk: bytes) -> bytes:
        """Return the data of a chunk that is one ordinary frame, or nothing. Changes no state."""
        return b""

    def frame_in(self, chunk: bytes) -> bytes:
        """Return the frame of a chunk that `sole_payload` has accepted."""
        return chunk

    def is_comment(self, frame: bytes) -> bool:
        """Say whether a frame only keeps the connection alive."""
        return False

    def recognises_body(self) -> bool:
        """Say whether what has come so far can be in this framing at all."""
        return True

    def check_end(self) -> None:  # noqa: B027 - where frames are text, a cut one is only left over
        """Raise if the body has ended where it cannot."""

    def check_size(self, size: int) -> None:
        if size > self.limit:
            raise LimitExceeded(f"an event is over {self.limit} bytes (Limits.event_bytes)")
