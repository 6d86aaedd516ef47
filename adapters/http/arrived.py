"""Joins the HTTP chunks that have already arrived, which httpx hands over one at a time."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

#: The end of one chunk, and the size line and first byte of the next: reading that cannot wait.
_NEXT_CHUNK = re.compile(rb"\r\n0*[1-9a-fA-F][^\r]*\r\n.", re.DOTALL)
_MOST_CHUNKS = 512


def joined_chunks(stream: Any) -> Iterable[bytes]:
    """Return a blocking response's stream, in fewer pieces if it is httpx's own over HTTP/1."""
    try:
        # httpx has no public way to say whether the next read would wait.
        inner = stream._stream if type(stream).__name__ == "BoundSyncStream" else stream
        unread = inner._httpcore_stream._stream._connection._h11_state._receive_buffer._data
    except AttributeError:
        return stream  # type: ignore[no-any-return]
    return _joined(stream, unread)


def _joined(chunks: Iterable[bytes], unread: bytearray) -> Iterator[bytes]:
    held: list[bytes] = []
    try:
        for chunk in chunks:
            if _NEXT_CHUNK.match(unread) and len(held) < _MOST_CHUNKS:
                held.append(chunk)
            elif held:
                joined, held = b"".join([*held, chunk]), []
                yield joined
            else:
                yield chunk
    except Exception:
        yield b"".join(held)
        raise
    yield b"".join(held)
