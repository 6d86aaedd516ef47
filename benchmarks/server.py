"""The benchmark's provider, in its own process. Each event is one HTTP chunk, as in production.

The base URL says what to send: /PROTOCOL/KIND/TOKENS/SEED/MILLISECONDS_BETWEEN_TOKENS.
For the kind `recording`, the prompt says which: "recording NUMBER".
A second port speaks TLS. The first also acts as a proxy, whose every tunnel ends in this server.
"""

import asyncio
import random
import re
import ssl
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import wire
from benchmarks.workloads import Workload, workload

ROOT = Path(__file__).parent.parent
RECORDINGS = ROOT.parent / "shared" / "recordings"
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_END = b"0\r\n\r\n"


def recordings(protocol: str) -> list[Path]:
    return sorted(RECORDINGS.glob(f"{protocol}/*.sse"))


def _chunk(frame: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(frame), frame)


@lru_cache(maxsize=256)
def _chunks(protocol: str, kind: str, count: int, seed: int) -> list[bytes]:
    if kind == "recording":
        frames = re.findall(rb"(?s).+?(?:\r?\n\r?\n|\Z)", recordings(protocol)[count].read_bytes())
    else:
        frames = wire.frames(protocol, workload(kind, count, seed))
    return [_chunk(frame) for frame in frames]


def _clock_chunks(protocol: str, count: int):
    """Yield tokens that each say when they were sent, by a clock that processes share."""
    head, frame, tail = wire.FRAMERS[protocol](Workload("text", []))
    yield _chunk(head or b":\n\n")
    template = frame("@%d ")
    for _ in range(count):
        yield _chunk(template % time.monotonic_ns())
    yield _chunk(tail)


@lru_cache(maxsize=1024)
def _tick(millisecond: int) -> asyncio.Event:
    """Return the timer that streams due together share. With one each, the server saturates."""
    tick = asyncio.Event()
    asyncio.get_running_loop().call_at(millisecond / 1000, tick.set)
    return tick


async def _respond(writer: asyncio.StreamWriter, path: str, body: bytes) -> None:
    protocol, kind, *numbers = path.split("/")[1:6]
    count, seed, milliseconds = map(int, numbers)
    if kind == "recording":
        count = int(re.search(rb"recording (\d+)", body)[1])
    if not milliseconds:
        writer.write(b"".join([_HEAD, *_chunks(protocol, kind, count, seed), _END]))
        return await writer.drain()
    writer.write(_HEAD)
    # Real streams are not in step.
    due = int(asyncio.get_running_loop().time() * 1000) + 1 + random.randrange(milliseconds)
    chunks = iter(
        _clock_chunks(protocol, count) if kind == "clock" else _chunks(protocol, kind, count, seed)
    )
    while not writer.is_closing():
        await _tick(due).wait()
        due += milliseconds
        writer.write(chunk := next(chunks, _END))
        if chunk is _END:
            break
    return None


async def _serve_connection(tls: ssl.SSLContext, reader, writer) -> None:
    with suppress(asyncio.IncompleteReadError, OSError):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            if head.startswith(b"CONNECT"):
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                await writer.start_tls(tls)
                continue
            if not head.startswith(b"POST"):  # A gateway asks for a list of models.
                break
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            await _respond(writer, head.split()[1].decode(), body)
    writer.close()


def _certify(bundle: Path) -> ssl.SSLContext:
    """Make a certificate, and write its authority among the usual ones, which take time to load."""
    import certifi
    import trustme

    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    bundle.write_bytes(certifi.contents().encode() + authority.cert_pem.bytes())
    return tls


async def _main(bundle: str) -> None:
    tls = _certify(Path(bundle))
    listen = partial(asyncio.start_server, partial(_serve_connection, tls), "127.0.0.1", 0)
    servers = await listen(backlog=4096), await listen(ssl=tls)
    print(*(server.sockets[0].getsockname()[1] for server in servers), flush=True)
    await asyncio.to_thread(sys.stdin.read)  # It ends with its parent.


class Server(NamedTuple):
    port: int
    tls_port: int
    seed: int
    #: For `SSL_CERT_FILE`.
    certificates: str
    scheme: str = "http"

    def over_tls(self) -> "Server":
        return self._replace(port=self.tls_port, scheme="https")

    def url(self, protocol: str, kind: str, count: int, milliseconds: int = 0) -> str:
        path = f"{protocol}/{kind}/{count}/{self.seed}/{milliseconds}"
        return f"{self.scheme}://127.0.0.1:{self.port}/{path}"


@contextmanager
def running_server(seed: int = 0):
    with suppress(ImportError):
        import resource

        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (min(most, 10_000) if most > 0 else 10_000, most)
        )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with tempfile.TemporaryDirectory() as folder:
        bundle = str(Path(folder, "certificates.pem"))
        command = [sys.executable, "-m", "benchmarks.server", bundle]
        with subprocess.Popen(command, cwd=ROOT, **pipes) as process:
            try:
                yield Server(*map(int, process.stdout.readline().split()), seed, bundle)
            finally:
                process.kill()


if __name__ == "__main__":
    asyncio.run(_main(sys.argv[1]))
