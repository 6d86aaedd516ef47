"""No release of aiohttp or httpx breaks a turn, and each shortcut equals the plain path."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock
from urllib.request import getproxies

import aiohttp
import anyio
import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.adapters.http import aiohttp_body, aiohttp_check
from tailrace.adapters.http.base import READ_BYTES
from tailrace.adapters.http.proxies import UnclearProxy, proxy_for
from tailrace.pipeline.errors import Error
from tests.core.doors import CHUNKED, HEAD, chunked, exact_server
from tests.core.test_senders import Way, sender_for, sent
from tests.helpers import ROOT

_SOURCE = Path(aiohttp_body.__file__).read_text()
PRIVATE = sorted(set(re.findall(r"\.(_[a-z_]+)\b", _SOURCE)) & set(aiohttp.StreamReader.__slots__))
ONE_REQUEST_EACH = [
    ["one.two.", [], 1],
    ["one.", ["TruncatedStream"], 1],
    ["one.", ["StreamTimeout"], 1],
]


async def test_the_installed_aiohttp_passes_the_check():
    assert aiohttp_check.body_reader_works()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
@pytest.mark.parametrize(
    "cases",
    [[",".join(PRIVATE)], pytest.param(["", *PRIVATE], marks=pytest.mark.slow)],
    ids=["all", "each"],
)
def test_turns_stream_with_aiohttps_private_names_changed(cases):
    assert "_buffer" in PRIVATE
    command = [sys.executable, "-m", "tests.core.renamed_aiohttp", *cases]
    lines = subprocess.run(command, cwd=ROOT, capture_output=True, check=True, timeout=300)
    outcomes = [json.loads(line) for line in lines.stdout.splitlines()]
    assert outcomes == [[ONE_REQUEST_EACH * 2, not case] for case in cases], lines.stderr.decode()


async def body_and_ending(way, steps):
    with exact_server(*steps) as url:
        async with sender_for(way) as sender:
            response, body = await sent(sender, way, url), b""
            try:
                while piece := await response.read():
                    body += piece
            except Exception as cause:
                error = response.explain(cause)
                assert isinstance(error, Error)
                return body, type(error)
            finally:
                await response.aclose()
    return body, None


@settings(max_examples=30)
@given(
    sizes=st.lists(st.sampled_from([1, 90, READ_BYTES, READ_BYTES + 1, 300_000]), max_size=5),
    framing=st.sampled_from(["chunks", "length", "close"]),
    missing=st.sampled_from([0, 5, 6, 9]),
)
def test_the_aiohttp_reader_equals_httpx(sizes, framing, missing):
    pieces = [bytes([65 + n]) * size for n, size in enumerate(sizes)]
    body = b"".join(pieces)
    head, wire = {
        "chunks": (CHUNKED, chunked(*pieces, b"")),
        "length": (HEAD + b"content-length: %d\r\n\r\n" % len(body), body),
        "close": (HEAD + b"\r\n", body),
    }[framing]
    steps = head, wire[: max(len(wire) - missing, 0)]
    quick = anyio.run(body_and_ending, Way("asyncio", "default"), steps)
    assert quick == anyio.run(body_and_ending, Way("asyncio", "transport"), steps)


_ENTRIES = (
    *("a.test", ".a.test", "A.Test", "*.a.test", "api.a.test", "pi.a.test", "test", "*", ""),
    *("a.test:8080", "a.test:443", "https://a.test", "all://*.a.test", "localhost", " localhost "),
    *("10.0.0.1", "10.0.0.1:8080", "10.0.0.0/8", "10.0.0.1/32", "::1"),
)
_HOSTS = ("a.test", "api.a.test", "ba.test", "localhost", "x.localhost", "10.0.0.1", "[::1]")


class Recorder(httpx.BaseTransport):
    """Stands in for httpx's transport, and answers with the proxy that it was made for."""

    def __init__(self, proxy=None, **_):
        self.proxy = proxy and str(proxy.url)

    def handle_request(self, request):
        return httpx.Response(200, json=[self.proxy])


@settings(max_examples=300)
@given(
    variables=st.dictionaries(
        st.sampled_from(["HTTP_PROXY", "https_proxy", "ALL_PROXY"]),
        st.sampled_from(["http://one.test:1", "two.test:2", "https://three.test:3"]),
        min_size=1,
    ),
    exempt=st.lists(st.sampled_from(_ENTRIES), max_size=3),
    url=st.builds(
        "{}://{}{}/v1".format,
        st.sampled_from(["http", "https"]),
        st.sampled_from(_HOSTS),
        st.sampled_from(["", ":8080"]),
    ),
)
def test_the_proxy_is_the_one_that_httpx_would_choose(variables, exempt, url):
    environment = mock.patch.dict(os.environ, {**variables, "NO_PROXY": ",".join(exempt)})
    with environment, mock.patch(f"{httpx.Client.__init__.__module__}.HTTPTransport", Recorder):
        try:
            chosen = proxy_for(url, getproxies())
        except UnclearProxy:  # It is left to httpx, which is only for the rarer entries.
            assert any(re.search(r"/|\w:", entry) for entry in exempt)
        else:
            assert [chosen] == httpx.Client().get(url).json()


def test_no_private_module_of_httpx_or_httpcore_is_imported():
    sources = Path(aiohttp_body.__file__).parent.glob("*.py")
    assert not [path for path in sources if re.search(r"httpx2?\._|\bhttpcore", path.read_text())]
