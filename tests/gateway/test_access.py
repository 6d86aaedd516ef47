"""The gateway holds keys, so it is closed by default, and what it reads has limits."""

import asyncio
import gzip
import json

import pytest

from tailrace import InvalidRequest
from tailrace.gateway.access import Access, reaches
from tailrace.testing import Raw
from tests.gateway.asking import CLIENTS, ask, request, sent_raw

HEAD = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://example.com"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "example.com"}, 403),
        ({"host": "localhost.example.com"}, 403),
        ({"host": "127.0.0.1.example.com:80"}, 403),
        ({"host": "localhost:1@example.com"}, 403),
        ({"host": "LocalHost:80"}, 200),
        ({"host": "[::1]:80"}, 200),
        ({"host": "gateway.test:443"}, 200),
        ({"sec-fetch-mode": "cors"}, 200),
    ],
)
async def test_web_pages_are_refused(gateway, serve, headers, status):
    upstream = serve("Hi")
    client = await gateway(upstream, allowed_hosts=("gateway.test",))
    for response in (
        await ask(client, headers=headers),
        await client.get("/health", headers=headers),
    ):
        assert response.status_code == status
        assert not any(name.startswith("access-control") for name in response.headers)
    assert len(upstream.requests) == (status == 200)


async def test_a_key_that_is_set_is_needed_in_any_protocols_form(gateway, serve):
    client = await gateway(serve("Hi"), keys=("one", "two"))
    for headers in {"authorization": "Bearer one"}, {"x-api-key": "two"}, {"x-goog-api-key": "one"}:
        assert (await ask(client, headers=headers)).status_code == 200
    assert (await client.get("/v1beta/models?key=two")).status_code == 200
    for headers in {}, {"authorization": "Bearer on"}, {"x-api-key": ""}, {"x-api-key": b"\xff"}:
        assert (await ask(client, headers=headers)).status_code == 401
        assert (await client.get("/v1/models", headers=headers)).status_code == 401
    assert (await client.get("/health")).json() == {"status": "ok"}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "gateway.test"])
def test_any_other_address_needs_a_key(host):
    with pytest.raises(InvalidRequest, match="needs a key"):
        Access(host)
    with pytest.raises(InvalidRequest, match="is empty"):
        Access(host, [" "])
    assert Access(host, ["key"]).has_keys


@pytest.mark.parametrize("name", ["https://gateway.test", "*.test"])
def test_an_allowed_host_that_could_never_match_is_reported(name):
    with pytest.raises(InvalidRequest, match="an allowed host"):
        Access("127.0.0.1", allowed_hosts=[name])


@pytest.mark.parametrize(
    ("upstream", "host", "is_itself"),
    [
        ("localhost:80", "127.0.0.1", True),
        ("127.0.0.1:80", "0.0.0.0", True),
        ("[::1]:80", "::1", True),
        ("127.0.0.1:8080", "127.0.0.1", False),
        ("127.0.0.1:80", "192.0.2.1", False),
    ],
)
def test_it_knows_its_own_address(upstream, host, is_itself):
    assert reaches(upstream, host, 80) == is_itself


async def test_what_is_not_served_has_its_own_status(gateway, serve):
    upstream = serve("Hi")
    client = await gateway(upstream)
    upgrade = {"connection": "upgrade", "upgrade": "websocket"}
    assert (await client.get("/v1/responses", headers=upgrade)).status_code == 426
    assert (await client.get("/v1/responses")).status_code == 405
    assert (await client.post("/v1/files", json={})).status_code == 404
    for content in b"", b"{", b"[]", b"\xff", b"[" * 100_000:
        response = await client.post("/v1/messages", content=content)
        assert (response.status_code, response.json()["type"]) == (400, "error")
    assert upstream.requests == []


@pytest.mark.parametrize("protocol", CLIENTS)
async def test_a_large_body_is_refused(gateway, serve, protocol):
    client = await gateway(serve("Hi"), max_body_bytes=1000)
    response = await ask(client, protocol, text="x" * 1000)
    assert response.status_code == 413 and "max_body_bytes" in response.json()["error"]["message"]


async def test_a_compressed_body_is_measured_as_it_is_read(gateway, serve):
    client = await gateway(serve("Hi"), max_body_bytes=10_000)
    for text, status in ("x", 200), ("x" * 1_000_000, 413):
        path, body = request("chat", text=text)
        content, headers = gzip.compress(json.dumps(body).encode()), {"content-encoding": "gzip"}
        assert (await client.post(path, content=content, headers=headers)).status_code == status
    assert (await client.post(path, content=b"not gzip", headers=headers)).status_code == 400


@pytest.mark.parametrize(
    ("data", "answer"),
    [
        (HEAD + b"content-length: 999999999\r\n\r\n", b" 413 "),
        (HEAD + b"transfer-encoding: chunked\r\n\r\nffff\r\n" + b"x" * 2000, b" 413 "),
        (HEAD + b"content-length: 10\r\n\r\n{", b" 408 "),
        (HEAD + b"content-length: 10\r\nexpect: 100-continue\r\n\r\n", b" 100 "),
        (HEAD + b"x: " + b"y" * 20_000 + b"\r\n\r\n", b" 400 "),
        (HEAD + b"x: y\r\n" * 200 + b"\r\n", b" 400 "),
        (HEAD + b"content-length: 10\r\ncontent-encoding: lz4\r\n\r\n", b" 415 "),
        (
            HEAD.replace(b"1.1", b"1.0") + b"content-length: 9\r\nexpect: 100-continue\r\n\r\n",
            b" 408 ",
        ),
        (b"GET /health HTTP/1.0\r\n\r\n", b" 200 "),
        (b"GET /v1/models HTTP/1.0\r\n\r\n", b" 403 "),
    ],
    ids=lambda value: value[-24:].decode().strip(),
)
async def test_a_request_is_answered_without_waiting_for_its_end(gateway, serve, data, answer):
    client = await gateway(serve("Hi"), max_body_bytes=1000, body_timeout=0.05)
    async with sent_raw(client, data) as reader, asyncio.timeout(5):
        assert answer in await reader.readline()


@pytest.mark.parametrize("data", [b"", HEAD, b"GET /health HTTP/1.1\r\nhost: localhost\r\n\r\n"])
async def test_an_idle_connection_is_closed(gateway, serve, data):
    client = await gateway(serve("Hi"), idle_timeout=0.05)
    async with sent_raw(client, data) as reader, asyncio.timeout(5):
        assert (b"200 OK" in await reader.read()) == data.startswith(b"GET")


async def test_a_reply_that_no_stage_reads_holds_no_key(gateway, serve):
    key = "a-long-upstream-key"
    said = [b'{"error": "not ' + key[:9].encode(), 0.02, key[9:].encode() + b'"}']
    provider = serve(Raw(said, headers={"x-seen": key}))
    file = f'[models.m]\nbase_url = "{provider.base_url()}"\nheaders = {{ x-key = "{key}" }}'
    client = await gateway(file=file)
    response = await client.post("/v1/chat/completions", json={"model": "m", "messages": "Hi"})
    assert (response.json(), response.headers["x-seen"]) == ({"error": "not [key]"}, "[key]")


async def test_a_broken_chunk_is_refused_at_once(gateway, serve):
    client = await gateway(serve("Hi"))
    reader, writer = await asyncio.open_connection("127.0.0.1", client.base_url.port)
    writer.write(HEAD + b"transfer-encoding: chunked\r\nexpect: 100-continue\r\n\r\n")
    async with asyncio.timeout(5):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"1\r\n{\r\nzz\r\n")
        answer = await reader.read()
    writer.close()
    assert answer.startswith(b"HTTP/1.1 400 ") and b"encoding is broken" in answer
