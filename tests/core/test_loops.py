"""A model or transport that is used on one event loop after another."""

import asyncio
import gc
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import anyio
import httpx
import pytest

import tailrace
from tailrace.adapters.http import aiohttp_check
from tailrace.adapters.http.default import DefaultSender
from tests.core.doors import OVER_AIOHTTP
from tests.helpers import eventually

# asyncio itself warns of each transport on a loop that was closed with no shutdown.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


def run_and_just_close(coroutine):
    with closing(asyncio.new_event_loop()) as loop:
        return loop.run_until_complete(coroutine)


each_ending = pytest.mark.parametrize(
    ("run", "left_open"), [(asyncio.run, 0), (run_and_just_close, 1)], ids=["shut down", "closed"]
)


@pytest.fixture(autouse=True)
def no_collector(caplog):
    """The collector must not be what closes connections, nor find anything to complain of."""
    gc.disable()
    yield
    gc.enable()
    gc.collect(1)
    assert not [r for r in caplog.get_records("call") if "Unclosed" in r.getMessage()]


def wait_for(provider, open_connections):
    anyio.run(eventually, lambda: provider.open_connections <= open_connections)


@each_ending
@pytest.mark.parametrize("door", OVER_AIOHTTP, ids=str)
@pytest.mark.parametrize("over_aiohttp", [True, False], ids=["aiohttp", "httpx"])
def test_one_door_on_many_loops(serve, monkeypatch, door, over_aiohttp, run, left_open):
    monkeypatch.setattr(aiohttp_check, "body_reader_works", lambda: over_aiohttp)
    provider = serve("Hi")
    turn, close = door.open(provider.url)
    assert [run(turn()) for _ in range(3)] == [("Hi", None)] * 3
    wait_for(provider, left_open)
    run(close())
    wait_for(provider, 0)


@each_ending
@pytest.mark.parametrize("door", OVER_AIOHTTP, ids=str)
def test_a_door_for_each_loop_that_is_never_closed(serve, door, run, left_open):
    provider = serve("Hi")
    assert [run(door.open(provider.url)[0]()) for _ in range(3)] == [("Hi", None)] * 3
    wait_for(provider, left_open)


@each_ending
def test_forwarded_requests_on_many_loops(serve, run, left_open):
    provider, sender = serve("Hi"), DefaultSender()

    async def get():
        response = await sender.forward(httpx.Request("GET", provider.url))
        await response.aread()
        return response.status_code

    assert [run(get()) for _ in range(3)] == [404] * 3
    wait_for(provider, left_open)


@pytest.mark.parametrize("door", OVER_AIOHTTP, ids=str)
def test_a_loop_that_is_only_paused_keeps_its_connection(serve, door):
    provider = serve("Hi")
    turn, _ = door.open(provider.url)
    with asyncio.Runner() as first, asyncio.Runner() as second:
        for runner in (first, second, first, second):
            assert runner.run(turn()) == ("Hi", None)
            assert provider.open_connections
    wait_for(provider, 0)


def test_trio_in_another_thread_has_its_own_connections(serve):
    provider = serve("Hi")
    model = tailrace.Model("m", base_url=provider.base_url("chat"))
    anyio.run(model.complete, "q", backend="trio")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(anyio.run, model.complete, "q", backend="trio").result()
    assert provider.open_connections == 2
    anyio.run(model.aclose, backend="trio")
    wait_for(provider, 0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_has_its_own_connections(serve):
    provider = serve("Hi")
    with tailrace.SyncModel("m", base_url=provider.base_url("chat")) as model:
        model.complete("q")
        if not (child := os.fork()):
            try:
                model.complete("q")
                model.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert model.complete("q").text == "Hi"
    assert (len(provider.requests), provider.connections) == (3, 2)
