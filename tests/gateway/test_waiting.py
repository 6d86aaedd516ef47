"""Silences, clients that leave or lag, and the end of the gateway. Each is tried translated too."""

import asyncio
import itertools
import json
import threading
import time
from contextlib import nullcontext

import httpx
import pytest

import tailrace
from tailrace.testing import Answer, Raw
from tests.gateway.asking import (
    CALL,
    CLIENTS,
    TOOLS,
    ask,
    opened,
    request,
    sent_raw,
    text_of,
)
from tests.helpers import eventually
from tests.resilience.logins import Google, user
from tests.timing import scaled

KEEP_ALIVES = {
    "chat": b": keep-alive\n\n",
    "responses": b'event: keepalive\ndata: {"type":"keepalive"}\n\n',
    "anthropic": b'event: ping\ndata: {"type":"ping"}\n\n',
    "gemini": b"\n\n",
}
each_client = pytest.mark.parametrize("protocol", CLIENTS)
both_ways = pytest.mark.parametrize("protocol", ["chat", "anthropic"])


async def read_through_silence(response, protocol, end_silence):
    """Read a stream whose upstream waits until two keep-alives in a row have come."""
    content = b""
    async for chunk in response.aiter_bytes():
        content += chunk
        if content.endswith(KEEP_ALIVES[protocol] * 2):
            end_silence()
    return content


@each_client
@pytest.mark.parametrize("is_translated", [False, True])
@pytest.mark.parametrize("before", [0, 5])
async def test_a_silence_is_filled(gateway, serve, protocol, is_translated, before):
    spoken = CLIENTS[CLIENTS.index(protocol) - is_translated]
    frames, go = Answer("Hello " * 9).frames(spoken), threading.Event()
    upstream = serve(Raw([*frames[:before], go, *frames[before:]]))
    async with opened(await gateway(upstream, spoken, keep_alive=0.01), protocol) as response:
        content = await read_through_silence(response, protocol, go.set)
    assert response.headers["content-type"] == "text/event-stream"
    assert await text_of(content, protocol) == "Hello " * 9


async def test_so_is_the_wait_for_a_held_call(gateway, serve):
    frames, go = Answer(CALL, size=1).frames("chat"), threading.Event()
    client = await gateway(serve(Raw([*frames[:2], go, *frames[2:]])), keep_alive=0.01)
    async with opened(client, tools=TOOLS) as response:
        content = await read_through_silence(response, "chat", go.set)
    assert content.replace(KEEP_ALIVES["chat"], b"") == b"".join(frames)


async def test_openais_sdks_get_no_event_before_the_first(gateway, serve):
    go = threading.Event()
    upstream = serve(Raw([go, *Answer("Hi").frames("responses")]))
    client = await gateway(upstream, "responses", keep_alive=0.01)
    async with opened(client, "responses", {"user-agent": "AsyncOpenAI/Python"}) as response:
        assert b"keepalive" not in await read_through_silence(response, "chat", go.set)


@pytest.mark.parametrize("protocol", CLIENTS[:3])
async def test_a_refusal_after_a_keep_alive_is_an_error_event(gateway, serve, protocol):
    go = threading.Event()
    overflow = Raw.error(400, "This model's maximum context length is 8 tokens")
    client = await gateway(serve(lambda _: go.wait(9) and overflow), keep_alive=0.01)
    async with opened(client, protocol) as response:
        content = await read_through_silence(response, protocol, go.set)
    with pytest.raises(tailrace.ProviderError) as caught:
        await text_of(content, protocol)
    assert caught.value.context_overflow


QUICK_RETRY = '[[stages]]\nuse = "tailrace:Retry"\nargs = [%d]\nbackoff = 0'


@both_ways
@pytest.mark.parametrize(("retries", "refusals"), [(2, 4), (2, 5), (0, 1)])
async def test_once_the_status_has_gone_the_gateway_retries_for_the_client(
    gateway, serve, protocol, retries, refusals
):
    go, limited = threading.Event(), Raw.error(429, "Slow down")
    upstream = serve(lambda _: go.wait(9) and limited, *[limited] * (refusals - 1), "Hi")
    client = await gateway(upstream, file=QUICK_RETRY % retries, keep_alive=0.01)
    async with opened(client, protocol) as response:
        content = await read_through_silence(response, protocol, go.set)
    assert len(upstream.requests) == 1 + 2 * retries
    assert (b"Slow down" in content) == (refusals > 2 * retries)


@both_ways
async def test_until_then_it_leaves_that_to_the_client(gateway, serve, protocol):
    upstream = serve(Raw.error(429, "Slow down"))
    response = await ask(await gateway(upstream, file=QUICK_RETRY % 2), protocol)
    assert (response.status_code, len(upstream.requests)) == (429, 3)


@pytest.mark.parametrize(("user_agent", "status"), [("other", 200), ("a/1 ai-sdk/google/4", 400)])
async def test_the_ai_sdk_waits_longer_for_a_status(gateway, serve, user_agent, status):
    go = threading.Event()
    upstream = serve(lambda _: go.wait(9) and Raw.error(400, "Why"))
    client = await gateway(upstream, keep_alive=1000)
    asking = asyncio.create_task(ask(client, "anthropic", headers={"user-agent": user_agent}))
    await eventually(lambda: upstream.requests)
    (outlet,) = client.gateway._outlets
    outlet.tick(time.monotonic() + 4000, 1000, 1e9)
    await asyncio.sleep(0)
    go.set()
    assert (await asking).status_code == status


@both_ways
async def test_a_turn_waits_for_a_login_and_goes_on(
    gateway, serve, tmp_path, monkeypatch, protocol
):
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    google = Google(serve, tmp_path / "application_default_credentials.json")
    google.log_in(user("dead"))
    credentials = tailrace.GoogleCredentials(request=google.transport)
    monkeypatch.setattr(
        "tailrace.adapters.providers.google.vertex.GoogleCredentials", lambda: credentials
    )
    upstream = serve("Back")
    file = 'default = "a"\n[models.a]\nmodel = "vertex:claude-x"\nproject = "p"\n'
    file += f'base_url = "{upstream.url}"'
    async with opened(await gateway(file=file, keep_alive=0.01), protocol) as response:
        logins = iter([google.log_in])
        content = await read_through_silence(response, protocol, lambda: [go() for go in logins])
    assert await text_of(content, protocol) == "Back"
    assert upstream.requests[0].headers["authorization"] == "Bearer token-1"


@both_ways
@pytest.mark.parametrize("frames", [None, 0, 3])
async def test_a_client_that_leaves_closes_its_upstream(gateway, serve, protocol, frames):
    sent = Answer("Hello " * 9).frames("chat")[: frames or 0]
    upstream = serve(Raw(sent, status=None if frames is None else 200, end="hang"))
    client = await gateway(upstream)
    async with sent_raw(client, raw_request(protocol)) as reader:
        await (reader.readuntil(b"Hell") if frames else eventually(lambda: upstream.requests))
    await eventually(lambda: not upstream.open_connections)
    assert (len(upstream.requests), client.gateway.open_requests) == (1, 0)


def raw_request(protocol, version="1.1", **fields):
    path, body = request(protocol, **fields)
    content = json.dumps(body)
    head = f"POST {path} HTTP/{version}\r\nhost: localhost\r\nconnection: keep-alive\r\n"
    head += f"content-length: {len(content)}\r\n\r\n"
    return (head + content).encode()


def endless():
    return Raw(itertools.repeat(Answer("word " * 20_000, size=100_000).frames("chat")[0]))


@both_ways
async def test_a_slow_client_slows_its_upstream(gateway, serve, protocol):
    upstream = serve(endless())
    async with sent_raw(await gateway(upstream), raw_request(protocol)) as reader:
        await reader.readuntil(b"word")
        sent = -1
        while sent != (sent := upstream.bytes_sent):
            await asyncio.sleep(0.15)
        assert sent < 40_000_000 and upstream.open_connections
        while upstream.bytes_sent == sent:
            assert await reader.read(2**20)


async def test_one_that_has_stopped_reading_is_cut(gateway, serve):
    upstream = serve(endless())
    client = await gateway(upstream, send_timeout=0.1)
    async with sent_raw(client, raw_request("chat")) as reader:
        await reader.readuntil(b"word")
        await eventually(lambda: not upstream.open_connections)
        assert client.gateway.open_requests == 0


@scaled
async def test_a_whole_reply_is_cut_only_when_its_client_stops_reading(gateway, serve, scale):
    upstream = serve(Raw.json(Answer("Hi").body("chat") | {"padding": "x" * 15_000_000}))
    client = await gateway(upstream, send_timeout=0.4 * scale)
    async with sent_raw(client, raw_request("chat", stream=False)) as reader:
        for _ in range(7):
            await reader.readexactly(1_000_000)
            await asyncio.sleep(0.08 * scale)
        assert client.gateway.open_requests == 1
        await eventually(lambda: client.gateway.open_requests == 0, 10 * scale)


@pytest.mark.parametrize("is_cut", [False, True])
async def test_a_stream_in_http_1_0_ends_and_shows_a_cut(gateway, serve, is_cut):
    frames, go = Answer("Hello " * 9).frames("gemini"), threading.Event()
    reply = Raw([frames[0], go], end="cut") if is_cut else Raw([frames[0], go, *frames[1:]])
    client = await gateway(serve(reply), "gemini")
    async with sent_raw(client, raw_request("gemini", "1.0")) as reader, asyncio.timeout(5):
        await reader.readuntil(frames[0])
        go.set()
        with pytest.raises(ConnectionResetError) if is_cut else nullcontext():
            assert await reader.read() == b"".join(frames[1:])


async def test_chunks_that_skip_aiohttps_writer_carry_the_same_bytes(gateway, serve):
    frames = Answer("Hello, é😀 " * 3).frames("chat")
    paced = [step for frame in frames for step in (frame, 0.002)]
    client = await gateway(serve(Raw(paced), Raw(paced)))
    async with sent_raw(client, raw_request("chat", "1.0")) as reader:  # It has no chunks.
        plain = (await reader.read()).partition(b"\r\n\r\n")[2]
    assert (await ask(client)).content == plain == b"".join(frames)


async def test_a_refusal_of_an_unread_body_keeps_its_words_after_a_keep_alive(gateway, serve):
    go = threading.Event()
    client = await gateway(serve(lambda _: go.wait(9) and Raw.error(400, "Why")), keep_alive=0.01)
    async with opened(client, messages="new") as response:
        assert b"Why" in await read_through_silence(response, "chat", go.set)


@both_ways
async def test_stopping_cuts_what_outlasts_the_bound(gateway, serve, protocol):
    upstream = serve(Raw(Answer("Hello " * 9).frames("chat")[:3], end="hang"))
    client = await gateway(upstream, drain_timeout=0.05)
    async with opened(client, protocol) as response:
        await client.gateway.__aexit__()
        with pytest.raises(httpx.RemoteProtocolError):
            await response.aread()
    with pytest.raises(httpx.ConnectError):
        await ask(client)
