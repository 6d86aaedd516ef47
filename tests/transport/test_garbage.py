"""A finished turn is freed at once. Left to the garbage collector, its history costs a scan."""

import gc
import weakref

import httpx2
import pytest

import tailrace
from tests.transport.clients import ASYNC, SYNC, Kind, streamed_and_whole


class Watcher(tailrace.Stage):
    def on_start(self, turn):
        self.turn = weakref.ref(turn)


@pytest.fixture
def watcher():
    gc.disable()
    yield Watcher()
    gc.enable()


@streamed_and_whole
@pytest.mark.parametrize("kind", [SYNC, ASYNC, Kind(httpx2, "asyncio", "given")], ids=str)
def test_a_transport_frees_its_turn(connect, serve, watcher, kind, stream):
    client, provider = connect(kind, stages=[watcher]), serve("Hi.")
    assert client.ask(provider, stream=stream).message().text == "Hi."
    assert watcher.turn() is None


def test_a_sync_model_frees_its_turn(serve, watcher):
    with serve("Hi.").sync_model(stages=[watcher]) as model:
        assert model.complete("Hello").text == "Hi."
        assert watcher.turn() is None
