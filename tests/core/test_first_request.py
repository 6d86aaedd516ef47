"""What a process loads at its first request is loaded once, and not on the event loop."""

import asyncio
import ssl
import subprocess
import sys
import threading

import httpx
import httpx2
import pytest
import trustme

import tailrace
from tailrace.adapters.http import certificates
from tailrace.adapters.http.preloading import preload

_WATCHED_TURN = """
import asyncio, ssl, sys, threading, tailrace

def note(what):
    print(what, threading.current_thread() is threading.main_thread())

def load(*arguments, real=ssl.SSLContext.load_verify_locations):
    note("certificates")
    real(*arguments)

ssl.SSLContext.load_verify_locations = load
slow = ("aiohttp", "httpx._api")
sys.addaudithook(lambda event, told: event == "import" and told[0] in slow and note(told[0]))

async def turn():
    async with tailrace.Model("m", base_url=sys.argv[1]) as model:
        return (await model.complete("q")).text

async def main():
    print(*await asyncio.gather(turn(), turn()), await turn())

asyncio.run(main())
"""
_ON_TRIO = """
import trio

async def main():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(turn)
        print(await turn())

trio.run(main)
"""


@pytest.fixture
def signed(tmp_path):
    """A server's context, and the file of the authority that signed it."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(file := tmp_path / "ca.pem")
    return context, file


@pytest.fixture
def no_variables(monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    certificates._load.cache_clear()
    yield
    certificates._load.cache_clear()


def test_slow_things_are_loaded_once_and_in_a_thread(serve, signed, tmp_path):
    command = [sys.executable, "-c", _WATCHED_TURN, serve("Hi", tls=signed[0]).url]
    environment = {"HOME": str(tmp_path), "SSL_CERT_FILE": str(signed[1])}
    lines = subprocess.check_output(command, env=environment, text=True, timeout=60).splitlines()
    assert lines == ["aiohttp False", "certificates False", "Hi Hi Hi"]


def test_on_trio_too(serve, signed, tmp_path):
    program = _WATCHED_TURN.partition("async def main")[0] + _ON_TRIO
    command = [sys.executable, "-c", program, serve("Hi", tls=signed[0]).url]
    environment = {"HOME": str(tmp_path), "SSL_CERT_FILE": str(signed[1])}
    lines = subprocess.check_output(command, env=environment, text=True, timeout=60).splitlines()
    assert lines == ["httpx._api False", "certificates False", "Hi"]


@pytest.mark.parametrize("variables", [(), ("FILE",), ("DIR",), ("FILE", "DIR")], ids=str)
def test_a_model_trusts_what_httpx_does(monkeypatch, no_variables, signed, variables):
    places = {"FILE": signed[1], "DIR": signed[1].parent}
    for name in variables:
        monkeypatch.setenv(f"SSL_CERT_{name}", str(places[name]))
    monkeypatch.setattr(ssl, "create_default_context", lambda **source: source)
    assert asyncio.run(certificates.tls_context(None, True)) == httpx.create_ssl_context()


def test_a_transport_trusts_what_its_clients_library_does(monkeypatch, no_variables, serve, signed):
    system = ssl.create_default_context(cafile=signed[1])
    monkeypatch.setattr(httpx2, "create_ssl_context", lambda: system)
    url = serve("Hi", tls=signed[0]).url + "/chat/completions"
    body = {"model": "m", "messages": [{"role": "user", "content": "q"}], "stream": True}

    async def ask(library):
        async with library.AsyncClient(transport=tailrace.AsyncTransport()) as client:
            return await client.post(url, json=body)

    assert "Hi" in asyncio.run(ask(httpx2)).text
    with pytest.raises(httpx.TransportError, match="bad certificate"):
        asyncio.run(ask(httpx))


def test_a_new_model_reads_a_replaced_file(monkeypatch, serve, signed, tmp_path):
    url = serve("Hi", tls=signed[0]).url
    trustme.CA().cert_pem.write_to_path(file := tmp_path / "trusted.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(file))

    async def ask():
        async with tailrace.Model("m", base_url=url) as model:
            return (await model.complete("q")).text

    with pytest.raises(tailrace.ConnectionFailed, match="bad certificate"):
        asyncio.run(ask())
    signed[1].replace(file)
    assert asyncio.run(ask()) == "Hi"


def test_a_model_closed_while_it_loads_sends_nothing(monkeypatch, serve, signed):
    provider = serve("Hi", tls=signed[0])
    monkeypatch.setenv("SSL_CERT_FILE", str(signed[1]))

    async def main():
        model = tailrace.Model("m", base_url=provider.url)
        turn = asyncio.create_task(model.complete("q"))
        await asyncio.sleep(0)
        await model.aclose()
        await turn

    with pytest.raises(tailrace.ConnectionFailed, match="closed"):
        asyncio.run(main())
    assert not provider.requests


def test_cancelling_one_waiter_leaves_the_other():
    calls, release = [], threading.Event()

    def work():
        calls.append(release.wait(30))

    async def main():
        first, second = (asyncio.create_task(preload(work)) for _ in range(2))
        await asyncio.sleep(0)
        first.cancel()
        release.set()
        await second
        await preload(work)

    asyncio.run(main())
    assert calls == [True]
