"""`tailrace serve` as a process, and two of them behind a real nginx with a real Valkey."""

import asyncio
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager

import aiohttp
import httpx
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from click.testing import CliRunner

from benchmarks.gateway_programs import NGINX, free_port, nginx_with, program
from tailrace import Thinking
from tailrace.cli import main
from tailrace.testing import Answer, Raw
from tests.gateway.asking import CALL, LOOP, TOOLS, ask, opened, request, text_of
from tests.helpers import eventually

VALKEY = NGINX.parent.parent / "bin" / "valkey-server"


@contextmanager
def serving(*arguments):
    command = [sys.executable, "-m", "tailrace", "serve", "--port", "0", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


async def test_it_prints_a_line_a_turn_and_finishes_its_streams_on_sigterm(serve):
    frames, go = Answer("<think>Hm</think>My private answer").frames("chat"), threading.Event()
    upstream = serve("Hi", Raw([*frames[:7], go, *frames[7:]]))
    with serving("qwen3", "--base-url", upstream.base_url(), "--key", "my-key") as (process, url):
        async with httpx.AsyncClient(base_url=url, headers={"x-api-key": "my-key"}) as client:
            await ask(client, "anthropic", text="My private question")
            async with opened(client) as response:
                process.send_signal(signal.SIGTERM)
                lines = [process.stderr.readline() for _ in range(2)]
                assert "stopping: 1 open" in lines[1]
                go.set()
                assert await text_of(await response.aread()) == "My private answer"
        printed, lines[1] = process.stdout.read(), process.stderr.read()
        assert process.wait() == 0
    for line, repairs in zip(lines, "01", strict=True):
        figures = rf"first token [\d.]+s  tokens 1 in, \d+ out  attempts 1  repairs {repairs}"
        assert re.fullmatch(rf"qwen3  stop  {figures}.*\n", line)
    for client in "Claude Code", "Codex", "Gemini CLI", "pi", "opencode", "AI SDK":
        assert url in printed.partition(f"# {client}\n")[2].partition("\n\n")[0]
    assert not re.search("private|my-key", printed + "".join(lines))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("", "give a MODEL"),
        ("bare-name", "needs a base_url"),
        ("absent.toml", "absent.toml: No such file"),
        ("-c absent.toml --base-url http://127.0.0.1:1", "--base-url needs a MODEL"),
    ],
)
def test_it_says_why_it_cannot_start(arguments, said):
    result = CliRunner().invoke(main, ["serve", *arguments.split()])
    assert result.exit_code == 2 and said in result.output


def test_it_starts_neither_on_a_port_in_use_nor_as_its_own_upstream(serve):
    upstream = serve("Hi")
    command = ["serve", "openai:m", "--port", upstream.url.rpartition(":")[2]]
    for base_url, said in (None, "cannot listen with --host"), (upstream.url, "is this gateway"):
        result = CliRunner(env={"OPENAI_BASE_URL": base_url}).invoke(main, command)
        assert result.exit_code == 2 and said in result.output


def test_warnings_are_printed(serve, tmp_path):
    upstream = serve(Raw(status=None, end="cut"))
    (file := tmp_path / "gateway.toml").write_text(
        f'store = "{upstream.url.replace("http", "redis")}"'
    )
    with serving("m", "--base-url", upstream.url, "-c", file) as (process, url):
        assert process.stderr.readline().startswith("warning: store: it cannot be read")
        assert httpx.get(f"{url}/nothing").status_code == 404
        said = "warning: request_refused: nothing is served at this path (status 404)\n"
        assert process.stderr.readline() == said


@pytest.mark.slow
async def test_two_copies_share_reasoning_behind_nginx(serve, tmp_path):
    if not VALKEY.exists():
        refuse = pytest.fail if os.environ.get("TAILRACE_REQUIRE_LIVE") else pytest.skip
        refuse("nginx and Valkey are not set up; run `make proxies`")
    frames, go = Answer("Hello " * 9).frames("chat"), threading.Event()
    upstream = serve(Answer(Thinking("My plan."), CALL), "Done")
    store, front = free_port(), free_port()
    (file := tmp_path / "gateway.toml").write_text(
        f'default = "deepseek-reasoner"\nstore = "valkey://127.0.0.1:{store}"\n'
        f'[models.deepseek-reasoner]\nbase_url = "{upstream.base_url()}"'
    )
    with ExitStack() as stack:
        command = [VALKEY, "--bind", "127.0.0.1", "--port", store, "--save", ""]
        valkey, _ = stack.enter_context(program(command, {}, store))
        arguments = (file, "--key", "a", "--key", "b", "--allow-host", "copies")
        copies = [stack.enter_context(serving(*arguments)) for _ in range(2)]
        servers = "".join(f"server {url.removeprefix('http://')};" for _, url in copies)
        site = f"listen 127.0.0.1:{front}; add_header x-copy $upstream_addr;"
        site += "location / { proxy_pass http://copies; proxy_http_version 1.1; }"
        stack.enter_context(
            nginx_with(f"upstream copies {{ {servers} }} server {{ {site} }}", front)
        )
        url, mine, theirs = f"http://127.0.0.1:{front}", {"x-api-key": "a"}, {"x-api-key": "b"}
        async with httpx.AsyncClient(base_url=url, headers=mine) as client:
            first = await ask(client, tools=TOOLS)
            second = await ask(client, tools=TOOLS, messages=LOOP)
            assert first.headers["x-copy"] != second.headers["x-copy"]
            await ask(client, headers=theirs, tools=TOOLS, messages=LOOP)
            assert [b"My plan." in r.content for r in upstream.requests] == [False, True, False]

            # A stream is not buffered, and outlives both the store and a signal to its copy.
            valkey.kill()
            upstream.replies = [Raw([*frames[:3], go, *frames[3:]]), "Still here"]
            async with opened(client, "anthropic") as response:
                copy = next(p for p, url in copies if url.endswith(response.headers["x-copy"]))
                chunks = response.aiter_bytes()
                content = await anext(chunks)
                copy.terminate()
                go.set()
                content += b"".join([chunk async for chunk in chunks])
            assert await text_of(content, "anthropic") == "Hello " * 9
            await eventually(lambda: copy.poll() == 0)
            for _ in range(2):
                reply = await ask(client, tools=TOOLS, messages=LOOP)
                assert await text_of(reply.content) == "Still here"


@pytest.mark.slow
async def test_it_carries_2000_streams_at_once_though_nobody_reads_its_lines():
    resource = pytest.importorskip("resource")
    count, limits = 2000, resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= limits[1] < 5000:
        pytest.skip("the system allows too few open files")
    frames = Answer("Hello there").frames("chat")
    # No stream ends until every client has read the start of its own.
    all_open, connecting = asyncio.Barrier(2 * count), asyncio.Semaphore(100)

    async def reply(asked):
        response = web.StreamResponse()
        await response.prepare(asked)
        await response.write(b"".join(frames[:2]))
        await all_open.wait()
        await response.write_eof(b"".join(frames[2:]))
        return response

    async def stream(session, protocol):
        path, body = request(protocol)
        async with connecting:
            response = await session.post(path, json=body)
        start = await response.content.readany()
        await all_open.wait()
        return await text_of(start + await response.content.read(), protocol)

    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        async with RawTestServer(reply) as upstream, asyncio.timeout(120):
            resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))  # As many shells have it.
            _, url = stack.enter_context(serving("m", "--base-url", upstream.make_url("/v1")))
            resource.setrlimit(resource.RLIMIT_NOFILE, (5000, limits[1]))
            connector = aiohttp.TCPConnector(limit=0)
            async with aiohttp.ClientSession(url, connector=connector) as session:
                protocols = ["chat", "anthropic"] * (count // 2)
                texts = await asyncio.gather(*(stream(session, p) for p in protocols))
    assert texts == ["Hello there"] * count
