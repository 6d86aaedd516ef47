"""Latency and memory under load, and how many paced streams one core holds."""

import asyncio
import statistics
import time
import tracemalloc

from benchmarks import wire
from benchmarks.clients import FLOOR
from benchmarks.measure import Run
from benchmarks.streaming import OURS, PACE_MS, PACED_STREAMS, everyone, fastest_sdk

_MOST_STREAMS = 4000


async def capacity(run: Run) -> None:
    """Latency from the server's write to the caller, memory a stream, and streams a core."""
    tokens, rows, most = 40 if run.quick else 150, {}, {}
    for name, client in everyone("chat").items():
        async with client("chat", run.server.url("chat", "clock", tokens, PACE_MS)) as turn:
            await _delays(name, turn, tokens)
            start = time.process_time()
            delays = await _delays(name, turn, tokens)
            busy = (time.process_time() - start) / (PACED_STREAMS * tokens)
        percentiles = statistics.quantiles(delays, n=100)
        rows[name] = percentiles[49], percentiles[98], await _open_stream_size(run, client)
        if name != FLOOR and (not run.quick or name in OURS | fastest_sdk("chat")):
            most[name] = await _saturate(run, name, client, PACE_MS / 1000 / busy)
    columns = (
        ("median latency", "µs"),
        ("99th percentile latency", "µs"),
        ("memory per open stream", "KiB"),
    )
    for position, (case, unit) in enumerate(columns):
        run.record(case, {name: row[position] for name, row in rows.items()}, unit)
    for position, (case, unit) in enumerate((("streams per core", "streams"), ("CPU there", "%"))):
        run.record(case, {name: row[position] for name, row in most.items()}, unit)


class _Arrivals(list):
    """When each piece of one stream came."""

    def take(self, piece):
        self.append((time.monotonic_ns(), piece))

    def stamps(self, name: str) -> list[tuple[int, int]]:
        """When each token was sent, and when it came. Any other text, or a repeat, is an error."""
        stamps, text, position = [], "", 0
        for now, piece in self:
            text = text[position:] + (piece.decode() if isinstance(piece, bytes) else piece)
            position = 0
            for stamp in wire.STAMP.finditer(text):
                is_next = not stamps or stamps[-1][0] < int(stamp[1])
                if not is_next or (name != FLOOR and stamp.start() != position):
                    raise AssertionError(f"{name} misread a stream")
                stamps.append((int(stamp[1]), now))
                position = stamp.end()
        return stamps


async def _delays(name, turn, tokens):
    streams = [_Arrivals() for _ in range(PACED_STREAMS)]
    await asyncio.gather(*(turn(stream.take) for stream in streams))
    stamps = [stream.stamps(name) for stream in streams]
    if set(map(len, stamps)) != {tokens}:
        raise AssertionError(f"{name} lost tokens")
    return [(came - sent) / 1000 for stream in stamps for sent, came in stream]


async def _saturate(run, name, client, estimate: float) -> tuple[int, float]:
    """Add streams until the client falls behind. Return the most that it held, and its CPU then.

    It holds them if nine tokens in ten come before the next is due, in one of three tries.
    """
    tasks, watched, held = [], [], (0, 0.0)
    count = estimate / 2
    growth, seconds = (1.3, 0.3) if run.quick else (1.1, 1)
    async with client("chat", run.server.url("chat", "clock", 10**6, PACE_MS)) as turn:
        try:
            while count < _MOST_STREAMS:
                while len(tasks) < count:
                    watched += [] if len(tasks) % 10 else [_Arrivals()]
                    take = len if len(tasks) % 10 else watched[-1].take
                    tasks.append(asyncio.create_task(turn(take)))
                    await asyncio.sleep(0)
                for _ in range(3):
                    if share := await _share_if_keeping_up(name, watched, seconds):
                        break
                if ended := [task for task in tasks if task.done()]:
                    raise AssertionError(f"{name} ended a stream") from ended[0].exception()
                if not share:
                    break
                held, count = (len(tasks), share * 100), count * growth
        finally:
            # Some peers swallow a cancellation, and these streams never end by themselves.
            while running := [task for task in tasks if task.cancel()]:
                await asyncio.wait(running, timeout=1)
            await asyncio.gather(*tasks, return_exceptions=True)
    return held


async def _share_if_keeping_up(name, watched, seconds) -> float:
    await asyncio.sleep(0.1)
    for stream in watched:
        stream.clear()
    start, used = time.monotonic(), time.process_time()
    await asyncio.sleep(seconds)
    passed, used = time.monotonic() - start, time.process_time() - used
    stamps = [pair for stream in watched for pair in stream.stamps(name)]
    punctual = sum(came - sent < PACE_MS * 1e6 for sent, came in stamps)
    return used / passed if punctual >= 0.9 * len(watched) * passed * 1000 / PACE_MS else 0


async def _open_stream_size(run, client, streams=50):
    async with client("chat", run.server.url("chat", "prose", 12, 100)) as turn:
        await turn(len)
        tracemalloc.start()
        before, begun = tracemalloc.get_traced_memory()[0], set()
        tasks = [asyncio.create_task(turn(lambda _, n=n: begun.add(n))) for n in range(streams)]
        while len(begun) < streams and not any(task.done() for task in tasks):
            await asyncio.sleep(0.01)
        held = tracemalloc.get_traced_memory()[0] - before
        tracemalloc.stop()
        await asyncio.gather(*tasks)
    return held / streams / 1024
