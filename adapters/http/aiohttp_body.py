"""aiohttp's body reader, cut down to what a stream of small events needs.

The stock reader keeps a ledger of HTTP chunk borders, and runs the parser again for every chunk
that it hands out. That costs as much as decoding the events. It also raises a broken connection's
error ahead of the bytes that came before it. There is no public way to choose another reader, so
this is the one place that leans on aiohttp's internals; tests/test_connections.py holds it to them.
"""

from typing import Self

from aiohttp import StreamReader


class Body(StreamReader):
    __slots__ = ()

    @classmethod
    def take_over(cls, reader: StreamReader) -> Self | None:
        """None for a response that has no body."""
        if type(reader) is not StreamReader:
            return None
        reader.__class__ = cls
        reader._http_chunk_splits = None
        return reader  # type: ignore[return-value]

    # The parser calls these around every chunk. `tuple` is the cheapest thing to call.
    begin_http_chunk_receiving = end_http_chunk_receiving = staticmethod(tuple)  # type: ignore[assignment]

    async def readany(self) -> bytes:
        """All that has arrived; only after that, the error or the end."""
        buffer = self._buffer
        while not buffer:
            if self._exception is not None:
                raise self._exception
            if self._eof:
                return b""
            if self._protocol.transport is None:
                raise ConnectionResetError
            waiter = self._waiter = self._loop.create_future()
            try:
                await waiter
            finally:
                self._waiter = None
        data = b"".join(buffer)
        buffer.clear()
        self._size = 0
        if not self._eof and self._protocol._reading_paused:
            self._protocol.resume_reading()
        return data

    @property
    def is_awaited(self) -> bool:
        return self._waiter is not None

    def abort(self, error: Exception) -> None:
        self._buffer.clear()
        self.set_exception(error)
