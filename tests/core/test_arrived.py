"""A blocking read joins the chunks that have arrived, and never waits with any in hand."""

import random
import socket
from contextlib import contextmanager

import httpx
import httpx2
import pytest

from tailrace.adapters.http.arrived import joined_chunks

HEAD = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
ENDS = [
    b"",
    b"4",
    b"40\r\n",
    b"0\r\n\r\n",
    b"0\r\nx-trailer: %b\r\n\r\n" % (b"a" * 50),
    b"zz\r\n" * 20,
]


@contextmanager
def stream_of(library, body):
    """Give a response whose bytes have all arrived, on a connection that stays open."""
    with socket.create_server(("127.0.0.1", 0)) as server, library.Client(verify=False) as client:
        accepted = []

        def answer(step, _):
            if step == "http11.receive_response_headers.started":
                accepted.append(server.accept()[0])
                accepted[0].sendall(HEAD + body)

        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        options = {"timeout": library.Timeout(5, read=0.05), "extensions": {"trace": answer}}
        with client.stream("GET", url, **options) as response, accepted[0]:
            yield response.stream


def read(chunks, library):
    pieces = []
    try:
        pieces.extend(filter(None, chunks))
    except library.TransportError as error:
        return pieces, type(error)
    return pieces, None


@pytest.mark.parametrize("library", [httpx, httpx2])
@pytest.mark.parametrize("end", ENDS)
def test_joining_changes_no_byte_and_no_error(library, end):
    sizes = random.Random(len(end)).choices(range(1, 90), k=50)
    body = b"".join(b"%x\r\n%b\r\n" % (size, bytes([size]) * size) for size in sizes) + end
    with stream_of(library, body) as stream:
        plain, error = read(stream, library)
    with stream_of(library, body) as stream:
        joined, same_error = read(joined_chunks(stream), library)
    assert (b"".join(joined), same_error) == (b"".join(plain), error)
    assert len(joined) < 8


@pytest.mark.parametrize("end", [b"40\r\n", b"40;x=" + b"y" * 64, b"0\r\nx: " + b"y" * 64])
def test_a_whole_chunk_is_given_before_the_next_read(end):
    with stream_of(httpx, b"40\r\n%b\r\n" % (b"a" * 64) * 2 + end) as stream:
        chunks = joined_chunks(stream)
        assert next(chunks) == b"a" * 128
        assert not chunks.gi_frame.f_locals["held"]  # It would still be held after a timeout.


def test_a_stream_without_the_private_names_is_read_as_it_is():
    stream = httpx.ByteStream(b"a")
    assert joined_chunks(stream) is stream
