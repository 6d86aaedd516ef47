"""What the real clients showed that they need. These tests run without them."""

import json
import threading

import pytest

from tailrace.gateway.recipes import recipes
from tailrace.testing import Raw
from tests.clients.programs import PAGE, PROGRAMS
from tests.gateway.asking import ask, opened

PRINTED = recipes("http://127.0.0.1:8747", "qwen3", has_keys=False)


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_the_manual_has_the_lines_that_are_printed(program):
    lines = "\n".join(PRINTED[program.title])
    assert f"\n{lines}\n```" in PAGE.read_text(encoding="utf-8")


def test_gemini_cli_is_told_how_to_log_in():
    settings = json.loads(PRINTED["Gemini CLI"][0].removeprefix("# ~/.gemini/settings.json:"))
    assert settings["security"]["auth"]["selectedType"] == "gemini-api-key"


@pytest.mark.parametrize("upstream", ["responses", "chat"])
@pytest.mark.parametrize(
    ("user_agent", "refusal", "waits"),
    [
        ("codex_exec/0.177.4", Raw.error(429, "Slow down"), ["10"]),
        ("codex_exec/0.177.4", Raw.error(429, "Slow down", {"retry-after": "3"}), ["3"]),
        ("codex_exec/0.177.4", Raw.json({"error": {"code": "insufficient_quota"}}, 429), []),
        ("OpenAI/Python", Raw.error(429, "Slow down"), []),
    ],
)
async def test_codex_is_told_how_long_to_wait(gateway, serve, upstream, user_agent, refusal, waits):
    client = await gateway(serve(refusal), upstream, file='disable = ["retry"]')
    response = await ask(client, "responses", headers={"user-agent": user_agent})
    assert (response.status_code, response.headers.get_list("retry-after")) == (429, waits)


@pytest.mark.parametrize("upstream", ["chat", "anthropic"])
async def test_opencode_can_read_an_overflow_that_follows_a_keep_alive(gateway, serve, upstream):
    go, overflow = threading.Event(), Raw.error(400, "prompt is too long")
    client = await gateway(serve(lambda _: go.wait(9) and overflow), upstream, keep_alive=0.01)
    async with opened(client, headers={"user-agent": "opencode/1.19.5 ai-sdk"}) as response:
        go.set()
        error = json.loads((await response.aread()).partition(b"data:")[2])["error"]
    inner = json.loads(error["message"])
    assert inner["type"] == "error"
    assert inner["error"]["code"] == error["code"] == "context_length_exceeded"
