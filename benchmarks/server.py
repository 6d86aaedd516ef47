"""The benchmark's provider, in its own process. Each event is one HTTP chunk, as in production.

The base URL says what to send: /PROTOCOL/KIND/TOKENS/SEED/MILLISECONDS_BETWEEN_TOKENS.
"""

import asyncio
import random
import re
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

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
    """Each token is the time at which it was sent. Processes share this clock."""
    head, frame, tail = wire.FRAMERS[protocol](Workload("text", []))
    yield _chunk(head or b":\n\n")
    for _ in range(count):
        yield _chunk(frame(f"@{time.monotonic_ns()} "))
    yield _chunk(tail)


async def _respond(writer: asyncio.StreamWriter, path: str) -> None:
    protocol, kind, *numbers = path.split("/")[1:6]
    count, seed, milliseconds = map(int, numbers)
    if not milliseconds:
        writer.write(b"".join([_HEAD, *_chunks(protocol, kind, count, seed), _END]))
        return await writer.drain()
    writer.write(_HEAD)
    loop, interval = asyncio.get_running_loop(), milliseconds / 1000
    due = loop.time() + random.random() * interval  # Real streams are not in step.
    chunks = iter(
        _clock_chunks(protocol, count) if kind == "clock" else _chunks(protocol, kind, count, seed)
    )
    while not writer.is_closing():
        await asyncio.sleep(due - loop.time())
        due += interval
        writer.write(chunk := next(chunks, _END))
        if chunk is _END:
            break
    return None


async def _serve_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            if not head.startswith(b"POST"):  # A gateway asks for a list of models.
                break
            await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            await _respond(writer, head.split()[1].decode())
    writer.close()


async def _main() -> None:
    server = await asyncio.start_server(_serve_connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # It ends with its parent.


class Server:
    def __init__(self, port: int, seed: int) -> None:
        self.port = port
        self.seed = seed

    def url(self, protocol: str, kind: str, count: int, milliseconds: int = 0) -> str:
        return f"http://127.0.0.1:{self.port}/{protocol}/{kind}/{count}/{self.seed}/{milliseconds}"


@contextmanager
def running_server(seed: int = 0):
    with suppress(ImportError):
        import resource

        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (min(most, 10_000) if most > 0 else 10_000, most)
        )
    command = [sys.executable, "-m", "benchmarks.server"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, **pipes) as process:
        try:
            yield Server(int(process.stdout.readline()), seed)
        finally:
            process.kill()


if __name__ == "__main__":
    asyncio.run(_main())
