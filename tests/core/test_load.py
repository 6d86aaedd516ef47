"""Many streams and many turns, against the benchmark's server in its own process."""

import asyncio
import gc
import os
import sys
from contextlib import asynccontextmanager, suppress

import httpx
import pytest

import tailrace
from benchmarks import wire
from benchmarks.server import running_server
from benchmarks.workloads import workload

TURNS = int(os.environ.get("TAILRACE_SOAK_TURNS", "3000"))
each_door = pytest.mark.parametrize("door", ["model", "transport"])


@pytest.fixture(scope="module")
def server():
    with running_server() as running:
        yield running


@asynccontextmanager
async def turns(door, url, kind, count):
    """Gives `turn(begun)`, which awaits `begun` at its first piece and checks its whole answer."""
    work = workload(kind, count, 0)
    frames = b"".join(wire.frames("chat", work))

    async def through_model(begun):
        async with model.stream("q") as stream:
            await anext(stream)
            await begun()
            assert (await stream.collect()).text == work.sent

    async def through_transport(begun):
        body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "q"}]}
        async with client.stream("POST", f"{url}/chat/completions", json=body) as response:
            await begun()
            assert await response.aread() == frames

    async with (
        tailrace.Model("m", base_url=url) as model,
        httpx.AsyncClient(transport=tailrace.AsyncTransport(), timeout=60) as client,
    ):
        yield through_model if door == "model" else through_transport


@each_door
async def test_2000_streams_are_open_at_once(server, door):
    everyone = asyncio.Barrier(2000)  # One queued stream would hold all the others here.
    async with (
        turns(door, server.url("chat", "prose", 6, 300), "prose", 6) as turn,
        asyncio.timeout(120),
    ):
        await asyncio.gather(*(turn(everyone.wait) for _ in range(2000)))


@pytest.mark.skipif(sys.platform != "linux", reason="counts files through /proc")
@each_door
async def test_memory_and_open_files_stay_flat(server, door):
    async def carry_on():
        pass

    async def be_cancelled():
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    async def use(count):
        for _ in range(count // 20):
            batch = (turn(carry_on if n % 10 else be_cancelled) for n in range(20))
            results = await asyncio.gather(*batch, return_exceptions=True)
            assert [type(r) for r in results if r is not None] == [asyncio.CancelledError] * 2
        await asyncio.sleep(0.1)
        gc.collect()
        return sys.getallocatedblocks(), len(os.listdir("/proc/self/fd")), len(asyncio.all_tasks())

    async with turns(door, server.url("chat", "prose", 3, 1), "prose", 3) as turn:
        blocks, files, tasks = await use(500)
        later_blocks, later_files, later_tasks = await use(TURNS)
    assert later_blocks - blocks < 2500  # Less than one object a turn.
    assert later_files - files <= 20
    assert later_tasks == tasks


@each_door
async def test_a_burst_leaves_room_for_other_tasks(server, door):
    passes = 0

    async def count_passes():
        nonlocal passes
        while True:
            await asyncio.sleep(0)
            passes += begun.is_set()

    async def begin():
        begun.set()
        await asyncio.sleep(0.3)  # Lets the burst pile up wherever it can.
        nonlocal passes
        passes = 0

    begun = asyncio.Event()
    counter = asyncio.create_task(count_passes())
    async with turns(door, server.url("chat", "prose", 100_000), "prose", 100_000) as turn:
        await turn(begin)
    counter.cancel()
    with suppress(asyncio.CancelledError):
        await counter
    assert passes > 100_000 / 2000
