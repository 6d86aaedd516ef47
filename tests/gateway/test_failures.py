"""Failures that are not the upstream's: a user's stage that raises, and a store that is down."""

import builtins
import threading

import httpx
import pytest

import tailrace
from tailrace.gateway import config
from tailrace.testing import Answer, Raw
from tests.gateway.asking import ask, opened, text_of

each_upstream = pytest.mark.parametrize("spoken", ["chat", "anthropic"])
each_crash = pytest.mark.parametrize("kind", ["KeyError", "ConnectionRefusedError"])


def crashing(kind):
    class Crashing(tailrace.Processor):
        def push(self, event):
            if isinstance(event, tailrace.TextDelta) and "Boom" in event.text:
                raise getattr(builtins, kind)("a private prompt")
            return event

    return Crashing


def with_crashing_stage(kind):
    return f'stages = [{{use = "{__name__}:crashing", args = ["{kind}"]}}]'


@each_upstream
@each_crash
async def test_a_stage_that_crashes_in_a_stream_ends_it_with_an_error_event(
    gateway, serve, spoken, kind, caplog
):
    frames, has_begun = Answer("FineBoom").frames(spoken), threading.Event()
    at = next(n for n, frame in enumerate(frames) if b"Boom" in frame)
    upstream = serve(Raw([*frames[:at], has_begun, *frames[at:]]))
    client = await gateway(upstream, spoken, file=with_crashing_stage(kind))
    content = b""
    async with opened(client) as response:
        async for chunk in response.aiter_bytes():
            if b"Fine" in (content := content + chunk):
                has_begun.set()
    with pytest.raises(tailrace.ProviderError, match=kind):
        await text_of(content)
    assert "turn_crashed" in caplog.text
    assert "private" not in caplog.text + content.decode()


@each_upstream
@each_crash
@pytest.mark.parametrize("stream", [True, False])
async def test_a_stage_that_crashes_before_any_output_refuses_the_request(
    gateway, serve, spoken, kind, stream
):
    client = await gateway(serve("Boom"), spoken, file=with_crashing_stage(kind))
    response = await ask(client, stream=stream)
    assert (response.status_code, response.headers["x-should-retry"]) == (400, "false")


async def test_an_unread_reply_that_breaks_off_is_cut_with_nothing_added(gateway, serve, caplog):
    has_begun = threading.Event()
    client = await gateway(serve(Raw([b"half", has_begun], end="cut")))
    content = b""
    with pytest.raises(httpx.RemoteProtocolError):
        async with opened(client, messages=3) as response:
            async for chunk in response.aiter_bytes():
                content += chunk
                has_begun.set()
    assert content == b"half"
    assert "turn_crashed" not in caplog.text


class DownStore:
    def get(self, keys):
        raise ConnectionError

    def set(self, key, value):
        raise ConnectionError


async def test_a_store_that_is_down_costs_only_what_it_held(gateway, serve, monkeypatch, caplog):
    monkeypatch.setattr(config, "MemoryStore", DownStore)
    client = await gateway(serve("Hi."), "anthropic")
    history = [{"role": "user", "content": "Hello"}, {"type": "item_reference", "id": "rs_1"}]
    response = await ask(client, "responses", input=[*history, history[0]])
    assert await text_of(response.content, "responses") == "Hi."
    assert "reasoning_missing" in caplog.text
    assert "reasoning_not_stored" in caplog.text
