"""The runtimes that speak chat completions, against a real llama-server."""

import json

import httpx2
import pytest

import tailrace
from tests.live.server import MODEL, saying
from tests.runtimes.examples import (
    RUNTIMES,
    THEIR_WARNINGS,
    demo,
    example_for,
    only_loopback,  # noqa: F401
)

pytestmark = THEIR_WARNINGS
each_runtime = pytest.mark.parametrize(
    "runtime", [name for name, (_, protocol) in RUNTIMES.items() if protocol == "chat"]
)
ASKING = '<think>Hm.</think><tool_call>{"name":"weather","arguments":{"city":"Oslo"}}</tool_call>'


class Prompter(httpx2.AsyncHTTPTransport):
    """Gives the model its lines, as a grammar: it is too small to use a tool by itself."""

    def __init__(self):
        super().__init__()
        self.bodies = []

    async def handle_async_request(self, request):
        self.bodies.append(body := json.loads(request.content))
        # The server refuses a grammar beside declared tools.
        sent = {key: value for key, value in body.items() if not key.startswith("tool")}
        sent["grammar"] = saying(ASKING if demo.next_city(request) == "Oslo" else "Rain.")
        prompted = httpx2.Request("POST", request.url, json=sent, extensions=request.extensions)
        return await super().handle_async_request(prompted)


@each_runtime
async def test_without_the_transport_the_leaked_call_is_not_run(llama_url, runtime):
    answer = await example_for(runtime).ask(llama_url.removesuffix("/v1"), MODEL, Prompter())
    assert ("<tool_call>" in answer, demo.looked_up) == (True, [])


@each_runtime
async def test_with_the_transport_the_loop_finishes(llama_url, runtime):
    transport = tailrace.AsyncTransport(prompter := Prompter())
    answer = await example_for(runtime).ask(llama_url.removesuffix("/v1"), MODEL, transport)
    assert (answer, demo.looked_up) == ("Rain.", ["Oslo"])
    said = [m["content"] for m in prompter.bodies[-1]["messages"] if m["role"] == "assistant"]
    assert [text.strip() for text in said] == ["<think>Hm.</think>"]
